// Lists conversations, and shows one conversation's turns and state.
import { api, queryOf, session } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { formatRequester, gist } from "../lib/format.js";
import { live } from "../lib/live.js";
import { createFlowField, createTenantField, createTextField } from "../parts/filter-form.js";
import { createListPage } from "../parts/list-page.js";
import { valueView } from "../parts/value.js";
import { renderReason } from "../parts/waits.js";
import { badge, card, empty, executionLink, facts, heading, pager, problemBox, table, when } from "../parts/widgets.js";

const PAGER_LABELS = ["Newer", "Older"];

function renderConversationRow(turn) {
  const tenant = session.caller.tenant ? null : turn.tenant;
  const href = `#/conversations/${encodeURIComponent(turn.conversation_id)}${queryOf({ tenant })}`;
  return [
    [h("a", { href, class: "strong" }, turn.conversation_id), " ", tenant && h("span", { class: "chip" }, tenant)],
    turn.flow,
    [executionLink(turn.execution_id), " ", badge(turn.status)],
    renderReason(turn),
    formatRequester(turn),
    when(turn.created_at),
  ];
}

function renderConversations({ items }) {
  if (!items.length)
    return empty(
      "No conversation matches",
      "Search by a whole id, or start one with: recibo run FLOW --conversation ID",
    );
  return table(
    ["Conversation", "Flow", "Latest turn", "Reason", "Started by", "Started"],
    items.map(renderConversationRow),
  );
}

async function fetchConversations({ search, flow, tenant }, cursor) {
  const conversationId = search.trim();
  if (!conversationId) return api.get("conversations", { flow, tenant, cursor });
  const { items } = await api.get("executions", { conversation_id: conversationId, flow, tenant, limit: 1 });
  return { items, next: null };
}

export const createConversationsPage = ({ query, signal }) =>
  createListPage({
    title: "Conversations",
    fields: {
      search: createTextField("Search", "A conversation's id"),
      flow: createFlowField(query, signal),
      tenant: createTenantField(),
    },
    query,
    signal,
    fetchPage: fetchConversations,
    renderPage: renderConversations,
    pagerLabels: PAGER_LABELS,
  });

const renderTurnRow = (turn) => [
  executionLink(turn.execution_id),
  badge(turn.status),
  turn.input !== null && gist(turn.input),
  formatRequester(turn),
  when(turn.created_at),
];

export function createConversationPage({ id, query, signal }) {
  // `URLSearchParams` tolerates a malformed escape, for which `decodeURIComponent` throws.
  const conversationId = new URLSearchParams(`id=${id.replace(/[+&]/g, encodeURIComponent)}`).get("id");
  const tenant = query.get("tenant");
  const headers = tenant && !session.caller.tenant ? { "Recibo-Tenant": tenant } : {};
  const problem = problemBox();
  const [summary, turns, state] = [h("div", { class: "card" }), h("div", { class: "card flush" }), h("div")];
  const pages = pager(() => refresh(), PAGER_LABELS);

  function showConversation({ flow, busy, state_of: stateOf, state: values, history }) {
    redraw(summary, [flow, busy, stateOf], () =>
      facts([
        ["Flow", flow],
        ["Tenant", tenant],
        ["Status", busy ? badge("running", "Busy") : badge("idle")],
        ["State of", stateOf && executionLink(stateOf)],
      ]),
    );
    redraw(turns, history.items, (items) =>
      table(["Turn", "Status", "Input", "Started by", "Started"], items.map(renderTurnRow)),
    );
    redraw(state, values, () => card("State", valueView(values)));
    pages.show(history);
  }

  const path = `conversations/${encodeURIComponent(conversationId)}`;
  const load = () => api.get(path, { cursor: pages.cursor() }, headers);
  const refresh = live({ signal, problem, load, show: showConversation, seconds: () => 3 });
  const back = h("a", { href: "#/conversations", class: "back" }, "← Conversations");
  const content = [back, heading(conversationId), problem.element, summary, turns, pages.element, state];
  return { element: h("div", { class: "stack" }, content) };
}
