// Tracebacks, model exchanges and the origin of a fork, which need the role viewer.
import { canView } from "../lib/access.js";
import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { formatNodeName } from "./steps.js";
import { valueView } from "./value.js";
import { block, button, card, executionLink, facts, muted, notice, when } from "./widgets.js";

const DISPOSITION_LABELS = {
  inherited: "Inherited from earlier steps",
  reused: "Reused, not sent",
  applied: "Applied afresh",
  not_requested: "Recorded, not requested here",
};

const isErrorHandlerName = (node) => /^__(default_)?error_handler__/.test(node);

/** Resolves to null if the caller's roles don't cover the execution's flow. */
async function fetchIfPermitted(path, query) {
  if (!canView()) return null;
  try {
    return await api.get(path, query);
  } catch (error) {
    if (error.status === 403) return null;
    throw error;
  }
}

export const isBlocked = (execution) => execution.attention?.reason === "forked";

export async function fetchDiagnostics(execution, graphRequest) {
  const hasDiagnostics =
    execution.status === "failed" ||
    execution.forked_from ||
    isBlocked(execution) ||
    (await graphRequest).visited.some(isErrorHandlerName);
  return hasDiagnostics ? fetchIfPermitted(`executions/${execution.execution_id}/diagnostics`) : null;
}

const renderTraceback = (title, text) =>
  block(title, h("pre", { class: "traceback", tabindex: 0, role: "group", "aria-label": "Traceback" }, text));

function renderTracebacks({ failed_node: node, traceback, call_tracebacks: calls, handled_errors: handledErrors }) {
  const blocks = [
    ...handledErrors.map((error) =>
      renderTraceback(
        ["In the node ", h("b", {}, error.node), `, step ${error.step}, passed to its error handler`],
        error.traceback,
      ),
    ),
    ...calls.map((call) => renderTraceback(["In the handler of ", h("b", {}, call.name)], call.traceback)),
    ...(traceback
      ? [renderTraceback(node ? ["In the node ", h("b", {}, formatNodeName(node))] : "In the graph", traceback)]
      : []),
  ];
  return blocks.length > 0 && card("Traceback", h("div", { class: "stack" }, blocks));
}

function renderEffectGroup({ name, count: callCount, call_id: callId }, index) {
  const link = h("a", { href: `#/executions/${callId.split("-")[0]}?call=${callId}` }, name);
  return [index > 0 && ", ", link, callCount > 1 && muted(` × ${count(callCount)}`)];
}

export const renderBlockedRequest = ({ blocked_request: request }) =>
  request
    ? block(["Input of the blocked request for ", h("b", {}, request.name)], valueView(request.input))
    : notice(
        "wait",
        "The blocked request's input is not stored, because it exceeds 100 kB or a specialist requested it.",
      );

function renderForkOrigin(fork) {
  const isStart = fork.has_changed_input || fork.nodes.includes("__start__");
  const groups = Map.groupBy(fork.effects, (group) => group.disposition);
  const origin = facts([
    ["Source", executionLink(fork.source_id)],
    ["Began at", isStart ? "The start" : `Step ${fork.step}: ${fork.nodes.map(formatNodeName).join(", ")}`],
    ["Forked by", [fork.forked_by ?? "Unknown", " ", muted(when(fork.forked_at))]],
    ["Changed", fork.has_changed_input ? "The input" : fork.changed_fields.join(", ")],
    ["Effect policy", fork.repeat_effects ? "Apply again" : "Reuse recorded results"],
    ...Object.entries(DISPOSITION_LABELS).map(([key, label]) => [label, groups.get(key)?.map(renderEffectGroup)]),
  ]);
  return card("Fork", origin);
}

export const renderDiagnostics = ([diagnostics, hasBlockedRequest]) =>
  diagnostics && [
    hasBlockedRequest && card("Blocked request", renderBlockedRequest(diagnostics)),
    diagnostics.fork && renderForkOrigin(diagnostics.fork),
    renderTracebacks(diagnostics),
  ];

/** Explains which execution continues a failure that spans a parent and a child. */
export function renderRecoveryNotice({ execution_id: id, status, parent_id: parentId, superseded, diagnostics }) {
  if (status !== "failed" || !diagnostics) return null;
  const { retry_id: retryId, superseded_ancestor_id: ancestorId, failed_child_ids: childIds } = diagnostics;
  const sentences = [childIds.length > 0 && ["It failed because of its child ", executionLink(childIds[0]), ". "]];
  if (retryId && retryId !== id) {
    sentences.push("This child is retried through ", executionLink(retryId), ", which continues both.");
  } else if (retryId) {
    sentences.push(childIds.length > 0 && "Retry continues the child from where it failed.");
  } else if (ancestorId) {
    sentences.push("A fork of ", executionLink(ancestorId), " has replaced this child.");
  } else if (parentId) {
    sentences.push("It can't be retried through its parent ", executionLink(parentId), ".");
  } else {
    sentences.push(childIds.length > 0 && !superseded && "A retry can't continue that child. Fork this one instead.");
  }
  return sentences.some(Boolean) && notice("idle", sentences);
}

export function renderHandlerTraceback(call) {
  if (!call.history.some((attempt) => attempt.message)) return null;
  const element = h("div");
  fetchIfPermitted(`calls/${call.id}/traceback`).then(
    (result) => result?.traceback && fill(element, renderTraceback("Latest traceback", result.traceback)),
    (error) => fill(element, notice("bad", error.message)),
  );
  return element;
}

const renderMessage = ({ role, parts }) =>
  h(
    "div",
    { class: "message" },
    h("small", {}, role),
    parts.map((part) => (part.type === "text" ? h("p", { class: "prose" }, part.content) : valueView(part))),
  );

function renderExchange(exchange) {
  if (!exchange) return notice("idle", "Reading it needs the role viewer.");
  const missingPrompt = muted("Not stored. To store prompts, enable content capture in the gateway.");
  return h(
    "div",
    { class: "pair" },
    block("Prompt", exchange.prompt?.map(renderMessage) ?? missingPrompt),
    block("Response", exchange.response?.map(renderMessage) ?? muted("This request has no stored response.")),
  );
}

/** A selector of the call's model requests. It loads one exchange at a time, because a prompt can be large. */
export function renderModelExchanges(call) {
  if (!canView()) return null;
  const content = h("div", { "aria-live": "polite" });
  const buttons = call.model_requests.flatMap((request, index) => {
    if (request.operation !== "chat") return [];
    const toggle = button(`Request ${index + 1}`, async () => {
      for (const other of buttons) other.ariaPressed = String(other === toggle);
      const view = await fetchIfPermitted(`calls/${call.id}/model-exchanges`, { cursor: index, limit: 1 }).then(
        (page) => renderExchange(page?.items[0]),
        (error) => notice("bad", error.message),
      );
      if (toggle.ariaPressed === "true") fill(content, view);
    });
    toggle.ariaPressed = "false";
    return [toggle];
  });
  const selector = h("div", { class: "stack" }, h("div", { class: "groups" }, buttons), content);
  return buttons.length > 0 && block("Prompts and responses", selector);
}
