// Lists and exports the effects of all executions.
import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { downloadFile } from "../lib/download.js";
import { gist, words } from "../lib/format.js";
import {
  createCapabilityField,
  createSelectField,
  createTenantField,
  createTextField,
  createTimeFields,
  parseTimeRange,
  splitLabels,
} from "../parts/filter-form.js";
import { createListPage } from "../parts/list-page.js";
import { getWaitBadge } from "../parts/timeline.js";
import {
  badge,
  button,
  empty,
  executionLink,
  guarded,
  muted,
  problemBox,
  table,
  toast,
  when,
} from "../parts/widgets.js";

const STATES = ["pending", "running", "in_doubt", "completed", "failed", "cancelled"];
const SEARCH_FIELDS = [
  ["business_key", "Business key"],
  ["idempotency_key", "Idempotency key"],
  ["approver", "Approver"],
  ["label", "Labels"],
];
const PAGE_SIZE = 50;
const MAX_REQUESTS_PER_PAGE = 3;

function buildQuery({ search, search_in: searchField, name, state, tenant, ...timeValues }) {
  const searchValue = searchField === "label" ? splitLabels(search) : search.trim();
  return { kind: "effect", name, state, tenant, [searchField]: searchValue, ...parseTimeRange(timeValues) };
}

/** The API examines a bounded number of calls for each request, so a page may be empty although more follow. */
async function fetchEffects(values, cursor) {
  let page = { next: cursor };
  for (let requestCount = 0; requestCount < MAX_REQUESTS_PER_PAGE; requestCount++) {
    page = await api.get("calls", { ...buildQuery(values), cursor: page.next, limit: PAGE_SIZE });
    if (page.items.length || !page.next) break;
  }
  return page;
}

const renderEffectRow = (call) => [
  h("a", { href: `#/executions/${call.execution_id}?call=${call.id}`, class: "strong" }, call.name),
  [call.waits_for ? badge(...getWaitBadge(call.waits_for)) : badge(call.state), call.reuses && [" ", badge("reused")]],
  h("span", { class: "summary" }, gist(call.input)),
  [call.flow, " ", executionLink(call.execution_id)],
  call.rejected_by ? [call.rejected_by, muted(" rejected")] : call.approvers.join(", "),
  when(call.opened_at),
];

function renderEffects({ items, next }) {
  if (items.length)
    return table(["Effect", "State", "Input", "Execution", "Approvers", "Opened"], items.map(renderEffectRow));
  return next
    ? empty("No effect matches among these calls", "Select Older to continue, or choose an effect.")
    : empty(
        "No effect matches",
        "Try fewer filters. A search takes a whole key or name, or labels such as customer=17.",
      );
}

export function createEffectsPage({ query, signal }) {
  const exportProblem = problemBox();
  const guard = guarded(exportProblem);

  async function exportEffects(format) {
    toast("Exporting every match…");
    await downloadFile("calls", { ...buildQuery(page.getValues()), format }, `effects.${format}`);
  }

  const page = createListPage({
    title: "Effects",
    actions: h(
      "div",
      { class: "actions end" },
      button(
        "Export CSV",
        guard(() => exportEffects("csv")),
      ),
      button(
        "Export JSON Lines",
        guard(() => exportEffects("jsonl")),
      ),
    ),
    fields: {
      search: createTextField("Search", "A whole key or name, or label=value"),
      search_in: createSelectField("Match", SEARCH_FIELDS),
      name: createCapabilityField("Effect", query.get("name"), signal, ({ kind }) => kind === "effect"),
      state: createSelectField("State", [["", "Any"], ...STATES.map((state) => [state, words(state)])]),
      tenant: createTenantField(),
      ...createTimeFields("Opened"),
    },
    query,
    signal,
    fetchPage: fetchEffects,
    renderPage: renderEffects,
    pagerLabels: ["Newer", "Older"],
  });
  page.element.firstChild.after(exportProblem.element);
  return page;
}
