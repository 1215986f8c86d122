// The forms that answer an approval and a question. Each is for the one revision that it was made from.
import { session } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dropDraft, keepDraft, passDraft } from "../lib/drafts.js";
import { asking, clipped, gist, words } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { field, resolved } from "./fields.js";
import { sendAnswer } from "./outcome.js";
import { askRejectionReason } from "./rejection.js";
import { change } from "./value.js";
import { block, button, guarded, labelled, muted, notice, problemBox, submit, toast } from "./widgets.js";

function editing({ editable, input_schema: schema, payload }) {
  const properties = resolved(schema, schema).properties ?? {};
  const present = (name) => (Object.hasOwn(payload, name) ? payload[name] : undefined);
  const fields = editable.map((name) => {
    const place = { label: properties[name]?.title ?? words(name), path: [name], initial: present(name) };
    return [name, field(properties[name], schema ?? {}, { ...place, required: place.initial !== undefined })];
  });
  return {
    elements: fields.map(([, each]) => each.element),
    read: () =>
      fields
        .map(([name, each]) => [name, each.read()])
        .filter(([name, value]) => stringify(value) !== stringify(present(name))),
    describe: ([name, value]) => change(name, present(name), value),
  };
}

const truncateSummary = (text) => (clipped(text) === text ? text : `${clipped(text)}…`);

function obstacle(question) {
  const name = session.caller.approves_as;
  if (question.excludes_requester && question.requested_by === name)
    return "You started this execution, so others must approve it.";
  return question.votes.some((vote) => vote.by === name) ? "You have approved this. It needs another person." : null;
}

export function approvalForm(shown, answered) {
  const problem = problemBox();
  const guard = guarded(problem);
  const edits = editing(shown);
  const comment = h("textarea", { rows: 2, "data-draft": "comment" });
  const changes = h("div", { "aria-live": "polite" });
  const why = muted();
  let latest = shown;

  async function vote(approved, reason = comment.value) {
    const answer = { approved, comment: reason || null, revision: shown.revision };
    if (approved) answer.edits = Object.fromEntries(edits.read());
    const call = await sendAnswer(latest, answer, approved);
    dropDraft(shown.id);
    const input = approved && Object.keys(answer.edits).length > 0 ? { ...shown.payload, ...answer.edits } : shown.payload;
    const inputSummary = gist(input);
    const subject = inputSummary ? `${shown.name} (${truncateSummary(inputSummary)})` : shown.name;
    const message = call.decision
      ? `You ${approved ? "approved" : "rejected"} ${subject}.`
      : `Your approval of ${subject} is counted. It needs another person.`;
    toast(message);
    answered(Boolean(call.decision), message);
  }

  function review() {
    let changed = [];
    try {
      changed = edits.read();
    } catch {
      changed = null; // Half typed. Approving says what is wrong.
    }
    const edited = changed?.length !== 0;
    const effect = latest.votes.length > 0 && muted("An edit clears the earlier approvals.");
    fill(changes, changed?.length > 0 && notice("wait changes", changed.map(edits.describe), effect));
    fill(approve, edited ? "Approve with edits" : "Approve");
    const excluded = latest.excludes_requester && latest.requested_by === session.caller.approves_as;
    approve.disabled = latest.revision !== shown.revision || excluded || (!edited && obstacle(latest) !== null);
    fill(why, latest.revision === shown.revision ? approve.disabled && obstacle(latest) : "Read the new input first.");
  }

  // No submit button, so Enter in a field approves nothing.
  const approve = button(
    "Approve",
    guard(() => vote(true)),
    "primary",
  );
  const element = h(
    "form",
    { class: "stack", onsubmit: (event) => event.preventDefault(), oninput: review },
    edits.elements.length > 0 && block("You may change", h("div", { class: "fields" }, edits.elements)),
    changes,
    labelled("Comment", comment),
    problem.element,
    h(
      "div",
      { class: "actions" },
      approve,
      button("Reject", () => askRejectionReason(shown, comment.value, (reason) => vote(false, reason)), "danger"),
      why,
    ),
  );
  keepDraft(element, shown.id);
  return {
    element,
    update(question) {
      if (
        question !== shown &&
        stringify([question.votes, question.revision]) === stringify([latest.votes, latest.revision])
      )
        return;
      latest = question;
      review();
    },
  };
}

export function answerForm(question, answered) {
  const problem = problemBox();
  const answer = field(question.answer_schema, question.answer_schema, { label: "Answer" });
  // Only the flow can run its type's validators. If one refuses, it asks again under a new id.
  const { asked, refusal } = asking(question);
  const sent = `${question.execution_id} ${gist(asked)}`;
  const onsubmit = guarded(problem)(async () => {
    await sendAnswer(question, answer.read());
    dropDraft(sent);
    passDraft(question.id, sent);
    toast("Answer sent.");
    answered(true, "Answer sent.");
  });
  const element = h(
    "form",
    { class: "stack", onsubmit },
    answer.element,
    problem.element,
    h("div", { class: "actions" }, submit("Send answer")),
  );
  if (refusal) passDraft(sent, question.id);
  keepDraft(element, question.id);
  return { element, update() {} };
}
