// One execution.
import { canOperate } from "../lib/access.js";
import { api, queryOf } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { between, count, dollars, formatRequester } from "../lib/format.js";
import { live } from "../lib/live.js";
import { loadWithRetry } from "../lib/retry.js";
import { OF_A_CALL, REASONS } from "../parts/attention.js";
import { fetchDiagnostics, isBlocked, renderDiagnostics, renderRecoveryNotice } from "../parts/diagnostics.js";
import { executionTable } from "../parts/execution-table.js";
import { graphView } from "../parts/graph.js";
import { historyCard, progressCard } from "../parts/history.js";
import { titleOf } from "../parts/question.js";
import { failure } from "../parts/receipt.js";
import { fork, isForkable, isMovable, steering } from "../parts/steering.js";
import { createStepsCard } from "../parts/steps.js";
import { sum, timeline } from "../parts/timeline.js";
import { valueView } from "../parts/value.js";
import {
  badge,
  button,
  card,
  chips,
  code,
  executionLink,
  facts,
  heading,
  notice,
  pager,
  problemBox,
  toast,
  when,
} from "../parts/widgets.js";

function top(execution, refresh) {
  const traced = /^https?:\/\//i.test(execution.trace_url);
  const trace =
    traced && h("a", { class: "button", href: execution.trace_url, target: "_blank", rel: "noreferrer" }, "Trace ↗");
  return heading(
    execution.flow,
    badge(execution.status),
    h("div", { class: "actions end" }, trace, canOperate(execution) && steering(execution, refresh)),
  );
}

function overview([execution, groups, cost]) {
  const { execution_id: id, conversation_id: conversation, tenant } = execution;
  const [tokens, usd] = [cost.input_tokens + cost.output_tokens, Number(cost.usd)];
  const suffix = groups.some((group) => group.kind === "child") ? ", with children" : "";
  return facts([
    ["Id", code(id)],
    ["Started by", formatRequester(execution)],
    ["Tenant", execution.tenant],
    ["Started", when(execution.created_at)],
    ["Took", execution.ended_at && between(execution.created_at, execution.ended_at)],
    ["Delayed until", execution.status === "queued" && execution.start_at && when(execution.start_at)],
    ["Deadline", !execution.ended_at && execution.deadline && when(execution.deadline)],
    ["Version", execution.version],
    ["Calls", count(sum(groups, (group) => group.count))],
    [`Tokens${suffix}`, tokens > 0 && count(tokens)],
    [`Cost${suffix}`, usd > 0 && dollars(usd)],
    ["Undo", execution.undo === "running" && execution.attention ? "stuck" : execution.undo],
    [
      "Conversation",
      conversation !== id &&
        h("a", { href: `#/executions${queryOf({ search: `"${conversation}"`, tenant })}` }, conversation),
    ],
    ["Parent", execution.parent_id && executionLink(execution.parent_id)],
    ["Failed in", execution.diagnostics?.failed_node],
    ["Forked from", execution.forked_from && !execution.diagnostics && executionLink(execution.forked_from)],
    ["Labels", Object.keys(execution.labels).length > 0 && chips(execution.labels)],
    ["Trace id", !execution.trace_url && code(execution.trace_id)],
  ]);
}

function outdated({ version, moves_to: current }) {
  const newer = version === current ? "The flow's graph has changed since it started" : `Version ${current} is current`;
  return notice("idle", `This is on version ${version}. ${newer}. It stays as it is unless it is moved.`);
}

function alerts([execution, questions]) {
  const { execution_id: id, attention, error } = execution;
  const step = OF_A_CALL.includes(attention?.reason) ? "Settle" : "What to do";
  const leading = (tone, item, action, ...text) =>
    notice(
      `${tone} leading`,
      h("span", { class: "prose" }, text),
      h("a", { class: "button", href: `#/inbox/${item}` }, action),
    );
  return [
    attention && leading("bad", id, step, h("b", {}, REASONS[attention.reason]), "\n", attention.message),
    error && failure(error),
    renderRecoveryNotice(execution),
    execution.status === "failed" &&
      execution.superseded &&
      notice("idle", "It can't be retried, since that could repeat the effects of a later fork. Fork it instead."),
    isMovable(execution) && attention?.reason !== "no_host" && outdated(execution),
    questions.map(({ id, kind, title }) =>
      leading(
        "wait",
        id,
        "Review",
        kind === "approval" ? [h("b", {}, title), " waits for approval."] : "A question waits for an answer.",
      ),
    ),
  ];
}

