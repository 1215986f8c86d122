// What people did and why they had to, and what handlers said along the way, from an execution's events.
import { api } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { person, words } from "../lib/format.js";
import { badge, card, executionLink, muted, pager, when } from "./widgets.js";

function vote({ approved, edited }) {
  if (approved === undefined) return ["completed", "Answered"];
  if (!approved) return ["rejected", "Rejected"];
  return ["approved", "Approved", edited?.length > 0 && `after editing ${edited.join(", ")}`];
}

/** From an event's detail to a badge's state and text, and further words. */
const DEEDS = {
  "question.voted": vote,
  "question.answered": vote,
  "question.escalated": ({ roles }) => ["escalated", "Escalated", `to ${roles.join(" or ")}`],
  "call.in_doubt": () => ["in_doubt", "In doubt"],
  "call.alert": () => ["needs_attention", "Alert"],
  "call.resolved": ({ outcome }) => ["running", "Settled", `as ${words(outcome).toLowerCase()}`],
  "call.key_released": () => ["running", "Key released"],
  "execution.needs_attention": () => ["needs_attention", "Needed attention"],
  "execution.failed": () => ["failed", "Failed"],
  "execution.retried": ({ released, reused }) =>
    reused ? ["running", "Retried", "reusing the earlier result"] : ["running", released?.length ? "Released" : "Retried"],
  "execution.moved": ({ version }) => ["running", "Moved", `to version ${version}`],
  "execution.signalled": ({ name }) => ["running", "Signalled", `with ${name}`],
  "schedule.skipped": ({ schedule, count }) => ["waiting", "Skipped", `firings of ${schedule}: ${count}`],
  "execution.cancelled": () => ["cancelled", "Cancelled"],
  "execution.forked": ({ fork, repeat_effects: afresh }) => [
    "running",
    "Forked",
    ["as ", executionLink(fork), afresh && ", applying effects afresh"],
  ],
};

const line = ({ at, note, text }, ...head) =>
  h("li", {}, head, muted(when(at), note && [" · ", note]), text && h("p", { class: "prose" }, text));

function deed({ type, at, detail }, note, cleared = false) {
  const [state, title, more] = DEEDS[type](detail);
  const reason = detail.message !== `Cancelled by ${detail.by}.` && detail.message;
  return line(
    { at, note, text: detail.comment ?? reason },
    badge(cleared ? "cleared" : state, title),
    detail.by && h("b", {}, person(detail)),
    more && h("bdi", {}, more),
  );
}

/** One approval's history, oldest first. An edit or a reopening clears the approvals before it. */
export function ballot(events) {
  const reopens = ({ type }) => type === "call.reopened";
  const clears = (event) => reopens(event) || event.detail.edited?.length > 0;
  function entry(event, index) {
    if (reopens(event)) return line(event, badge("waiting", "Reopened"), "by a retry");
    const later = event.detail.approved && events.slice(index + 1).find(clears);
    return later ? deed(event, `cleared by the ${reopens(later) ? "retry" : "edit"} below`, true) : deed(event);
  }
  return h("ul", { class: "votes" }, events.map(entry));
}

function eventCard(title, type, draw, id, refresh) {
  const [list, pages] = [h("ul", { class: "votes" }), pager(refresh, ["Newer", "Older"])];
  const element = card(title, list, pages.element);
  return {
    element,
    load: () => api.get(`executions/${id}/history`, { type, cursor: pages.cursor(), limit: 10 }),
    show(page) {
      element.hidden = !page.items.length;
      redraw(list, page.items, (events) => events.map(draw));
      pages.show(page);
    },
  };
}

const ofACall = (event) => deed(event, event.call_id && event.detail.name);
const said = ({ at, detail }) => line({ at }, h("b", {}, detail.name), h("bdi", { class: "prose" }, detail.message));

export const historyCard = (id, refresh) => eventCard("History", Object.keys(DEEDS), ofACall, id, refresh);

export const progressCard = (id, refresh) => eventCard("Progress", "call.progress", said, id, refresh);
