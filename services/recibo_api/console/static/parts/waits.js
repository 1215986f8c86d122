// Describes why an execution in a list is not making progress.
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { muted, when } from "./widgets.js";

const MAX_WAIT_COUNT = 3;
const REASON_TEXTS = {
  no_workers: "no worker is running",
  busy_workers: "queued for a free worker",
  admission: "behind a backlog or a limit",
  retry: "next attempt",
  timer: "ends",
  key: "another call holds its business key",
  approval: "waits for approval",
  answer: "waits for an answer",
  signal: "waits for this signal",
  child: "waits for this child",
  nested: "waits for its own request",
};

const renderWait = ({ name, reason, until }) =>
  h(
    "div",
    { class: reason === "no_workers" ? "outage" : null },
    h("b", {}, name),
    `: ${REASON_TEXTS[reason] ?? reason} `,
    until && when(until),
  );

export function renderReason({ attention, error, status, waits = [] }) {
  if (attention) return words(attention.reason);
  const omittedCount = waits.length - MAX_WAIT_COUNT;
  if (waits.length)
    return [waits.slice(0, MAX_WAIT_COUNT).map(renderWait), omittedCount > 0 && muted(`and ${omittedCount} more`)];
  if (status !== "failed" || !error) return null;
  return h("div", { class: "summary failure-reason" }, h("b", {}, words(error.category)), `: ${error.message}`);
}
