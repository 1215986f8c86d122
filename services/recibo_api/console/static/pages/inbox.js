// What waits for a person: a list, and beside it the one item that was chosen.
import { fill, h } from "../lib/dom.js";
import { attentionView } from "../parts/attention.js";
import { createInboxList } from "../parts/inbox-list.js";
import { questionView } from "../parts/question.js";
import { empty, heading, notice, problemBox } from "../parts/widgets.js";

export function inboxPage({ id, signal }) {
  const problem = problemBox();
  const list = createInboxList({ signal, problem, initialId: id });
  const detail = h("article", { class: "card detail", tabindex: -1 });
  const panes = h("div", { class: "inbox" }, list.element, detail);
  let visit = null;
  let listScrollY = 0;
  let advance = null;

  /** Goes on to the next item. Without one, an item that is still open stays on the screen. */
  function settled(item, message, isOpen = false) {
    if (location.hash === `#/inbox/${item}`) {
      advance = { id: list.takeNextId(item), message };
      if (advance.id) location.replace(`#/inbox/${advance.id}`);
      else if (!isOpen) location.replace("#/inbox");
    }
    list.refresh();
  }

  function select(chosen) {
    const returnsToList = Boolean(id) && !chosen;
    if (!id) listScrollY = scrollY;
    id = chosen;
    visit?.abort();
    visit = new AbortController();
    panes.classList.toggle("chosen", Boolean(id));
    const view = id?.includes("-") ? questionView : attentionView;
    const back = h("a", { href: "#/inbox", class: "back" }, "← Inbox");
    if (id)
      fill(
        detail,
        back,
        advance?.id === id && notice("idle", advance.message, " This is the next item."),
        view(id, AbortSignal.any([signal, visit.signal]), (...result) => settled(chosen, ...result)),
      );
    else fill(detail, empty("Choose an item", "You see exactly what is asked before you decide."));
    advance = null;
    list.select(id);
    if (returnsToList) {
      list.restoreFocus();
      return scrollTo(0, listScrollY);
    }
    (id ? detail : list.element).focus({ preventScroll: true });
    if (detail.getBoundingClientRect().top < 0) scrollTo(0, 0);
  }

  queueMicrotask(() => select(id)); // Once the page is in the document, where it can take the focus.
  return { element: h("div", { class: "stack" }, heading("Inbox"), problem.element, panes), select };
}
