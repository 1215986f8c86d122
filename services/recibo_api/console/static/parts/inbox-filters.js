// The inbox's search box, filters and sort order.
import { fill, h, redraw } from "../lib/dom.js";
import { labelled, options } from "./widgets.js";

const SEARCH_DELAY_MILLISECONDS = 250;
const SORT_OPTIONS = [
  ["", "Oldest first"],
  ["newest", "Newest first"],
  ["expiry", "Expiring first"],
];

/** `values` has the initial `search`, `flow`, `name` and `sort`. `onChange` gets those that have changed. */
export function createFilters(values, onChange) {
  let searchTimer;
  const createSelect = (name) => h("select", { onchange: ({ target }) => onChange({ [name]: target.value }) });
  const selects = { flow: createSelect("flow"), name: createSelect("name"), sort: createSelect("sort") };
  fill(selects.sort, options(SORT_OPTIONS)).value = values.sort ?? "";

  function handleSearchInput({ target }) {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => onChange({ search: target.value.trim() }), SEARCH_DELAY_MILLISECONDS);
  }

  const searchBox = h("input", {
    type: "search",
    value: values.search,
    maxlength: 500,
    "aria-label": "Search",
    placeholder: "Search input, labels, people, ids",
    oninput: handleSearchInput,
  });
  const details = h(
    "details",
    { open: Boolean(values.flow || values.name || values.sort) },
    h("summary", {}, "Filter and sort"),
    h(
      "div",
      { class: "inbox-selects" },
      labelled("Flow", selects.flow),
      labelled("Name", selects.name),
      labelled("Sort", selects.sort),
    ),
  );

  /** The selected value stays an option after its last item has closed, so that the filter remains visible. */
  function updateOptions(name, choices) {
    const names = [...new Set([...choices, values[name]])].filter(Boolean);
    const pairs = [["", "All"], ...names.map((choice) => [choice, choice])];
    redraw(selects[name], pairs, options).value = values[name] ?? "";
  }

  const element = h("div", { class: "inbox-filters", role: "search" }, searchBox, details);
  return {
    element,
    update(inbox, { isSearchable, isFilterable }) {
      updateOptions("flow", inbox.flows);
      updateOptions("name", inbox.names);
      element.hidden = !isSearchable;
      details.hidden = !isFilterable;
    },
  };
}
