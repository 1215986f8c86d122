// A page with filters and a paginated, live list.
import { h, redraw } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { createFilterForm } from "./filter-form.js";
import { heading, pager, problemBox } from "./widgets.js";

/**
 * `fetchPage(values, cursor)` returns a page of the API for the filters' values, and `renderPage(page, values, cursor)`
 * returns its elements.
 */
export function createListPage({ title, actions, fields, query, signal, fetchPage, renderPage, pagerLabels, seconds }) {
  const problem = problemBox();
  const results = h("div", { class: "card flush" });
  const pages = pager(() => refresh(), pagerLabels);

  function onChange() {
    pages.reset();
    refresh();
  }

  const filters = createFilterForm({ fields, query, signal, onChange });
  const refresh = live({
    signal,
    problem,
    seconds: () => seconds ?? 3,
    load: () => fetchPage(filters.getValues(), pages.cursor()),
    show(page) {
      redraw(results, [page, filters.getValues(), pages.cursor()], (data) => renderPage(...data));
      pages.show(page);
    },
  });
  const content = [heading(title, actions), filters.element, problem.element, results, pages.element];
  return { element: h("div", { class: "stack" }, content), getValues: filters.getValues };
}
