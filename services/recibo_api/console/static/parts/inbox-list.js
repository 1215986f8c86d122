// The inbox's lists, one at a time, with their totals. The list, its filters and its page survive navigation.
import { api, session } from "../lib/api.js";
import { h, keepInStep, redraw } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { live } from "../lib/live.js";
import { createFilters } from "./inbox-filters.js";
import { describeAttention, describeDecision, describeQuestion, renderRow } from "./inbox-rows.js";
import { button, empty, notice, pager } from "./widgets.js";

const LISTS = {
  me: { title: "For me", describe: describeQuestion, emptyText: "Nothing waits for you" },
  others: { title: "For others", describe: describeQuestion, emptyText: "Nothing waits for others" },
  attention: { title: "Needs attention", describe: describeAttention, emptyText: "Nothing needs attention" },
  decisions: { title: "My decisions", describe: describeDecision, emptyText: "You have decided nothing yet" },
};

let refreshList = () => {};
const pages = pager(() => refreshList());

const getStorageKey = () => `inbox ${session.caller.name}`;
const isQuestionList = (name) => name === "me" || name === "others";

/** Returns the totals of all lists, and a page of the list `view.list`. */
async function loadLists({ list, search, flow, name, sort }) {
  const getPaging = (isShown) => (isShown ? { cursor: pages.cursor() } : { limit: 1 });
  const filters = { search, flow, name, sort, waiting_for: list === "others" ? "others" : "me" };
  const [inbox, attention, decisions] = await Promise.all([
    api.get("inbox", { ...filters, ...getPaging(!list || isQuestionList(list)) }),
    session.reads && api.get("inbox/attention", { search, ...getPaging(list === "attention") }),
    list === "decisions" && api.get("inbox/decisions", getPaging(true)),
  ]);
  const totals = { ...inbox.counts, attention: attention.total };
  return { inbox, totals, page: { attention, decisions }[list] ?? inbox };
}

const renderSearchWarning = (itemCount) =>
  itemCount > 0 &&
  notice("wait", `The input or evidence of ${counted(itemCount, "other item")} can't be decrypted for this search.`);

function chooseInitialList(totals) {
  const names = session.operates ? ["attention", "me", "others"] : ["me", "attention", "others"];
  return names.find((name) => totals[name] > 0) ?? "me";
}

export function createInboxList({ signal, problem, initialId }) {
  const view = JSON.parse(sessionStorage.getItem(getStorageKey())) ?? {};
  if (!view.list) pages.reset();
  if (initialId && !initialId.includes("-") && session.reads && view.list !== "attention") {
    view.list = "attention";
    pages.reset();
  }
  const entries = h("div", { class: "entries" });
  const placeholder = h("div");
  const searchWarning = h("div", { role: "status" });
  const filters = createFilters(view, changeView);
  const tabs = Object.keys(LISTS)
    .filter((name) => name !== "attention" || session.reads)
    .map((name) => [name, button(LISTS[name].title, () => changeView({ list: name }))]);
  const tabButtons = tabs.map(([, tab]) => tab);
  const tabBar = h("div", { class: "inbox-tabs", role: "group", "aria-label": "Lists" }, tabButtons);
  const results = h("section", {}, searchWarning, entries, placeholder, pages.element);
  const element = h("div", { class: "list", tabindex: -1 }, tabBar, filters.element, results);
  let [rowIds, selectedId, selectedIndex] = [[], initialId, 0];

  function changeView(changes) {
    sessionStorage.setItem(getStorageKey(), JSON.stringify(Object.assign(view, changes)));
    pages.reset();
    selectedIndex = 0;
    refresh();
  }

  function markSelection() {
    for (const link of entries.children) link.ariaCurrent = link.hash === `#/inbox/${selectedId}` ? "true" : null;
    if (rowIds.includes(selectedId)) selectedIndex = rowIds.indexOf(selectedId);
  }

  function showRows(page) {
    const { describe, emptyText } = LISTS[view.list];
    const rows = page.items.map(describe);
    const createLink = ({ id }) => h("a", { class: "entry", href: `#/inbox/${id}` });
    const updateLink = (link, row) => redraw(link, row, renderRow);
    keepInStep(entries, rows, (row) => `${view.list} ${row.key ?? row.id}`, createLink, updateLink);
    redraw(searchWarning, page.unsearched_count ?? 0, renderSearchWarning);
    entries.hidden = rows.length === 0;
    const isFiltered =
      view.list !== "decisions" && (view.search || (isQuestionList(view.list) && (view.flow || view.name)));
    redraw(
      placeholder,
      rows.length === 0 && (isFiltered ? "Nothing matches" : emptyText),
      (text) => text && empty(text),
    );
    const isFirstPage = rowIds.length === 0;
    rowIds = rows.map((row) => row.id);
    markSelection();
    if (isFirstPage) revealSelection();
  }

  function show({ inbox, totals, page }) {
    if (!view.list) {
      view.list = chooseInitialList(totals);
      if (view.list !== "me") return refresh();
    }
    if (page.items.length === 0 && !page.next && pages.cursor()) return changeView({});
    for (const [name, tab] of tabs) {
      const total = name in totals ? ` (${count(totals[name])})` : "";
      redraw(tab, LISTS[name].title + total, String).ariaPressed = String(name === view.list);
    }
    filters.update(inbox, { isSearchable: view.list !== "decisions", isFilterable: isQuestionList(view.list) });
    showRows(page);
    pages.show(page);
  }

  /** Scrolls only the list's own pane, which exists only beside the selected item. */
  function revealSelection() {
    const link = entries.querySelector("[aria-current]");
    if (!link) return;
    const [row, pane] = [link.getBoundingClientRect(), element.getBoundingClientRect()];
    element.scrollTop += Math.min(row.top - pane.top, 0) + Math.max(row.bottom - pane.bottom, 0);
  }

  const refresh = live({ signal, problem, load: () => loadLists(view), show });
  refreshList = refresh;
  return {
    element,
    refresh,
    select(id) {
      markSelection(); // Restores `selectedIndex` if a view change has reset it and its page has not loaded yet.
      selectedId = id;
      markSelection();
      revealSelection();
    },
    /** Focuses the row that was selected last, or the row that has replaced it. */
    restoreFocus: () => (entries.children[selectedIndex] ?? element).focus({ preventScroll: true }),
    /** Returns the id that follows the decided item `id`, if the list is one of items to act on. */
    takeNextId(id) {
      rowIds = rowIds.filter((rowId) => rowId !== id);
      if (view.list !== (id.includes("-") ? "me" : "attention")) return undefined;
      return rowIds[selectedIndex] ?? rowIds[0];
    },
  };
}
