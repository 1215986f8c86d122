// Specialists and effects: how they stand now, and how one of them has fared.
import { api } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { live } from "../lib/live.js";
import { createVisitSlot } from "../lib/visit-state.js";
import { chart } from "../parts/chart.js";
import { badge, empty, heading, labelled, muted, options, problemBox, table } from "../parts/widgets.js";

const SPANS = [
  [60, "Last hour"],
  [360, "Last 6 hours"],
  [1440, "Last 24 hours"],
  [10_080, "Last 7 days"],
];
const CHARTS = [
  ["Completed calls", count, { key: "completed", name: "Calls", tone: "good" }],
  [
    "Latency",
    duration,
    { key: "p95_seconds", name: "95% within", tone: "busy faint" },
    { key: "mean_seconds", name: "Mean", tone: "busy" },
  ],
  [
    "Failures",
    count,
    { key: "failed_attempts", name: "Attempts", tone: "bad faint" },
    { key: "failed", name: "Calls", tone: "bad" },
  ],
  ["Backlog", count, { key: "queued", name: "Most waiting", tone: "wait" }],
  ["Workers", count, { key: "workers", name: "Most at once", tone: "idle" }],
];

/** Returns the chart bands of the periods in which the workers were down, or in which no ledger took a sample. */
function findOutageBands(periods) {
  const listIndexes = (matches) => [...periods.keys()].filter((index) => matches(periods[index], index));
  const isSampled = (period) => period.min_workers !== null || period.workers > 0;
  const firstSampledIndex = periods.findIndex(isSampled);
  // The last period may have begun after the latest sample.
  const isGap = (period, index) =>
    !isSampled(period) && firstSampledIndex >= 0 && index > firstSampledIndex && index < periods.length - 1;
  return [
    { name: "Outage", tone: "bad", indexes: listIndexes((period) => period.min_workers === 0) },
    { name: "No samples", tone: "wait", indexes: listIndexes(isGap) },
  ].filter(({ indexes }) => indexes.length);
}

function list([capabilities, chosen]) {
  if (!capabilities.length) return empty("No capabilities", "List specialists and effects in recibo.yaml.");
  const row = ({ name, kind, workers, queued, running }) => [
    h("a", { href: `#/capabilities/${name}`, class: "strong", "aria-current": name === chosen && "true" }, name),
    kind === "effect" ? "Effect" : "Specialist",
    workers ? count(workers) : badge("no_workers"),
    queued ? h("a", { href: `#/executions?waiting_for=${name}`, title: "List the executions" }, count(queued)) : "0",
    count(running),
  ];
  return table(["Name", "Kind", "Workers", "Waiting", "Running"], capabilities.map(row));
}

export function capabilitiesPage({ id, signal }) {
  const problem = problemBox();
  const savedSpan = createVisitSlot(SPANS[0][0]);
  function onchange() {
    savedSpan.set(span.value);
    refresh();
  }
  const span = h("select", { onchange }, options(SPANS));
  span.value = savedSpan.get();
  const [standing, title, charts] = [h("div", { class: "card flush" }), h("h2"), h("div", { class: "charts" })];
  const past = h(
    "section",
    { class: "stack", hidden: true },
    h("header", { class: "heading spread" }, title, labelled("Time", span)),
    charts,
  );

  async function load() {
    const { items } = await api.get("capabilities");
    const name = id ?? items[0]?.name;
    return [items, name, name && (await api.get(`capabilities/${name}/history`, { minutes: span.value }))];
  }

  function show([items, name, history]) {
    redraw(standing, [items, name], list);
    past.hidden = !history;
    if (!history) return;
    redraw(title, [name, history.period_seconds], () => [
      name,
      " ",
      muted(`each bar is ${history.period_seconds / 60} min`),
    ]);
    redraw(charts, history, ({ periods }) =>
      CHARTS.map(([name, format, ...series]) =>
        chart(name, periods, series, format, name === "Workers" ? findOutageBands(periods) : []),
      ),
    );
  }

  const refresh = live({ signal, problem, load, show, seconds: () => 3 });
  return {
    element: h("div", { class: "stack" }, heading("Capabilities"), problem.element, standing, past),
    select(name) {
      id = name;
      refresh().then(() => past.scrollIntoView({ block: "nearest" }));
    },
  };
}
