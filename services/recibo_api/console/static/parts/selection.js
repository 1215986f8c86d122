// Selects executions in a list, or all that match its filters, for a bulk action.
import { canOperate } from "../lib/access.js";
import { fill, h } from "../lib/dom.js";
import { count, shortId } from "../lib/format.js";
import { confirmBulkAction } from "./bulk-dialog.js";
import { button, guarded, problemBox } from "./widgets.js";

const ENDED_STATUSES = ["completed", "failed", "cancelled"];

const isCancellable = (execution) => !execution.ended_at;

const isRetryable = ({ status, superseded, error }) =>
  status === "failed" && !superseded && error?.category !== "rejected";

const isSelectable = (execution) => canOperate(execution) && (isCancellable(execution) || isRetryable(execution));

export function createSelection(signal, refresh) {
  const selectedById = new Map();
  let page = { items: [], where: null };
  let isAllSelected = false;

  const problem = problemBox();
  const guard = guarded(problem);
  const report = h("div", { role: "status" });
  const summary = h("strong", { "aria-live": "polite" });
  const pageCheckbox = h("input", { type: "checkbox", onchange: () => selectPage(pageCheckbox.checked) });
  const allCheckbox = h("input", { type: "checkbox", onchange: () => selectAll(allCheckbox.checked) });
  const allLabel = h("label", { class: "check" }, allCheckbox, "Select all that match");
  const cancelButton = button(
    "Cancel…",
    guard(() => confirmAction("cancel")),
    "danger",
  );
  const retryButton = button(
    "Retry…",
    guard(() => confirmAction("retry")),
  );
  const toolbar = h(
    "div",
    { class: "actions selection", role: "group", "aria-label": "Selection", hidden: true },
    h("label", { class: "check" }, pageCheckbox, "Select this page"),
    allLabel,
    h("div", { class: "actions end" }, summary, retryButton, cancelButton),
  );

  const isSelected = (id) => isAllSelected || selectedById.has(id);

  function render() {
    const selectable = page.items.filter(isSelectable);
    const selected = [...selectedById.values()];
    const checkedCount = selectable.filter((execution) => isSelected(execution.execution_id)).length;
    const status = page.where?.status;
    toolbar.hidden = !selectable.length && !selected.length && !isAllSelected;
    pageCheckbox.checked = checkedCount > 0 && checkedCount === selectable.length;
    pageCheckbox.indeterminate = checkedCount > 0 && !pageCheckbox.checked;
    allCheckbox.checked = isAllSelected;
    // The API rejects a bulk action that has no filter.
    allLabel.hidden = !Object.keys(page.where ?? {}).length;
    cancelButton.hidden = !(isAllSelected ? !ENDED_STATUSES.includes(status) : selected.some(isCancellable));
    retryButton.hidden = !(isAllSelected ? [undefined, "failed"].includes(status) : selected.some(isRetryable));
    const text = isAllSelected ? "All matches selected" : selected.length ? `${count(selected.length)} selected` : "";
    if (summary.textContent !== text) fill(summary, text);
    for (const checkbox of document.querySelectorAll(".row-check input")) checkbox.checked = isSelected(checkbox.value);
  }

  function setSelected(execution, isChecked) {
    if (isChecked) selectedById.set(execution.execution_id, execution);
    else selectedById.delete(execution.execution_id);
  }

  function selectPage(isChecked) {
    isAllSelected = false;
    for (const execution of page.items.filter(isSelectable)) setSelected(execution, isChecked);
    render();
  }

  function selectAll(isChecked) {
    selectedById.clear();
    isAllSelected = isChecked;
    render();
  }

  function selectRow(execution, isChecked) {
    if (isAllSelected) selectPage(true);
    setSelected(execution, isChecked);
    render();
  }

  function confirmAction(name) {
    return confirmBulkAction(
      name,
      isAllSelected ? page.where : { ids: [...selectedById.keys()] },
      signal,
      (content) => {
        fill(report, content);
        selectAll(false);
        refresh();
      },
    );
  }

  return {
    elements: [report, problem.element, toolbar],
    /** Call it when the filters change. Nothing can be selected until `show` gets the new filters' page. */
    clear() {
      page = { items: [], where: null };
      problem.clear();
      fill(report);
      selectAll(false);
    },
    /** `nextPage.where` is the selection of the bulk API that equals the list's filters, if there is one. */
    show(nextPage) {
      // A search can change from labels to a conversation id, which is not what the user selected.
      if (Object.keys(nextPage.where ?? {}).join() !== Object.keys(page.where ?? {}).join()) isAllSelected = false;
      page = nextPage;
      for (const execution of page.items)
        if (selectedById.has(execution.execution_id)) setSelected(execution, isSelectable(execution));
      render();
    },
    renderCheckbox(execution) {
      const checkbox = h("input", {
        type: "checkbox",
        value: execution.execution_id,
        "aria-label": `Select ${shortId(execution.execution_id)}`,
        onchange: () => selectRow(execution, checkbox.checked),
      });
      return h("label", { class: "check row-check" }, isSelectable(execution) && checkbox);
    },
  };
}