export function executionPage({ id, query, signal }) {
  const problem = problemBox();
  const [head, summary, notices, drawing, input, output] = [
    h("div"),
    h("div", { class: "card" }),
    h("div", { class: "stack" }),
    h("div"),
    h("div"),
    h("div"),
  ];
  const linked = query.get("call")?.match(`^${id}-[0-9a-f]{20}$`)?.[0];
  const calls = timeline(id, linked, () => refresh());
  const [deeds, progress] = [historyCard(id, () => refresh()), progressCard(id, () => refresh())];
  const [children, childPages] = [executionTable(), pager(() => refresh(), ["Newer", "Older"])];
  const family = card("Children", children.element, childPages.element);
  const [steps, diagnosticCards] = [createStepsCard(id, () => refresh(), buildStepActions), h("div", { class: "stack" })];
  let latestExecution = null;
  const cards = [steps.element, deeds.element, card("Timeline", calls.element), progress.element, family, input, output];
  const columns = h("div", { class: "columns", hidden: true }, drawing, h("div", { class: "stack" }, cards));

  let completed = false;

  // Apart from the rest, since it may be large or unreadable.
  loadWithRetry(signal, () => api.get(`executions/${id}/input`))
    .then(
      (started) => valueView(started.input),
      (error) => notice("bad prose", error.message),
    )
    .then((view) => fill(input, card("Input", view)));

  function buildStepActions({ checkpoint_id: checkpointId, nodes }) {
    const outcomes = Object.values(nodes);
    if (!canOperate(latestExecution) || !isForkable(latestExecution) || !outcomes.length || outcomes.includes("inherited")) return [];
    return [button("Fork before this step", () => fork(latestExecution, checkpointId).catch((error) => toast(error.message)))];
  }

  async function load() {
    // First, so that an execution that shows as ended comes with all that it did.
    const execution = await api.get(`executions/${id}`);
    const graphRequest = api.get(`executions/${id}/graph`);
    const [diagnostics, ...rest] = await Promise.all([
      fetchDiagnostics(execution, graphRequest),
      steps.load(),
      graphRequest,
      calls.load(),
      api.get("executions", { parent_id: id, cursor: childPages.cursor(), limit: 10 }),
      api.get("questions", { execution_id: id, limit: 3 }),
      deeds.load(),
      progress.load(),
      api.get(`executions/${id}/cost`),
    ]);
    return [{ ...execution, diagnostics }, ...rest];
  }

  function show([{ output: result, ...execution }, stepPage, graph, made, offspring, questions, done, said, cost]) {
    const { status } = execution;
    completed = status === "completed";
    latestExecution = execution;
    const byNode = [...Map.groupBy(made.groups, (group) => group.node)].map(([node, groups]) => [
      node,
      sum(groups, (group) => group.count),
    ]);
    const asked = questions.items.map((question) => ({
      id: question.id,
      kind: question.kind,
      title: titleOf(question),
    }));
    redraw(head, execution, () => top(execution, refresh));
    redraw(summary, [execution, made.groups, cost], overview);
    redraw(notices, [execution, asked], alerts);
    redraw(
      drawing,
      { graph, status, calls: byNode, selected: steps.getSelectedNode() },
      (data) => graph.nodes.length > 0 && card("Graph", graphView(data, steps.selectNode)),
    );
    redraw(output, status, () => status === "completed" && card("Output", valueView(result)));
    redraw(diagnosticCards, [execution.diagnostics, isBlocked(execution)], renderDiagnostics);
    steps.show(stepPage);
    calls.show(made, execution);
    deeds.show(done);
    progress.show(said);
    children.show(offspring.items);
    childPages.show(offspring);
    family.hidden = !offspring.items.length;
    const first = columns.hidden;
    columns.hidden = false;
    if (first && linked) calls.element.parentElement.scrollIntoView();
  }

  const refresh = live({ signal, problem, load, show, seconds: () => (completed ? 15 : 2) });
  const back = h("a", { href: "#/executions", class: "back" }, "← Executions");
  return { element: h("div", { class: "stack" }, back, head, problem.element, notices, summary, diagnosticCards, columns) };
}
