// Shows the state of the audit log.
import { api } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { approximate } from "../lib/json.js";
import { live } from "../lib/live.js";
import { valueView } from "../parts/value.js";
import { card, code, facts, heading, notice, problemBox, when } from "../parts/widgets.js";

const MAX_EXPECTED_DELAY_SECONDS = 60;

function renderStatus(log) {
  const delaySeconds = approximate(log.oldest_queued_seconds);
  if (!log.enabled)
    return notice("wait", "No ledger has signed the audit log. To enable it, set ", code("RECIBO_AUDIT_KEYS"), ".");
  if (!log.public_key)
    return notice("bad", "The latest tree head has no valid signature by a key that the API trusts.");
  if (delaySeconds > MAX_EXPECTED_DELAY_SECONDS)
    return notice("bad", `An entry has been unsigned for ${duration(delaySeconds)}. Check that a ledger is running.`);
  return notice("good", "The latest tree head has a valid signature.");
}

function renderState(log) {
  const summary = facts([
    ["Signed entries", count(log.size)],
    ["Last signed", log.signed_at && when(log.signed_at)],
    ["Not signed yet", count(log.queued_count)],
    ["Public key", log.public_key && code(log.public_key)],
  ]);
  const advice = h(
    "p",
    { class: "muted" },
    "This page doesn't check the entries. ",
    code("recibo audit verify"),
    " does, and ",
    code("recibo audit export"),
    " writes evidence that verifies offline.",
  );
  return [renderStatus(log), h("div", { class: "card" }, summary), log.enabled && advice];
}

export function createAuditPage({ signal }) {
  const problem = problemBox();
  const [state, treeHead] = [h("div", { class: "stack" }), h("div")];

  function show(log) {
    redraw(state, log, renderState);
    redraw(treeHead, log.tree_head, (head) => head && card("Tree head", valueView(head)));
  }

  live({ signal, problem, load: () => api.get("audit"), show, seconds: () => 3 });
  return { element: h("div", { class: "stack" }, heading("Audit log"), problem.element, state, treeHead) };
}
