// The small pieces that every page uses.
import { fill, h, redraw } from "../lib/dom.js";
import { moment, relative, shortId, words } from "../lib/format.js";
import { createVisitSlot } from "../lib/visit-state.js";

const TONES = {
  good: ["completed", "succeeded", "approved"],
  busy: ["running"],
  wait: ["waiting", "approval", "question", "deferred", "suspended", "escalated", "stopped", "recovered"],
  bad: ["failed", "rejected", "needs_attention", "in_doubt", "unknown", "not_applied", "no_workers"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";

export const badge = (state, text = words(state)) => h("span", { class: `badge ${toneOf(state)}` }, text);

export const when = (time) => h("time", { datetime: time, title: moment(time) }, relative(time));

setInterval(() => {
  for (const time of document.querySelectorAll("time")) {
    if (time.textContent !== relative(time.dateTime)) time.textContent = relative(time.dateTime);
  }
}, 1000);

export const muted = (...children) => h("span", { class: "muted" }, children);

export const code = (text) => h("code", {}, text);

export const button = (text, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, text);

export const submit = (text, kind = "primary") => h("button", { class: kind }, text);

export const executionLink = (id) => h("a", { href: `#/executions/${id}`, class: "id", title: id }, shortId(id));

export const callLink = (id) => h("a", { href: `#/executions/${id.split("-")[0]}?call=${id}` }, code(id));

export const empty = (title, text) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, text));

export const notice = (tone, ...children) => h("div", { class: `notice ${tone}` }, children);

export const block = (title, ...children) => h("section", { class: "block" }, h("h3", {}, title), children);

export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);

export const heading = (title, ...rest) => h("header", { class: "heading" }, h("h1", { tabindex: -1 }, title), rest);

export const labelled = (text, control) => h("label", { class: "field" }, h("span", { class: "name" }, text), control);

export const chips = (labels) =>
  Object.entries(labels).map(([name, value]) =>
    h("span", { class: "chip" }, h("bdi", {}, name), "=", h("bdi", {}, value)),
  );

export const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));

/** Pairs of a name and its content. Those with no content are left out. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, content]) => content && h("div", {}, h("dt", {}, name), h("dd", {}, content))),
  );

export const tableHead = (names) =>
  h(
    "thead",
    {},
    h(
      "tr",
      {},
      names.map((name) => h("th", { scope: "col" }, name)),
    ),
  );

export const cells = (names, contents) =>
  contents.map((content, index) => h("td", { "data-name": names[index] }, content));

export const table = (names, rows) =>
  h(
    "table",
    {},
    tableHead(names),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", {}, cells(names, row))),
    ),
  );

export function problemBox() {
  const element = h("div", { role: "alert" });
  const show = (message) => redraw(element, message, () => message && notice("bad", message));
  return { element, show, clear: () => show(null) };
}

export function toast(text) {
  const element = h("div", { class: "toast" }, text);
  fill(document.getElementById("toasts"), element);
  setTimeout(() => element.remove(), 5000);
}

/** Leads to the fields that the form or the API found wrong. The problem goes once each of them has been changed. */
function blame(form, error, problem) {
  const fields = (error.cause ?? error).problem?.fields ?? [];
  const culprit = () => form.querySelector("[aria-invalid=true]");
  for (const control of form.querySelectorAll("[data-path]"))
    if (fields.includes(control.dataset.path)) control.ariaInvalid = "true";
  culprit()?.focus();
  form.oninput = () => culprit() || problem.clear();
}

/** Runs one action at a time, and shows why it failed. Buttons stay enabled, or they would lose the focus. */
export function guarded(problem) {
  let busy = false;
  return (action) => async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    problem.clear();
    try {
      await action();
    } catch (error) {
      problem.show(error.message);
      const form = problem.element.closest("form");
      if (form) blame(form, error, problem);
    } finally {
      busy = false;
    }
  };
}

/** Steps through a list that has cursors. */
export function pager(onTurn, [back, on] = ["Previous", "Next"]) {
  const slot = createVisitSlot([]);
  const cursors = [...slot.get()];
  let [next, turned] = [null, false];
  function turn(change) {
    change();
    slot.set(cursors);
    [next, turned] = [null, true];
    onTurn();
  }
  const earlier = button(back, () => turn(() => cursors.pop()));
  const later = button(on, () => next && turn(() => cursors.push(next)));
  const place = muted();
  const element = h("div", { class: "pager", hidden: true }, place, earlier, later);
  return {
    element,
    cursor: () => cursors.at(-1),
    reset() {
      cursors.length = 0;
      slot.set(cursors);
    },
    show(page) {
      next = page.next;
      [earlier.disabled, later.disabled, element.hidden] = [!cursors.length, !next, !cursors.length && !next];
      fill(place, `Page ${cursors.length + 1}`);
      const list = element.parentElement;
      if (turned && list.getBoundingClientRect().top < 0) {
        Object.assign(list, { tabIndex: -1 }).focus({ preventScroll: true });
        list.scrollIntoView();
      }
      turned = false;
    },
  };
}
