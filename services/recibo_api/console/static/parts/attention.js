// Why an execution needs a person: the evidence, and the action that settles it.
import { canOperate } from "../lib/access.js";
import { api, nullIfMissing } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { dropDraft, keepDraft } from "../lib/drafts.js";
import { counted, formatRequester, gist } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { live } from "../lib/live.js";
import { fetchDiagnostics, isBlocked, renderBlockedRequest } from "./diagnostics.js";
import { confirm } from "./dialog.js";
import { renderEvidence } from "./evidence.js";
import { field } from "./fields.js";
import { attemptsTable } from "./receipt.js";
import { steering } from "./steering.js";
import { valueView } from "./value.js";
import { badge, block, button, code, empty, executionLink, facts, notice, problemBox, toast, when } from "./widgets.js";

export const REASONS = {
  in_doubt: "Effect in doubt",
  alert: "Alert on an effect",
  diverged: "Diverged on replay",
  contract_changed: "Contract changed",
  no_host: "Graph has changed",
  crashing: "Keeps crashing",
  undo_failed: "Undo failed",
  key_cycle: "Deadlock on business keys",
  forked: "Fork asks for another effect",
  repeated: "Effect requested again",
  withdrawn: "Node stopped waiting for a call",
};
// The API's `next_step` names commands. These name the buttons.
const NEXT_STEPS = {
  in_doubt: "Check the target, then say what you found.",
  alert: "Check the target, then acknowledge the alert.",
  diverged: "Make the node ask for the recorded input again, then retry. Or release it as you retry, or cancel it.",
  contract_changed: "Make the type accept the recorded result, then retry.",
  no_host: "Move it to the current version, or cancel it. Or list the earlier graph as draining in recibo.yaml.",
  crashing: "Find the cause in the orchestrators' logs, then retry.",
  undo_failed: "Send the undo again, or undo the effect at the target yourself and say so.",
  key_cycle: "Cancel one execution of the cycle. To apply its undone effects again, release their keys.",
  forked: "To run this request as well, and every other new request of the same effect, retry and release it. To end here, cancel it.",
  repeated: "If the request is a retry, reuse the result. If it is a second effect, apply it again.",
  withdrawn: "Retry, and the node waits for the call again. Or release it to continue without the result, or cancel it.",
};
export const OF_A_CALL = ["in_doubt", "alert", "undo_failed"];

export const endOf = ({ status }) => `The execution ${status === "cancelled" ? "was" : "has"} ${status}.`;

/** With the count of attempts that was shown, so that a verdict on older evidence is refused. */
async function resolve(call, verdict, changed) {
  await api.post(`calls/${call.id}/resolve`, { ...verdict, attempts: call.attempts });
  toast("Resolved.");
  changed(call);
}

const RESTORE_ADVICE = "Search the target by the input, because the idempotency key may differ.";
const hasUnknownRestoreAttempt = (call) =>
  call.history.some((attempt) => attempt.category === "restored" && !attempt.cleared_by);

const subject = (call) => [
  facts([
    ["Call", `${call.name}, attempt ${call.attempts}`],
    ["Effect", call.position],
    ["Idempotency key", code(call.idempotency_key)],
    ["After a restore", hasUnknownRestoreAttempt(call) && RESTORE_ADVICE],
  ]),
  block("Input", valueView(call.input)),
];

async function applied(call, ended, changed) {
  const schemas = await api.get(`capabilities/${encodeURIComponent(call.name)}/schemas`).catch(nullIfMissing);
  const schema = schemas?.output_schema ?? {};
  const output = field(schema, schema, { label: "Output" });
  const then = ended
    ? "Its execution has ended. An undo, a retry, a fork or a call with the same business key goes on with this result."
    : "The flow goes on with this as the effect's result.";
  const form = confirm({
    title: "What did the target record?",
    content: [h("p", {}, `${then} Nothing is sent again.`), subject(call), output.element],
    action: "Record as applied",
    async run() {
      await resolve(call, { outcome: "applied", output: output.read() }, changed).catch((error) => {
        if (error.problem?.code !== "invalid_effect_output") throw error;
        throw new Error(error.problem.summary, { cause: error }); // The form shows the schema already.
      });
      dropDraft(call.id);
    },
  });
  keepDraft(form, call.id);
}

function verdicts({ attention: { reason }, status, ended_at: endedAt }, call, changed) {
  const asking = (label, outcome, text, action, kind) =>
    button(label, () =>
      confirm({
        title: `${label}?`,
        content: [h("p", {}, text), subject(call)],
        action,
        kind,
        run: () => resolve(call, { outcome }, changed),
      }),
    );
  if (reason === "alert")
    return asking("Acknowledge", "applied", "The alert is cleared. The timeline keeps it.", "Clear the alert");
  if (reason === "undo_failed") {
    return [
      asking("Send it again", "not_applied", "The undo gets a new set of attempts.", "Send the undo"),
      asking("I undid it myself", "applied", "The undos of earlier effects go on.", "Record as undone"),
    ];
  }
  const ended = endedAt && !call.undoes; // Undos are what an ended execution still sends.
  const sent = ended
    ? `Its execution has ended, and won't send it again${status === "failed" ? " unless it is retried" : ""}. ` +
      "A fork, or a call with the same business key, may."
    : "It is sent again if it has attempts left.";
  const warning = `${sent} If the target did apply it, that would be a second time.`;
  return [
    button("It was applied", () => applied(call, ended, changed).catch((error) => toast(error.message))),
    asking("It was not applied", "not_applied", warning, "Record as not applied", "danger"),
  ];
}

