// The state of a call's business key, and the action that releases an undone key.
import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirm } from "./dialog.js";
import { button, callLink, notice, toast } from "./widgets.js";

function confirmRelease(call) {
  confirm({
    title: "Release the business key?",
    content: h("p", {}, `The next call of ${call.name} with this key applies it again, under a new idempotency key.`),
    action: "Release the key",
    kind: "danger",
    async run() {
      await api.post(`calls/${call.id}/release-key`);
      toast("Released.");
    },
  });
}

export function renderKeyStatus(call, canRelease) {
  if (call.waits_for === "key")
    return call.key_holder && notice("wait", "This waits for the result of call ", callLink(call.key_holder));
  if (call.key_released_by) return notice("idle", h("b", {}, call.key_released_by), " released the business key.");
  return (
    call.key_undone &&
    notice(
      "wait",
      "The business key stays taken after an undo, until an operator releases it. ",
      canRelease && button("Release key", () => confirmRelease(call)),
    )
  );
}
