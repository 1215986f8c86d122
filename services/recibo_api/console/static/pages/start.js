// Starts a flow from a form that is generated from its input schema.
import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { randomText } from "../lib/oidc.js";
import { loadWithRetry } from "../lib/retry.js";
import { createInputEditor } from "../parts/input-editor.js";
import { empty, guarded, heading, labelled, options, problemBox, submit, toast } from "../parts/widgets.js";

function parseLabels(text) {
  const pairs = text
    .split(",")
    .filter((pair) => pair.trim())
    .map((pair) => pair.match(/^\s*([^=]+?)\s*=\s*(.+?)\s*$/)?.slice(1));
  if (pairs.includes(undefined)) throw new Error("Labels: Write each label as NAME=VALUE, separated by commas.");
  return Object.fromEntries(pairs);
}

function createStartForm(flows, initialName) {
  const problem = problemBox();
  const flowSelect = h("select", { onchange: () => showEditor() }, options(flows.map(({ name }) => [name, name])));
  const conversationInput = h("input", { type: "text", autocomplete: "off" });
  const labelsInput = h("input", { type: "text", autocomplete: "off", placeholder: "customer=17, region=eu" });
  const editorContainer = h("div");
  // One key for the form's lifetime, so that a second submission after a lost response starts nothing.
  const idempotencyKey = randomText();
  let editor;

  function showEditor() {
    editor = createInputEditor(flows.find((flow) => flow.name === flowSelect.value).input_schema);
    fill(editorContainer, editor.element);
    problem.clear();
  }

  async function startFlow() {
    const body = {
      input: editor.read(),
      conversation_id: conversationInput.value.trim() || undefined,
      labels: parseLabels(labelsInput.value),
    };
    const path = `flows/${encodeURIComponent(flowSelect.value)}/executions`;
    const execution = await api.post(path, body, { "Idempotency-Key": idempotencyKey });
    toast("Started.");
    location.hash = `#/executions/${execution.execution_id}`;
  }

  if (flows.some((flow) => flow.name === initialName)) flowSelect.value = initialName;
  showEditor();
  return h(
    "form",
    { class: "card stack start-form", onsubmit: guarded(problem)(startFlow) },
    labelled("Flow", flowSelect),
    editorContainer,
    h(
      "div",
      { class: "fields" },
      labelled("Conversation (optional)", conversationInput),
      labelled("Labels (optional)", labelsInput),
    ),
    problem.element,
    h("div", { class: "actions" }, submit("Start flow")),
  );
}

export function startPage({ query, signal }) {
  const [problem, content] = [problemBox(), h("div")];
  const renderFlows = ({ items }) =>
    items.length > 0
      ? createStartForm(items, query.get("flow"))
      : empty("No flow is available", "Declare one in recibo.yaml, or ask for a role that covers one.");
  const showOutage = (error) => problem.show(`${error.message} Trying again.`);
  loadWithRetry(signal, () => api.get("flows"), showOutage).then(
    (page) => {
      problem.clear();
      fill(content, renderFlows(page));
    },
    (error) => problem.show(error.message),
  );
  const back = h("a", { href: "#/executions", class: "back" }, "← Executions");
  return { element: h("div", { class: "stack" }, back, heading("Start a flow"), problem.element, content) };
}
