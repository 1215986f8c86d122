// Confirms an action on many executions, and applies it one page at a time.
import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { confirm } from "./dialog.js";
import { executionLink, notice } from "./widgets.js";

const MAX_COUNTED_IDS = 1000;
const MAX_LISTED_REJECTIONS = 20;
const ACTIONS = {
  cancel: {
    verb: "Cancel",
    pastTense: "Cancelled",
    kind: "danger",
    description: "This is irreversible. An effect that may already have been applied still settles, and is recorded.",
    noMatchMessage: "Every selected execution has ended.",
  },
  retry: {
    verb: "Retry",
    pastTense: "Retried",
    description: "Each resumes from its last checkpoint. Finished calls don't run again.",
    noMatchMessage: "No selected execution can be retried. Only failed ones can, except those that were rejected.",
  },
};

const incrementId = (id) => (BigInt(`0x${id}`) + 1n).toString(16).padStart(id.length, "0");

/** Returns the matches' count as text, and a request that excludes executions that start after the count. */
async function previewAction(name, where) {
  const ids = [];
  let cursor = null;
  do {
    const page = await api.post(`bulk/${name}`, { where, cursor, dry_run: true });
    ids.push(...page.items.map((item) => item.execution_id));
    cursor = page.next;
  } while (cursor && ids.length < MAX_COUNTED_IDS);
  if (!ids.length) throw new Error(ACTIONS[name].noMatchMessage);
  const countText = counted(ids.length, "execution");
  // A page can be short, so the last one can pass the API's limit for `ids`.
  if (!cursor && ids.length <= MAX_COUNTED_IDS) return { countText, request: { where: { ...where, ids } } };
  return { countText: cursor ? `more than ${countText}` : countText, request: { where, cursor: incrementId(ids[0]) } };
}

function renderReport(pastTense, results, isComplete) {
  const rejections = results.filter((result) => result.refused);
  return notice(
    rejections.length || !isComplete ? "wait" : "good",
    `${pastTense} ${counted(results.length - rejections.length, "execution")}.`,
    !isComplete && " Stopped before the last match.",
    rejections.length > 0 && ` Refused: ${count(rejections.length)}.`,
    rejections
      .slice(0, MAX_LISTED_REJECTIONS)
      .map((result) => h("p", {}, executionLink(result.execution_id), " ", result.refused)),
  );
}

/** Calls `onReport` with a summary after each page. Closing the dialog stops the action after the current page. */
export async function confirmBulkAction(name, where, signal, onReport) {
  const { verb, pastTense, kind, description } = ACTIONS[name];
  const { countText, request } = await previewAction(name, where);
  if (signal.aborted) return;
  const progress = h("p", { role: "status" });
  const results = [];

  // After an error, the next call continues from `request.cursor`.
  async function applyAction() {
    do {
      const page = await api.post(`bulk/${name}`, request);
      results.push(...page.items);
      request.cursor = page.next;
      fill(progress, `${count(results.length)} done…`);
      onReport(renderReport(pastTense, results, !page.next));
    } while (request.cursor && progress.isConnected);
  }

  const content = [h("p", {}, description), progress];
  confirm({ title: `${verb} ${countText}?`, content, action: `${verb} ${countText}`, kind, run: applyAction });
}
