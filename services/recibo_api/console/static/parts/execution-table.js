// A list of executions whose rows stay put while it is refreshed.
import { h, keepInStep, redraw } from "../lib/dom.js";
import { between, formatRequester } from "../lib/format.js";
import { renderReason } from "./waits.js";
import { badge, cells, chips, executionLink, tableHead, when } from "./widgets.js";

const COLUMNS = ["Flow", "Status", "Reason", "Id", "Labels", "Started by", "Started", "Took"];

const contents = (execution, selection) =>
  cells(COLUMNS, [
    [
      selection?.renderCheckbox(execution),
      h("a", { href: `#/executions/${execution.execution_id}`, class: "strong" }, execution.flow),
    ],
    [badge(execution.status), execution.attention && execution.ended_at && [" ", badge("needs_attention")]],
    renderReason(execution),
    Object.assign(executionLink(execution.execution_id), { tabIndex: -1 }),
    chips(execution.labels),
    formatRequester(execution),
    when(execution.created_at),
    execution.ended_at && between(execution.created_at, execution.ended_at),
  ]);

export function executionTable(selection) {
  const body = h("tbody");
  const element = h("table", { class: "executions", hidden: true }, tableHead(COLUMNS), body);
  return {
    element,
    show(executions) {
      element.hidden = !executions.length;
      keepInStep(
        body,
        executions,
        (each) => each.execution_id,
        () => h("tr"),
        (row, each) => redraw(row, each, () => contents(each, selection)),
      );
    },
  };
}
