// The editor of a flow's input: a form that is generated from the input's schema, or JSON.
import { fill, h } from "../lib/dom.js";
import { field } from "./fields.js";

/** `initial` is optional. `read` returns the input, or throws an error that names the invalid field. */
export function createInputEditor(inputSchema, initial) {
  const schema = inputSchema ?? {};
  const jsonCheckbox = h("input", { type: "checkbox", onchange: () => showEditor(readIfValid()) });
  const container = h("div");
  let editor;

  function readIfValid() {
    try {
      return editor.read();
    } catch {
      return initial;
    }
  }

  function showEditor(value) {
    editor = jsonCheckbox.checked
      ? field({ type: "json" }, {}, { label: "Input", initial: value === undefined ? {} : value })
      : field(schema, schema, { label: "Input", initial: value, expandsInitial: true });
    fill(container, editor.element);
  }

  showEditor(initial);
  return {
    element: h("div", { class: "stack" }, container, h("label", { class: "check" }, jsonCheckbox, "Edit as JSON")),
    read: () => editor.read(),
  };
}
