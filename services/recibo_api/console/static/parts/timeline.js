// An execution's calls in order, a page at a time, under groups that lead to the few that matter among thousands.
import { canOperate } from "../lib/access.js";
import { api } from "../lib/api.js";
import { h, keepInStep, redraw } from "../lib/dom.js";
import { between, count, counted, dollars, gist, words } from "../lib/format.js";
import { receipt, spared, undoneByHand } from "./receipt.js";
import { badge, button, empty, muted, pager, toneOf } from "./widgets.js";

const PAGE = 50;
const GROUPED_FROM = 12;
const WAITS = {
  approval: "approval",
  answer: "an answer",
  signal: "a signal",
  child: "its child",
  nested: "its effect or question",
  key: "its key",
  worker: "a worker",
  time: "its time",
};

export const sum = (items, valueOf) => items.reduce((total, item) => total + Number(valueOf(item)), 0);

const keyOf = ({ node, kind, name, state }) => JSON.stringify([node, kind, name, state]);

export const getWaitBadge = (reason) => ["waiting", `Waits for ${WAITS[reason]}`];

function standing(call) {
  if (call.waits_for) return getWaitBadge(call.waits_for);
  if (call.reuses) return ["reused"];
  if (call.state === "failed" && call.error?.category === "cancelled") return ["cancelled", "Failed: cancelled"];
  return undoneByHand(call) ? ["completed", "Undone by hand"] : [call.state];
}

function summary(call) {
  const tokens = sum(call.model_requests, (request) => request.input_tokens + request.output_tokens);
  const usd = sum(call.model_requests, (request) => request.usd);
  const notes = [
    call.reuses && spared(call),
    call.undoes ? "undo" : call.kind,
    call.node && `in ${call.node}`,
    call.parent_call_id && (call.tool_name ? `from the tool ${call.tool_name}` : "from a specialist"),
    call.attempts > 1 && counted(call.attempts, "attempt"),
    tokens > 0 && counted(tokens, "token"),
    usd > 0 && dollars(usd),
    call.gist,
  ];
  const [state, text] = standing(call);
  return [
    h("span", { class: "what" }, h("b", {}, call.name), muted(notes.filter(Boolean).join(" · "))),
    badge(state, text),
    h("span", { class: "track" }, h("span", { class: toneOf(state) })),
    h("span", { class: "took" }, call.settled_at && between(call.opened_at, call.settled_at)),
  ];
}

function row(open) {
  const element = h(
    "details",
    { class: "call", open, ontoggle: () => element.unfold() },
    h("summary"),
    h("div", { class: "stack" }),
  );
  return element;
}

function showCalls(list, calls, linked, canReleaseKey) {
  const endOf = (call) => (call.settled_at ? Date.parse(call.settled_at) : Date.now());
  const start = Math.min(...calls.map((call) => Date.parse(call.opened_at)));
  const span = Math.max(...calls.map(endOf), start + 1) - start;
  keepInStep(
    list,
    calls,
    (call) => call.id,
    (call) => row(call.id === linked),
    (element, call) => {
      redraw(
        element.firstChild,
        { ...call, input: null, output: null, gist: call.input !== null && gist(call.input) },
        summary,
      );
      const from = Date.parse(call.opened_at);
      const place = { left: `${(97 * (from - start)) / span}%`, width: `${(97 * (endOf(call) - from)) / span}%` };
      Object.assign(element.querySelector(".track span").style, place);
      element.unfold = () => element.open && redraw(element.lastChild, call, () => receipt(call, canReleaseKey));
      element.unfold();
    },
  );
}

/** With `linked`, it shows only that call. */
export function timeline(id, linked, refresh) {
  const [groupList, note, list] = [h("div", { class: "groups" }), h("div"), h("div", { class: "calls" })];
  const pages = pager(refresh, ["Earlier", "Later"]);
  let chosen = null;

  function groupButton(group) {
    const element = button(
      [
        h("b", {}, group.name),
        group.node && muted(`in ${group.node}`),
        badge(group.state, `${count(group.count)} ${words(group.state).toLowerCase()}`),
      ],
      () => ((chosen = chosen === keyOf(group) ? null : keyOf(group)), refresh()),
    );
    element.ariaPressed = String(chosen === keyOf(group));
    return element;
  }

  return {
    element: h("div", { class: "stack" }, groupList, note, list, pages.element),
    async load() {
      const [groups, page] = await Promise.all([
        api.get(`executions/${id}/call-groups`).then((found) => found.items),
        linked
          ? api.get(`calls/${linked}`).then((call) => ({ items: [call] }))
          : api.get(`executions/${id}/calls`, { cursor: pages.cursor(), limit: PAGE }),
      ]);
      const group = groups.find((each) => keyOf(each) === chosen);
      const first = group && (await Promise.all(group.first.map((call) => api.get(`calls/${call}`))));
      return { groups, group, page: group ? { items: first } : page };
    },
    show({ groups, group, page }, execution) {
      const many = !linked && sum(groups, (each) => each.count) >= GROUPED_FROM;
      redraw(groupList, [groups, chosen], () => many && groups.map(groupButton));
      redraw(note, [page.items.length, group?.count], () => {
        if (linked) return muted("One call. ", h("a", { href: `#/executions/${id}` }, "Show all calls"));
        if (!page.items.length)
          return empty(groups.length ? "No more calls" : "No calls", "Delegations, effects and questions appear here.");
        return group?.count > page.items.length && muted(`The first ${page.items.length} of ${count(group.count)}.`);
      });
      showCalls(list, page.items, linked, canOperate(execution));
      pages.show(page);
      if (group) pages.element.hidden = true;
    },
  };
}
