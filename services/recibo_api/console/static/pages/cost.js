// Sums the tokens and the cost of model requests.
import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, dollars, words } from "../lib/format.js";
import {
  createFlowField,
  createSelectField,
  createTenantField,
  createTextField,
  splitLabels,
} from "../parts/filter-form.js";
import { createListPage } from "../parts/list-page.js";
import { empty, facts, muted, table } from "../parts/widgets.js";

const GROUPINGS = ["flow", "capability", "engine", "tenant", "day", "label"];
const DAY_COUNTS = [
  [30, "Last 30 days"],
  [7, "Last 7 days"],
  [1, "Today"],
  ["all", "Any time"],
];
const DAY_MILLISECONDS = 86_400_000;

const lacksLabelName = (values) => values.by === "label" && !values.label_name.trim();

function fetchCosts(values, cursor) {
  if (lacksLabelName(values)) return { items: [], next: null };
  const { by, label_name: labelName, days, flow, tenant, labels } = values;
  const since = days > 0 && new Date(Date.now() - (days - 1) * DAY_MILLISECONDS).toISOString().slice(0, 10);
  const grouping = by === "label" ? `label:${labelName.trim()}` : by;
  return api.get("cost", { by: grouping, since, flow, tenant, label: splitLabels(labels), cursor, limit: 200 });
}

function renderTotals(groups, isPartial) {
  const sumField = (name) => groups.reduce((total, group) => total + Number(group[name]), 0);
  const unpricedCount = sumField("unpriced_count");
  const totals = facts([
    [isPartial ? "Cost on this page" : "Total cost", dollars(sumField("usd"))],
    ["Requests", count(sumField("request_count"))],
    ["Input tokens", count(sumField("input_tokens"))],
    ["Output tokens", count(sumField("output_tokens"))],
    ["Requests of unknown cost", unpricedCount > 0 && count(unpricedCount)],
  ]);
  return h("div", { class: "totals" }, totals);
}

function renderCosts({ items, next }, values, cursor) {
  if (lacksLabelName(values)) return empty("Enter a label's name", "For example: customer");
  if (!items.length) return empty("No model requests match", "Try a longer period, or fewer filters.");
  const maxUsd = Math.max(...items.map((group) => Number(group.usd)));
  const groups = values.by === "day" ? items : items.toSorted((first, second) => second.usd - first.usd);
  const renderBar = (usd) =>
    h(
      "div",
      { class: "track good", "aria-hidden": "true" },
      h("span", { style: { width: `${(100 * usd) / maxUsd}%` } }),
    );
  const rows = groups.map((group) => [
    group.key === null ? muted("None") : h("b", {}, group.key),
    count(group.request_count),
    count(group.input_tokens),
    count(group.output_tokens),
    [dollars(group.usd), group.unpriced_count > 0 && muted(` + ${count(group.unpriced_count)} unpriced`)],
    group.usd > 0 && renderBar(group.usd),
  ]);
  const columns = [words(values.by), "Requests", "Input tokens", "Output tokens", "Cost", "Relative cost"];
  return [renderTotals(items, Boolean(next || cursor)), table(columns, rows)];
}

export const createCostPage = ({ query, signal }) =>
  createListPage({
    title: "Cost",
    fields: {
      labels: createTextField("Labels", "customer=17, region=eu"),
      by: createSelectField(
        "Group by",
        GROUPINGS.map((name) => [name, words(name)]),
      ),
      label_name: { ...createTextField("Label name"), isVisible: ({ by }) => by === "label" },
      days: createSelectField("Period (UTC)", DAY_COUNTS),
      flow: createFlowField(query, signal),
      tenant: createTenantField(),
    },
    query,
    signal,
    fetchPage: fetchCosts,
    renderPage: renderCosts,
    seconds: 10,
  });
