// Draws an execution's graph.
import { h, spelt, svg } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { layOut } from "../lib/layers.js";
import { formatNodeName } from "./steps.js";
import { toneOf } from "./widgets.js";

const [START, END] = ["__start__", "__end__"];
const ENDS = new Map([
  [START, "start"],
  [END, "end"],
]);
const HALF = 16;
const LONGEST = 22;

function path({ through }) {
  const [first, last] = [through[0], through.at(-1)];
  if (first === last) return `M${first.x + first.width / 2} ${first.y - 7}c26 -14 26 28 2 14`;
  const way = Math.sign(last.y - first.y);
  const aside = way < 0 ? 14 : 0; // Or an edge back would lie on the edge forth.
  let [x, y] = [first.x + aside, first.y + way * HALF];
  let drawn = `M${x} ${y}`;
  for (const place of through.slice(1)) {
    const [toX, toY] = place === last ? [place.x + aside, place.y - way * (HALF + 2)] : [place.x, place.y - way * HALF];
    drawn += `C${x} ${(y + toY) / 2} ${toX} ${(y + toY) / 2} ${toX} ${toY}`;
    [x, y] = [toX, place.y + way * HALF];
    if (place !== last) drawn += `V${y}`;
  }
  return drawn;
}

export function graphView({ graph, status, calls, selected }, onSelect) {
  const counts = new Map(calls);
  function label(name) {
    const letters = [...spelt(ENDS.get(name) ?? formatNodeName(name))];
    const text = letters.length > LONGEST ? `${letters.slice(0, LONGEST - 1).join("")}…` : letters.join("");
    return counts.get(name) > 1 ? `${text} · ${count(counts.get(name))} calls` : text;
  }
  const names = [START, ...graph.nodes, END];
  const known = new Set(names);
  const edges = graph.edges.filter((edge) => known.has(edge.source) && known.has(edge.target));
  const { places, routes, left, width, height } = layOut(names, edges, (name) => label(name).length * 7.4 + 30);
  const outcomes = new Map(Object.entries(graph.outcomes));
  if (outcomes.size > 0 || status === "completed") outcomes.set(START, "completed");
  if (status === "completed") outcomes.set(END, "completed");
  const classes = { completed: "reached", failed: "current bad", stopped: "current wait", running: `current ${toneOf(status)}`, pending: "current idle" };

  function node(name) {
    const { x, y, width } = places.get(name);
    const outcome = outcomes.get(name);
    const description = `${ENDS.get(name) ?? formatNodeName(name)}: ${outcome ?? "not reached"}`;
    const shape = svg(
      "g",
      { class: `node ${classes[outcome] ?? outcome ?? ""}` },
      svg("title", {}, description),
      svg("rect", { x: x - width / 2, y: y - HALF, width, height: 2 * HALF, rx: ENDS.has(name) ? HALF : 7 }),
      svg("text", { x, y }, label(name)),
    );
    if (!outcome || ENDS.has(name)) return shape;
    function onclick(event) {
      event.preventDefault();
      onSelect(name);
    }
    const onkeydown = (event) => event.key === " " && onclick(event);
    const aria = { role: "button", "aria-label": description, "aria-pressed": String(name === selected) };
    return svg("a", { href: location.hash, onclick, onkeydown, ...aria }, shape);
  }

  const arrow = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    svg("path", { d: "M0 0 8 4 0 8z" }),
  );
  const lines = routes.map((route) =>
    svg("path", {
      d: path(route),
      class: route.edge.conditional ? "edge conditional" : "edge",
      "marker-end": "url(#arrow)",
    }),
  );
  const at = graph.pending.length ? ` It is at ${graph.pending.join(", ")}.` : "";
  const attributes = {
    viewBox: `${left} 0 ${width} ${height}`,
    width,
    role: "group",
    "aria-label": `The flow's graph.${at}`,
    style: { width: `${width / 16}rem`, minWidth: `${(width * 0.7) / 16}rem` },
  };
  const summary = [...Map.groupBy(Object.keys(graph.outcomes), (name) => outcomes.get(name))]
    .filter(([outcome]) => outcome !== "completed")
    .map(([outcome, nodes]) => h("small", {}, `${words(outcome)}: ${nodes.map(formatNodeName).join(", ")}`));
  const hint = graph.visited.length > 0 && h("small", {}, "Select a node to see its state.");
  return [
    h("div", { class: "graph" }, svg("svg", attributes, svg("defs", {}, arrow), lines, names.map(node))),
    h("div", { class: "graph-summary" }, summary, hint),
  ];
}
