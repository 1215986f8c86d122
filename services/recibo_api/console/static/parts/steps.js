// An execution's steps, each with what it changed and the state after it.
import { api } from "../lib/api.js";
import { fill, h, keepInStep, redraw } from "../lib/dom.js";
import { valueView } from "./value.js";
import { badge, block, button, card, muted, notice, pager } from "./widgets.js";

const PAGE_SIZE = 5;
const CHANGE_LABELS = { added: "set", replaced: "changed", appended: "gained", written: "received the update" };

const RESERVED_NODE_LABELS = new Map([
  ["__start__", "start"],
  ["__default_error_handler__", "error handler"],
]);

export const formatNodeName = (name) =>
  RESERVED_NODE_LABELS.get(name) ?? name.replace(/^__error_handler__(.+)/, "$1: error handler");

function renderChange({ field, kind, value, previous_value: previousValue }) {
  const content =
    kind === "replaced"
      ? h(
          "div",
          { class: "pair" },
          h("div", { class: "previous" }, h("small", {}, "Before"), valueView(previousValue)),
          h("div", {}, h("small", {}, "After"), valueView(value)),
        )
      : valueView(value);
  return h("div", {}, h("p", {}, h("b", {}, field ?? "The state"), " ", muted(CHANGE_LABELS[kind])), content);
}

function renderStepState(step) {
  const changes = step.changes.length > 0 ? step.changes.map(renderChange) : muted("None");
  return [
    block(step.is_finished ? "Changes" : "Updates of finished nodes", h("div", { class: "state-changes" }, changes)),
    block(step.is_finished ? "State after this step" : "State before this step", valueView(step.state)),
  ];
}

function renderStepTitle({ number, nodes }) {
  const names = Object.entries(nodes).map(([name, outcome]) => [
    h("bdi", { class: "chip" }, formatNodeName(name)),
    outcome !== "completed" && badge(outcome),
  ]);
  return [muted(`Step ${number}`), names.length > 0 ? names : "State update"];
}

/** `buildActions` returns the buttons of an expanded step. */
export function createStepsCard(executionId, refresh, buildActions) {
  const [filter, list] = [h("div", { class: "step-filter actions" }), h("div", { class: "steps" })];
  const pages = pager(refresh, ["Later steps", "Earlier steps"]);
  const element = card("Steps", filter, list, pages.element);
  let selectedNode = null;
  let shouldExpandLatest = false;

  async function loadDetails(row) {
    const version = JSON.stringify(row.step.nodes);
    if (row.loadedVersion !== version) {
      row.loadedVersion = version;
      const content = await api
        .get(`executions/${executionId}/steps/${row.step.number}`)
        .then(renderStepState, (error) => {
          row.loadedVersion = null;
          return notice("bad prose", error.message);
        });
      if ([version, null].includes(row.loadedVersion)) fill(row.stateElement, content);
    }
  }

  function setExpanded(row, isExpanded) {
    row.firstChild.ariaExpanded = String(isExpanded);
    row.lastChild.hidden = !isExpanded;
    if (isExpanded) loadDetails(row);
  }

  function createRow() {
    const toggle = button(null, () => setExpanded(row, row.lastChild.hidden));
    const [stateElement, actionsElement] = [h("div", { class: "stack" }), h("div", { class: "actions" })];
    const details = h("div", { class: "stack" }, stateElement, actionsElement);
    const row = Object.assign(h("div", { class: "step" }, toggle, details), { stateElement, actionsElement });
    setExpanded(row, false);
    return row;
  }

  function updateRow(row, step) {
    row.step = step;
    redraw(row.firstChild, step, renderStepTitle);
    const actions = buildActions(step);
    redraw(row.actionsElement, actions.length, () => actions);
    if (!row.lastChild.hidden) loadDetails(row);
  }

  function selectNode(name) {
    selectedNode = name;
    shouldExpandLatest = true;
    pages.reset();
    refresh();
  }

  function renderFilter(node) {
    return (
      node && [h("span", {}, "Steps of ", h("b", {}, formatNodeName(node))), button("Show all", () => selectNode(null))]
    );
  }

  function show(page) {
    element.hidden = page.items.length === 0 && selectedNode === null;
    filter.hidden = selectedNode === null;
    redraw(filter, selectedNode, renderFilter);
    keepInStep(list, page.items, (step) => step.checkpoint_id, createRow, updateRow);
    pages.show(page);
    if (shouldExpandLatest && list.firstChild) {
      if (selectedNode !== null) setExpanded(list.firstChild, true);
      list.firstChild.firstChild.focus({ preventScroll: true });
      const { top } = element.getBoundingClientRect();
      if (top < 0 || top > innerHeight / 2) element.scrollIntoView();
    }
    shouldExpandLatest = false;
  }

  return {
    element,
    show,
    selectNode,
    getSelectedNode: () => selectedNode,
    load: () =>
      api.get(`executions/${executionId}/steps`, { node: selectedNode, cursor: pages.cursor(), limit: PAGE_SIZE }),
  };
}
