// Finds executions. The filters are in the address, so a search can be shared.
import { api, nullIfMissing, queryOf, session } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { live } from "../lib/live.js";
import { executionTable } from "../parts/execution-table.js";
import {
  createCapabilityField,
  createFilterForm,
  createFlowField,
  createSelectField,
  createTenantField,
  createTextField,
  createTimeFields,
  parseTimeRange,
  splitLabels,
} from "../parts/filter-form.js";
import { createSelection } from "../parts/selection.js";
import { empty, heading, pager, problemBox } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "waiting", "needs_attention", "completed", "failed", "cancelled"];
const SHORT_ID = /^(?:…|\.{3})?([0-9a-f]{6,27})$/;

/** Text that the API refuses as a label or as a conversation's id is not one of any execution. */
function noneIfInvalid(error) {
  if (error.status === 422) return { items: [], next: null };
  throw error;
}

/** Returns the `where` of a bulk request that selects what the list's `query` does. */
function buildWhere({ label, ...query }) {
  const labels = label && Object.fromEntries(label.map((pair) => pair.split(/=(.*)/s)));
  return Object.fromEntries(Object.entries({ ...query, labels }).filter(([, value]) => value));
}

async function find({ search, status, flow, tenant, waiting_for, ...timeValues }, cursor) {
  const text = search.trim();
  const id = text.match(/^([0-9a-f]{28})(-[0-9a-f]{20})?$/)?.[1];
  const named = id && (await api.get(`executions/${id}`).catch(nullIfMissing));
  if (named) return { items: [named], next: null };
  const shortId = text.match(SHORT_ID)?.[1];
  const shortIdPage = shortId && (await api.get("executions", { short_id: shortId, cursor }));
  if (shortIdPage?.items.length) return shortIdPage;
  async function list(what) {
    const query = { ...what, ...parseTimeRange(timeValues), status, flow, tenant, waiting_for };
    const page = await api.get("executions", { ...query, cursor, limit: 50 }).catch(noneIfInvalid);
    return { ...page, where: buildWhere(query) };
  }
  const quoted = text.match(/^"(.+)"$/s)?.[1];
  const page = !quoted && text.includes("=") && (await list({ label: splitLabels(text) }));
  return page && page.items.length ? page : list({ conversation_id: quoted ?? text });
}

function searchHint(search) {
  const text = search.trim();
  if (!text) return "Try fewer filters.";
  if (SHORT_ID.test(text)) return "No execution's id ends with these characters.";
  if (/=[^,]*\s[^,]*=/.test(text)) return "Put a comma between labels, as in: customer=17, region=eu";
  return "A search takes an execution, call or conversation id, or whole labels, as in: customer=17, region=eu";
}

export function executionsPage({ query, signal }) {
  const fields = {
    search: createTextField("Search", "An id, a conversation, or label=value"),
    status: createSelectField("Status", [["", "Any"], ...STATUSES.map((status) => [status, words(status)])]),
    flow: createFlowField(query, signal),
    waiting_for: createCapabilityField("Waiting for", query.get("waiting_for"), signal),
    tenant: createTenantField(),
    ...createTimeFields("Started"),
  };
  const selection = session.operates ? createSelection(signal, () => refresh()) : null;
  const [problem, table, nothing, pages] = [
    problemBox(),
    executionTable(selection),
    h("div"),
    pager(() => refresh(), ["Newer", "Older"]),
  ];

  function onChange() {
    selection?.clear();
    pages.reset();
    refresh();
  }

  const filters = createFilterForm({ fields, query, signal, onChange });
  const refresh = live({
    signal,
    problem,
    load: () => find(filters.getValues(), pages.cursor()),
    show(page) {
      const applied = filters.getValues();
      table.show(page.items);
      selection?.show(page);
      pages.show(page);
      redraw(nothing, [page.items.length, queryOf(applied)], ([found, filtered]) => {
        if (found) return null;
        return filtered
          ? empty("No execution matches", searchHint(applied.search))
          : empty("No executions yet", "Start one with: recibo run FLOW");
      });
    },
  });

  const results = h("div", { class: "card flush" }, table.element, nothing);
  const content = [filters.element, problem.element, selection?.elements, results, pages.element];
  const startLink =
    session.hasAny(["starter", "operator"]) &&
    h("div", { class: "actions end" }, h("a", { href: "#/start", class: "button" }, "Start a flow"));
  return { element: h("div", { class: "stack" }, heading("Executions", startLink), content) };
}
