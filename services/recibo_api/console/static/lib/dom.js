// Builds elements. A string only ever becomes a text node, with its invisible characters spelt out.
import { stringify } from "./json.js";

const INVISIBLE = /((?![ \n])[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** For places that take no elements. */
export const spelt = (text) => text.replace(INVISIBLE, (found) => `[${codeOf(found)}]`);

const escapeOf = (unit) => `\\u${codeOf(unit).slice(2)}`;

/** For JSON in a text box. */
export const escaped = (json) => json.replace(INVISIBLE, (found) => found.split("").map(escapeOf).join(""));

function marked(text) {
  return text
    .split(INVISIBLE)
    .map((part, index) => (index % 2 ? h("span", { class: "invisible" }, codeOf(part)) : part));
}

export function fill(element, ...children) {
  const plain = element instanceof SVGElement || element instanceof HTMLOptionElement;
  const nodes = children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .flatMap((child) => (child instanceof Node ? child : plain ? spelt(String(child)) : marked(String(child))));
  element.replaceChildren();
  for (const node of nodes) element.append(node);
  return element;
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== null && value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();
const FOCUSABLE = "a, button, summary, input[type=checkbox]";

/** Redraws only when the data has changed, and keeps the keyboard's place. */
export function redraw(element, data, draw) {
  const text = stringify(data);
  if (drawn.get(element) === text) return element;
  drawn.set(element, text);
  const place = [...element.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  fill(element, draw(data));
  if (place >= 0)
    (element.querySelectorAll(FOCUSABLE)[place] ?? element.closest("[tabindex]"))?.focus({ preventScroll: true });
  return element;
}

const keyed = new WeakMap();

/** Keeps one child for each item. Those that stay are neither rebuilt nor moved, so they keep their focus. */
export function keepInStep(parent, items, keyOf, make, update) {
  const old = keyed.get(parent) ?? new Map();
  const children = new Map(items.map((item) => [keyOf(item), old.get(keyOf(item)) ?? make(item)]));
  keyed.set(parent, children);
  for (const [key, child] of old) if (!children.has(key)) child.remove();
  let next = parent.firstChild;
  for (const item of items) {
    const child = children.get(keyOf(item));
    update(child, item);
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
