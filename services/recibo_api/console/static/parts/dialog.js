// Asks before an action, and stays open with the API's reason if that is refused.
import { h } from "../lib/dom.js";
import { button, guarded, problemBox, submit } from "./widgets.js";

export function confirm({ title, content, action, kind, run }) {
  document.querySelector("dialog")?.remove(); // After a double click.
  const problem = problemBox();
  const onsubmit = guarded(problem)(async () => {
    await run();
    dialog.close();
  });
  const buttons = h(
    "div",
    { class: "actions end" },
    button("Back", () => dialog.close()),
    submit(action, kind),
  );
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h("h2", { id: "dialog-title" }, title),
    content,
    problem.element,
    buttons,
  );
  function onclose() {
    dialog.remove();
    // The button that opened it may be gone.
    if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
  }
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
  return form;
}
