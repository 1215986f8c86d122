// The dialog that asks why an approval is rejected.
import { h } from "../lib/dom.js";
import { gist } from "../lib/format.js";
import { confirm } from "./dialog.js";
import { labelled, muted } from "./widgets.js";

const MAX_REASON_LENGTH = 2000;

/** `reject` gets the reason. The dialog stays open if it throws. */
export function askRejectionReason(question, initialReason, reject) {
  const reasonBox = h("textarea", { rows: 3, maxlength: MAX_REASON_LENGTH, "aria-required": "true" });
  reasonBox.value = initialReason;
  reasonBox.oninput = () => reasonBox.removeAttribute("aria-invalid");
  confirm({
    title: `Reject ${question.name}?`,
    content: [
      muted(gist(question.payload)),
      h("p", {}, "The effect is not applied. The flow gets your reason, and the receipt keeps it."),
      labelled("Reason", reasonBox),
    ],
    action: "Reject the effect",
    kind: "danger",
    run() {
      if (reasonBox.value.trim()) return reject(reasonBox.value.trim());
      reasonBox.ariaInvalid = "true";
      throw new Error("Enter a reason.");
    },
  });
}
