// A layered layout, from top to bottom: cycles are broken, long edges get a place in each layer that they cross, and
// each layer is ordered by the mean position of its neighbours.

const ROW = 66;
const GAP = 18;
const MARGIN = 28;

/** The fewest steps to each node that `start` leads to. */
function distances(start, targets) {
  const found = new Map([[start, 0]]);
  for (const [name, steps] of found) {
    for (const target of targets.get(name)) if (!found.has(target)) found.set(target, steps + 1);
  }
  return found;
}

/** Each node's targets, less those that close a cycle. Edges that lead away from the start are kept first. */
function acyclic(names, edges) {
  const [all, kept] = [0, 1].map(() => new Map(names.map((name) => [name, []])));
  for (const { source, target } of edges) all.get(source).push(target);
  const far = distances(names[0], all);
  const doubt = ({ source, target, conditional }) => (far.get(target) > far.get(source) ? 0 : conditional ? 2 : 1);
  for (const { source, target } of edges.toSorted((a, b) => doubt(a) - doubt(b))) {
    if (!distances(target, kept).has(source)) kept.get(source).push(target);
  }
  return kept;
}

function depths(names, edges) {
  const targets = acyclic(names, edges);
  const depth = new Map();
  function lower(name, level) {
    if (depth.get(name) >= level) return;
    depth.set(name, level);
    for (const target of targets.get(name)) lower(target, level + 1);
  }
  names.forEach((name, index) => lower(name, index ? 1 : 0));
  depth.set(names.at(-1), 1 + Math.max(...names.slice(0, -1).map((name) => depth.get(name))));
  return depth;
}

function spread(layer) {
  let x = -(layer.reduce((sum, place) => sum + place.width + GAP, 0) - GAP) / 2;
  for (const place of layer) {
    place.x = x + place.width / 2;
    x += place.width + GAP;
  }
}

function untangle(layers, side) {
  for (const layer of layers) {
    for (const place of layer) {
      place.pull = place[side].length
        ? place[side].reduce((sum, other) => sum + other.x, 0) / place[side].length
        : place.x;
    }
    spread(layer.sort((a, b) => a.pull - b.pull));
  }
}

/** The first of `names` goes on top and the last at the bottom. A route lists its places from source to target. */
export function layOut(names, edges, widthOf) {
  const depth = depths(names, edges);
  const layers = Array.from({ length: depth.get(names.at(-1)) + 1 }, () => []);
  function add(level, width) {
    const place = { width, y: MARGIN + level * ROW, above: [], below: [] };
    layers[level].push(place);
    return place;
  }
  const places = new Map(names.map((name) => [name, add(depth.get(name), widthOf(name))]));
  const routes = edges.map((edge) => {
    const [from, to] = [depth.get(edge.source), depth.get(edge.target)];
    const crossed = Array.from(
      { length: Math.abs(to - from) - 1 },
      (_, step) => from + Math.sign(to - from) * (step + 1),
    );
    const through = [places.get(edge.source), ...crossed.map((level) => add(level, 4)), places.get(edge.target)];
    for (let step = 1; step < through.length && from !== to; step++) {
      const [upper, lower] = [through[step - 1], through[step]].sort((a, b) => a.y - b.y);
      upper.below.push(lower);
      lower.above.push(upper);
    }
    return { edge, through };
  });
  layers.forEach(spread);
  untangle(layers, "above");
  untangle(layers.toReversed(), "below");
  untangle(layers, "above");
  const half = layers.flat().reduce((most, place) => Math.max(most, place.x + place.width / 2), 0) + MARGIN;
  return { places, routes, left: -half, width: 2 * half, height: 2 * MARGIN + (layers.length - 1) * ROW };
}
