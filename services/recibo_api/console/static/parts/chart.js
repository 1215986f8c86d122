// A bar for each period. Later series are drawn in front of earlier ones.
import { h, svg } from "../lib/dom.js";
import { counted, moment } from "../lib/format.js";
import { approximate } from "../lib/json.js";
import { muted, when } from "./widgets.js";

const valueOf = (period, key) => approximate(period[key] ?? 0);

function bars(periods, series, format, bands) {
  const most = Math.max(...series.flatMap(({ key }) => periods.map((period) => valueOf(period, key))));
  function column(period, index) {
    const said = series.map(
      ({ key, name }) => `${name}: ${period[key] === null ? "none" : format(valueOf(period, key))}`,
    );
    const band = bands.find(({ indexes }) => indexes.includes(index));
    if (band) said.push(band.name);
    const drawn = series.map(({ key, tone }) => {
      const height = valueOf(period, key) && Math.max((100 * valueOf(period, key)) / most, 2);
      return height > 0 && svg("rect", { class: tone, x: index + 0.12, width: 0.76, y: 100 - height, height });
    });
    return svg(
      "g",
      {},
      svg("title", {}, [moment(period.at), ...said].join("\n")),
      svg("rect", { class: "slot", x: index, width: 1, height: 100 }),
      drawn,
      band && svg("rect", { class: `band ${band.tone}`, x: index, width: 1, height: 100 }),
    );
  }
  const label = `${series.map(({ name }) => name).join(" and ")}: at most ${format(most)}`;
  const bandLabels = bands.map(({ name, indexes }) => `${name} in ${counted(indexes.length, "period")}`);
  const attributes = {
    class: "bars",
    viewBox: `0 0 ${periods.length} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": [label, ...bandLabels].join(". "),
  };
  return { most, element: svg("svg", attributes, periods.map(column)) };
}

/** Each of `bands` has a `name` and a `tone`, and shades the periods at its `indexes`. */
export function chart(title, periods, series, format, bands = []) {
  const { most, element } = bars(periods, series, format, bands);
  const legend = [
    series.map(({ name, tone }) => h("span", { class: `legend ${tone}` }, name)),
    bands.map(({ name, tone }) => h("span", { class: `legend band ${tone}` }, name)),
  ];
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("h3", {}, title), legend),
    h("small", {}, most ? format(most) : "None in this time"),
    element,
    h("small", { class: "axis" }, when(periods[0].at), muted("now")),
  );
}