const evidence = (call) => [
  facts([
    ["Call", call.name],
    ["Node", call.node],
    ["Idempotency key", code(call.idempotency_key)],
    ["After a restore", hasUnknownRestoreAttempt(call) && RESTORE_ADVICE],
  ]),
  block("Input", valueView(call.input)),
  call.output !== null && block("Recorded output", valueView(call.output)),
  renderEvidence(call),
  call.history.length > 0 && block("Attempts", attemptsTable(call)),
];

function details({ execution, calls, diagnostics }, changed) {
  const { reason, message } = execution.attention;
  const ofCall = OF_A_CALL.includes(reason);
  const actions = () => (ofCall ? verdicts(execution, calls[0], changed) : steering(execution, changed));
  return [
    h(
      "header",
      { class: "title" },
      h("h2", {}, REASONS[reason] ?? reason, calls[0]?.position && `: ${calls[0].position}`),
      badge("needs_attention"),
    ),
    ofCall && h("p", {}, h("b", {}, calls[0].name), " ", gist(calls[0].input)),
    notice("bad prose", message),
    execution.ended_at && notice("idle", endOf(execution)),
    diagnostics && renderBlockedRequest(diagnostics),
    block("Next step", h("p", {}, NEXT_STEPS[reason])),
    canOperate(execution)
      ? h("div", { class: "actions" }, actions())
      : notice("idle", `Settling this needs the role operator for the flow ${execution.flow}.`),
    facts([
      ["Flow", execution.flow],
      ["Started by", formatRequester(execution)],
      ["Started", when(execution.created_at)],
      ["Execution", executionLink(execution.execution_id)],
    ]),
    reason === "forked" && notice("idle", "These calls were recorded before the fork. They are not its new request."),
    calls.map(evidence),
  ];
}

export function attentionView(id, signal, settled) {
  const problem = problemBox();
  const body = h("div", { class: "stack" });

  async function load() {
    const [execution, { items }] = await Promise.all([
      api.get(`executions/${id}`),
      api.get("inbox/attention", { execution_id: id }),
    ]);
    const calls = await Promise.all(
      (execution.attention?.calls ?? []).slice(0, 5).map((call) => api.get(`calls/${call}`)),
    );
    const unresolvedIds = items[0]?.call_ids ?? [];
    // Like the inbox's row and the CLI, this counts only the calls that are still unresolved.
    if (unresolvedIds.length > 1 && unresolvedIds.includes(calls[0]?.id))
      calls[0].position = `1 of ${unresolvedIds.length}`;
    const diagnostics = isBlocked(execution) ? await fetchDiagnostics(execution) : null;
    return { execution, calls, unresolvedCount: unresolvedIds.length, diagnostics };
  }

  // A verdict is on the evidence that was read. Other evidence is shown only when it is asked for.
  let read = null;
  const subjectOf = ({ calls, diagnostics }) =>
    calls.map((call) => `${call.id} ${call.attempts}`).join() + stringify(diagnostics?.blocked_request ?? null);

  let resolvedCall = null;
  let needsAttention = true;

  /** After a verdict on `call`, the next call is shown only on request, never under the same buttons. */
  async function changed(call) {
    resolvedCall = call?.idempotency_key ? call : null;
    if (!resolvedCall) read = null;
    await refresh();
    if (!needsAttention) settled("The previous item is settled.");
  }

  const calm = () => empty("This needs no attention now", ["See the execution ", executionLink(id)]);
  const outdated = () =>
    notice("wait", "This has changed since you opened it. ", button("Show the new evidence", () => changed()));
  const renderRemainder = (unresolvedCount) => [
    notice("good", "You resolved ", h("b", {}, resolvedCall.name), " ", gist(resolvedCall.input)),
    h("p", {}, `This execution has ${counted(unresolvedCount, "more effect")} to resolve.`),
    h("div", { class: "actions" }, button("Show the next effect", () => changed(), "primary")),
  ];

  function show(data) {
    needsAttention = Boolean(data.execution.attention);
    if (!data.execution.attention) return redraw(body, data, calm);
    read ??= subjectOf(data);
    if (read === subjectOf(data)) redraw(body, data, () => details(data, changed));
    else if (resolvedCall && data.unresolvedCount > 0 && data.calls[0]?.id !== resolvedCall.id)
      redraw(body, data.unresolvedCount, renderRemainder);
    else redraw(body, "outdated", outdated);
  }

  const refresh = live({ signal, problem, load, show });
  return h("div", { class: "stack" }, problem.element, body);
}
