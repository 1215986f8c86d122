// A JSON value, exactly. A large one unfolds in parts, and says how much is still folded.
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { isNumber, isObject, stringify } from "../lib/json.js";
import { button } from "./widgets.js";

const ROWS = 300;
const CHARACTERS = 20_000;
const PLAIN_KEY = /^[\p{L}_][\p{L}\p{N}_.-]*$/u;

const allowance = () => ({ rows: ROWS, characters: CHARACTERS });

function more(text, draw) {
  const unfold = button(text, () => unfold.replaceWith(...draw(allowance()).filter(Boolean)), "more");
  return unfold;
}

function characters(text, left) {
  let end = Math.max(left.characters, 200);
  if (text.codePointAt(end - 1) > 0xffff) end++;
  left.characters -= Math.min(end, text.length);
  const rest = text.slice(end);
  return [
    h("bdi", {}, text.slice(0, end)),
    rest && more(`${counted(rest.length, "more character")}`, (fresh) => characters(rest, fresh)),
  ];
}

/** A list's items are numbered. A key that could be misread as such a number, or as a bracket, is in quotes. */
function nameOf(name) {
  if (typeof name === "number") return `#${name + 1}`;
  return PLAIN_KEY.test(name) ? name : `"${name}"`;
}

function rows(entries, left) {
  const shown = [];
  while (shown.length < entries.length && left.rows-- > 0) {
    const [name, value] = entries[shown.length];
    const key = h("span", { class: "key" }, characters(nameOf(name), left));
    const content = draw(value, left);
    shown.push(h("div", { class: content.className === "tree" ? "row nested" : "row" }, key, content));
  }
  const rest = entries.slice(shown.length);
  return [...shown, rest.length > 0 && more(counted(rest.length, "more item"), (fresh) => rows(rest, fresh))];
}

const quote = () => h("span", { class: "muted" }, '"');

function listed(items, left) {
  const bracket = (sign) => h("span", { class: "bracket" }, sign);
  return [bracket("["), rows([...items.entries()], left), bracket("]")];
}

function draw(value, left) {
  if (typeof value === "string") return h("span", { class: "string" }, quote(), characters(value, left), quote());
  if (Array.isArray(value) && value.length) return h("div", { class: "tree" }, listed(value, left));
  if (isObject(value) && Object.keys(value).length)
    return h("div", { class: "tree" }, rows(Object.entries(value), left));
  return h("span", { class: isNumber(value) ? "number" : "literal" }, stringify(value));
}

const inlineValue = (value) => h("span", { class: "value inline" }, draw(value, allowance()));

export const change = (name, from, to) =>
  h("div", {}, h("b", {}, name), " ", inlineValue(from ?? null), " → ", inlineValue(to));

export const valueView = (value, limits) => h("div", { class: "value" }, draw(value, { ...allowance(), ...limits }));
