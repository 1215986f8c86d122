// The part of the fork dialog that changes the input, or the state at the selected checkpoint.
import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field } from "./fields.js";
import { createInputEditor } from "./input-editor.js";
import { valueView } from "./value.js";
import { block, notice } from "./widgets.js";

const STATE_HELP =
  'Such as {"amount": 80}. Each value passes through its reducer. {"log": {"__overwrite__": []}} bypasses that.';

async function loadInputEditor({ execution_id: executionId, flow }) {
  const [{ input }, flows] = await Promise.all([api.get(`executions/${executionId}/input`), api.get("flows")]);
  const editor = createInputEditor(flows.items.find(({ name }) => name === flow)?.input_schema, input);
  return { element: editor.element, readBody: () => ({ checkpoint_id: null, input: editor.read() }) };
}

async function loadStateEditor({ execution_id: executionId }, checkpoint) {
  // A checkpoint has the number of the step that wrote it.
  const { state } = await api.get(`executions/${executionId}/steps/${checkpoint.step}`);
  const editor = field({ type: "object", description: STATE_HELP }, {}, { label: "State update", initial: {} });
  return {
    element: [editor.element, block("State at this checkpoint", valueView(state))],
    readBody: () => ({ state: editor.read() }),
  };
}

/** Call `update` when the result of `getCheckpoint` changes. `readBody` returns the fork request's changed fields. */
export function createForkChanges(execution, getCheckpoint) {
  const checkbox = h("input", { type: "checkbox", onchange: update });
  const [label, content] = [h("span"), h("div", { class: "stack" })];
  let pendingEditor = null;

  function update() {
    const checkpoint = getCheckpoint();
    const isStart = checkpoint.next.includes("__start__");
    fill(label, isStart ? "Change the input" : "Change the state");
    fill(content);
    const loadEditor = isStart ? loadInputEditor : loadStateEditor;
    const editor = checkbox.checked ? loadEditor(execution, checkpoint) : null;
    pendingEditor = editor;
    editor
      ?.then(
        ({ element }) => element,
        (error) => notice("bad", error.message),
      )
      .then((view) => editor === pendingEditor && fill(content, view));
  }

  update();
  return {
    element: [h("label", { class: "check" }, checkbox, label), content],
    update,
    readBody: async () => (await pendingEditor)?.readBody() ?? {},
  };
}
