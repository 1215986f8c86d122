// What an operator can do to an execution.
import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { randomText } from "../lib/oidc.js";
import { confirm } from "./dialog.js";
import { createForkChanges } from "./fork-changes.js";
import { button, labelled, notice, options, toast } from "./widgets.js";

const STOPPED = ["diverged", "contract_changed", "crashing", "forked", "withdrawn"];
const AFRESH = "Apply effects afresh";
const GUARDED = ["diverged", "forked", "withdrawn"];

const mayRetryFailure = ({ execution_id: id, status, undo, parent_id: parent, superseded, diagnostics }) =>
  status === "failed" && (diagnostics ? diagnostics.retry_id === id : !undo && !parent && !superseded);

/** Returns the id of the ancestor through which a failed child is retried, or null. */
const findRetryAncestor = ({ execution_id: id, diagnostics }) =>
  diagnostics?.retry_id && diagnostics.retry_id !== id ? diagnostics.retry_id : null;

export const isForkable = (execution) =>
  Boolean(execution.version !== null && execution.ended_at) &&
  !(findRetryAncestor(execution) || execution.diagnostics?.superseded_ancestor_id);

export const isMovable = (execution) =>
  execution.moves_to !== null && (!execution.ended_at || mayRetryFailure(execution));

function checkbox(text) {
  const box = h("input", { type: "checkbox" });
  return [box, h("label", { class: "check" }, box, text)];
}

function cancel({ execution_id: id }, done) {
  confirm({
    title: "Cancel this execution?",
    content: h(
      "p",
      {},
      "Its specialists stop and its questions close. An effect that is under way still settles, and applied effects that have an undo are undone.",
    ),
    action: "Cancel execution",
    kind: "danger",
    run: () => api.post(`executions/${id}/cancel`).then(() => done("Cancelled.")),
  });
}

function retry({ execution_id: id, attention, error }, done, title = "Retry this execution?") {
  const [release, choice] = checkbox("Release it: go on although that may apply a second effect");
  confirm({
    title,
    content: [
      h("p", {}, "It goes on from its last checkpoint. Completed calls don't run again."),
      error && h("p", {}, "The calls that failed it are tried again. A rejected or expired approval is reopened."),
      error?.category === "rejected" &&
        notice("wait prose", h("b", {}, "This reopens an approval that was rejected"), "\n", error.message),
      GUARDED.includes(attention?.reason) && choice,
      attention?.reason === "forked" && h("p", {}, "A release also allows every other new request of the same effect."),
    ],
    action: "Retry execution",
    async run() {
      await api.post(`executions/${id}/retry`, { release: release.checked });
      done(release.checked ? "Released." : "Retried.");
    },
  });
}

function buildRepeatButtons({ execution_id: id }, done) {
  const buildButton = (label, description, body, message, kind) =>
    button(label, () =>
      confirm({
        title: `${label}?`,
        content: h("p", {}, description),
        action: "Retry execution",
        kind,
        run: () => api.post(`executions/${id}/retry`, body).then(() => done(message)),
      }),
    );
  const reuseDescription = "The repeated request gets the result of the earlier call. Nothing is sent.";
  const releaseDescription = "The repeated request is sent, so the effect is applied a second time.";
  return [
    buildButton("Reuse the result", reuseDescription, { reuse: true }, "Reused."),
    buildButton("Apply it again", releaseDescription, { release: true }, "Released.", "danger"),
  ];
}

function move({ execution_id: id, moves_to: version }, done) {
  confirm({
    title: "Move to the current version?",
    content: h("p", {}, `It goes on in the current graph, of version ${version}, if its pending nodes fit that.`),
    action: "Move execution",
    run: () => api.post(`executions/${id}/move`).then(() => done("Moved.")),
  });
}

async function checkpointsOf(id) {
  const all = [];
  let cursor = null;
  do {
    const page = await api.get(`executions/${id}/checkpoints`, { cursor, limit: 1000 });
    all.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return all.filter((checkpoint) => checkpoint.next.length > 0);
}

function forkOutcome(execution, afresh) {
  const start = "A new execution starts from a checkpoint of this one";
  const again = "One that was applied already is applied a second time, unless it has a business key.";
  if (afresh) return notice("wait", `${start}, and sends every effect from there on. ${again}`);
  return [
    h("p", {}, `${start}, and reuses the effects that it applied.`),
    mayRetryFailure(execution) && notice("wait", "Once it is forked, this execution can't be retried."),
    execution.diagnostics?.failed_child_ids.length > 0 &&
      h("p", {}, "Its failed child starts over. If that child applied an effect, the fork stops and asks first."),
  ];
}

export async function fork(execution, checkpointId) {
  const id = execution.execution_id;
  const checkpoints = await checkpointsOf(id);
  if (!checkpoints.length) return toast("It has no checkpoint to fork from yet.");
  const describe = ({ step, next }) =>
    next.includes("__start__") ? "The start" : `Step ${step + 1}: before ${next.join(", ")}`;
  const from = h("select", {}, options(checkpoints.map((checkpoint) => [checkpoint.id, describe(checkpoint)])));
  from.value = (checkpoints.find((checkpoint) => checkpoint.id === checkpointId) ?? checkpoints.at(-1)).id;
  const changes = createForkChanges(execution, () => checkpoints.find((checkpoint) => checkpoint.id === from.value));
  from.onchange = changes.update;
  const [repeat, choice] = checkbox(`${AFRESH}, even those that were applied already`);
  const outcome = h("div", { class: "stack", "aria-live": "polite" }, forkOutcome(execution, false));
  repeat.onchange = () => fill(outcome, forkOutcome(execution, repeat.checked));
  const key = randomText();
  confirm({
    title: "Fork this execution?",
    content: [labelled("From", from), changes.element, choice, outcome],
    action: "Fork execution",
    async run() {
      const body = { checkpoint_id: from.value, repeat_effects: repeat.checked, ...(await changes.readBody()) };
      const made = await api.post(`executions/${id}/fork`, body, { "Idempotency-Key": key }).catch((error) => {
        if (error.problem?.code !== "repeat_effects_required") throw error;
        throw new Error(`${error.problem.summary} To apply its effects again, tick "${AFRESH}".`);
      });
      toast("Forked. This is the new execution.");
      location.hash = `#/executions/${made.execution_id}`;
    },
  });
}

/** The buttons that fit the execution as it is. */
export function steering(execution, changed) {
  const done = (text) => {
    toast(text);
    changed();
  };
  const reason = execution.attention?.reason;
  const failed = mayRetryFailure(execution);
  const hasGraph = execution.version !== null;
  const ancestorId = findRetryAncestor(execution);
  const retryAncestor = () => retry({ ...execution, execution_id: ancestorId }, done, "Retry the parent and this child?");
  return [
    hasGraph && (failed || STOPPED.includes(reason)) && button("Retry", () => retry(execution, done), "primary"),
    ancestorId && button("Retry parent", retryAncestor, "primary"),
    ...(reason === "repeated" ? buildRepeatButtons(execution, done) : []),
    isMovable(execution) && button("Move", () => move(execution, done), reason === "no_host" ? "primary" : ""),
    isForkable(execution) && button("Fork", () => fork(execution).catch((error) => toast(error.message))),
    !execution.ended_at && button("Cancel", () => cancel(execution, done), "danger"),
  ];
}
