// The rows of the inbox's lists.
import { h } from "../lib/dom.js";
import { asking, clipped, formatRequester, gist } from "../lib/format.js";
import { endOf, REASONS } from "./attention.js";
import { getOutcomeBadge } from "./outcome.js";
import { isProse, titleOf } from "./question.js";
import { badge, chips, when } from "./widgets.js";

function formatPayload(call) {
  if (call.is_payload_omitted) return "Open it to see the input.";
  const { asked } = asking(call);
  return isProse(call) ? clipped(asked) : gist(asked);
}

export function describeQuestion(item) {
  const voteBadge = item.kind === "approval" && ["approval", `${item.vote_count} of ${item.needed}`];
  return {
    id: item.id,
    title: titleOf(item),
    status: asking(item).refusal ? ["question", "Asked again"] : voteBadge,
    summary: formatPayload(item),
    context: [item.flow, formatRequester(item)],
    labels: item.labels,
    time: item.opened_at,
    expiryTime: item.expires_at,
  };
}

export function describeAttention({ execution, call_ids: callIds, first_call: call, effect_name: effectName }) {
  const reason = REASONS[execution.attention.reason] ?? execution.attention.reason;
  return {
    id: execution.execution_id,
    title: call?.name ?? effectName ?? execution.flow,
    status: ["needs_attention", callIds.length > 1 ? `${reason}: 1 of ${callIds.length}` : reason],
    summary: [
      execution.ended_at && `${endOf(execution)} `,
      call ? formatPayload(call) : clipped(execution.attention.message),
    ],
    context: [execution.flow, formatRequester(execution)],
    labels: execution.labels,
    time: execution.created_at,
  };
}

export function describeDecision({ at, approved, outcome }) {
  return {
    id: outcome.id,
    key: `${outcome.id} ${at}`,
    title: titleOf(outcome),
    status: getOutcomeBadge(outcome),
    summary: formatPayload(outcome),
    context: [outcome.flow, approved === null ? "You answered" : approved ? "You approved" : "You rejected"],
    labels: outcome.labels,
    time: at,
  };
}

export const renderRow = ({ title, status, summary, context, labels, time, expiryTime }) => [
  h("span", { class: "title" }, h("b", {}, title), status && badge(...status)),
  h("span", { class: "gist" }, summary),
  h(
    "small",
    {},
    context.map((text) => [h("bdi", {}, text), " · "]),
    when(time),
    expiryTime && [" · expires ", when(expiryTime)],
  ),
  Object.keys(labels).length > 0 && h("span", { class: "gist" }, chips(labels)),
];
