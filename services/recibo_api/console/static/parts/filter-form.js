// A form of filters whose values are stored in the URL, and the fields that several pages share.
import { api, session } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { loadWithRetry } from "../lib/retry.js";
import { updateQuery } from "../lib/visit-state.js";
import { labelled, options } from "./widgets.js";

const DEBOUNCE_MILLISECONDS = 250;
const RECENT_PERIODS = [
  [900, "Last 15 minutes"],
  [3600, "Last hour"],
  [86_400, "Last 24 hours"],
  [604_800, "Last 7 days"],
];

export const createTextField = (label, placeholder) => ({
  label,
  control: h("input", { type: "search", placeholder, spellcheck: "false", autocapitalize: "off" }),
});

export const createSelectField = (label, choices) => ({ label, control: h("select", {}, options(choices)) });

/** Returns a field that offers the names in the API's list at `path`, and keeps a selected name that it lacks. */
function createNameField(label, path, selectedName, signal, isOffered = () => true) {
  const control = h("select");
  function offerNames(names, value) {
    const choices = [...new Set([...names, value])].filter(Boolean).map((name) => [name, name]);
    fill(control, options([["", "Any"], ...choices])).value = value ?? "";
  }
  offerNames([], selectedName);
  loadWithRetry(signal, () => api.get(path)).then(
    ({ items }) =>
      offerNames(
        items.filter(isOffered).map((item) => item.name),
        control.value,
      ),
    () => {}, // The page's own request reports an error of access.
  );
  return { label, control };
}

export const createFlowField = (query, signal) => createNameField("Flow", "flows", query.get("flow"), signal);

/** Only a caller who may read the whole workspace can list its capabilities. */
export const createCapabilityField = (label, selectedName, signal, isOffered) =>
  session.readsWorkspace
    ? createNameField(label, "capabilities", selectedName, signal, isOffered)
    : createTextField(label, "Name");

export const createTenantField = () => ({ ...createTextField("Tenant"), isVisible: () => !session.caller.tenant });

export function createTimeFields(label) {
  const createBoundField = (text) => ({
    label: text,
    control: h("input", { type: "datetime-local" }),
    isVisible: ({ time }) => time === "between",
  });
  return {
    time: createSelectField(label, [["", "Any time"], ...RECENT_PERIODS, ["between", "Between…"]]),
    since: createBoundField("From"),
    until: createBoundField("To"),
  };
}

/** Converts the values of `createTimeFields` to the API's parameters. */
export function parseTimeRange({ time, since, until }) {
  const formatTime = (value) => value && new Date(value).toISOString();
  if (time === "between") return { since: formatTime(since), until: formatTime(until) };
  return { since: time && formatTime(Date.now() - time * 1000) };
}

/** Splits text such as `customer=17, region=eu` into the API's `label` parameters. */
export const splitLabels = (text) => text.trim().split(/,\s*(?=[^,=]+=)/);

/** `fields` maps each query parameter to its `label`, its `control` and, optionally, `isVisible(values)`. */
export function createFilterForm({ fields, query, signal, onChange }) {
  const entries = Object.entries(fields);
  const labels = entries.map(([, { label, control }]) => labelled(label, control));
  let values;
  let timer;

  function readValues() {
    values = Object.fromEntries(entries.map(([name, { control }]) => [name, control.value]));
    for (const [index, [, { isVisible }]] of entries.entries()) labels[index].hidden = isVisible?.(values) === false;
  }

  function applyValues() {
    if (signal.aborted) return;
    readValues();
    updateQuery(values);
    onChange();
  }

  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(applyValues, target.type === "search" ? DEBOUNCE_MILLISECONDS : 0);
  }

  for (const [name, { control }] of entries) if (query.has(name)) control.value = query.get(name);
  readValues();
  const onsubmit = (event) => event.preventDefault();
  return {
    element: h("form", { class: "filters", role: "search", oninput, onsubmit }, labels),
    getValues: () => values,
  };
}
