// Stores a page's state in its history entry, so that Back, Forward and a reload restore it.
import { queryOf } from "./api.js";

let visit = { slots: [], scrollY: 0 };
let slotCount = 0;
let visitHash = null;

/** Writes the state to the current history entry. The router calls this when one page spans several entries. */
export function saveVisit() {
  visitHash = location.hash;
  history.replaceState({ ...history.state, visit }, "");
}

/** Scrolls to `scrollY` as the page's content loads, unless the user scrolls or acts first. */
function restoreScrollPosition(scrollY, signal) {
  const observer = new ResizeObserver(() => {
    scrollTo(0, scrollY);
    if (document.documentElement.scrollHeight - innerHeight >= scrollY) observer.disconnect();
  });
  observer.observe(document.body);
  for (const type of ["wheel", "pointerdown", "keydown"])
    addEventListener(type, () => observer.disconnect(), { signal });
  signal.addEventListener("abort", () => observer.disconnect());
}

function saveScrollPosition() {
  // A navigation changes the history entry before the router replaces the page.
  if (location.hash !== visitHash) return;
  visit.scrollY = scrollY;
  saveVisit();
}

/** Loads the current history entry's state. Call it before a page is built, with the signal that ends the visit. */
export function beginVisit(signal) {
  history.scrollRestoration = "manual";
  visit = history.state?.visit ?? { slots: [], scrollY: 0 };
  slotCount = 0;
  visitHash = location.hash;
  if (visit.scrollY) restoreScrollPosition(visit.scrollY, signal);
  addEventListener("scrollend", saveScrollPosition, { signal });
}

/** Returns a stored value. Slots are identified by the order in which a page creates them. */
export function createVisitSlot(defaultValue) {
  const [owner, index] = [visit, slotCount++];
  return {
    get: () => owner.slots[index] ?? defaultValue,
    set(value) {
      owner.slots[index] = value;
      if (owner === visit) saveVisit();
    },
  };
}

/** Replaces the query in the URL with the non-empty `values`, and adds no history entry. */
export function updateQuery(values) {
  history.replaceState(history.state, "", location.hash.split("?")[0] + queryOf(values));
  saveVisit();
}

/** Makes a link of the class `back` return to the previous history entry, if that is a view of the linked page. */
export function followBackLink(event) {
  const link = event.target.closest("a.back");
  if (!link || link.closest(".inbox") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const previousUrl = window.navigation?.entries()[window.navigation.currentEntry.index - 1]?.url;
  if (!previousUrl || new URL(previousUrl).hash.split("?")[0] !== link.hash) return;
  event.preventDefault();
  history.back();
}
