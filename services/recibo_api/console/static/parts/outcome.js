// What became of an approval or a question: who decided it, and whether its effect was applied.
import { api, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, person } from "../lib/format.js";
import { notice, toneOf } from "./widgets.js";

/** For each state of an approved call: a badge's state and text, and a sentence. */
const EFFECT_STATES = {
  pending: ["waiting", "Not applied yet", "The effect is not applied yet."],
  running: ["running", "Being applied", "The effect is being applied."],
  in_doubt: ["in_doubt", "In doubt", "It is unknown whether the effect was applied. An operator must resolve it."],
  completed: ["completed", "Applied", "The effect was applied."],
  failed: ["failed", "Effect failed", "The effect then failed, and was not applied."],
  cancelled: ["cancelled", "Effect cancelled", "The effect was then cancelled, and was not applied."],
};
const UNDONE_STATE = ["cancelled", "Undone", "The effect was applied, and later undone."];
const OTHER_STATUSES = {
  open: ["waiting", "Still open", "This is not ready for a decision."],
  rejected: ["rejected", "Rejected", "The effect was not applied."],
  answered: ["completed", "Answered", ""],
  expired: ["cancelled", "Expired", "This expired before it was decided."],
  cancelled: ["cancelled", "Cancelled", "This was cancelled before it was decided."],
};

const getState = (outcome) =>
  outcome.is_undone ? UNDONE_STATE : (OTHER_STATUSES[outcome.status] ?? EFFECT_STATES[outcome.state]);

const isOwnDecision = ({ by }) => by === session.caller.approves_as || by === session.caller.name;

export const getOutcomeBadge = (outcome) => getState(outcome).slice(0, 2);

function describeDeciders({ status, decision, votes }) {
  const decisions = status === "approved" && votes.length > 0 ? votes : [decision];
  const names = decisions
    .toSorted((first, second) => isOwnDecision(second) - isOwnDecision(first))
    .map((each) => (isOwnDecision(each) ? "You" : person(each)));
  return `${new Intl.ListFormat("en").format(names)} ${status} this on ${moment(decision.at)}.`;
}

export function renderOutcome(outcome) {
  const [state, , sentence] = getState(outcome);
  const { decision, error, status } = outcome;
  return notice(
    `${toneOf(state)} prose`,
    decision && [h("b", {}, describeDeciders(outcome)), " "],
    sentence,
    decision?.comment && `\n${status === "rejected" ? "Reason" : "Comment"}: ${decision.comment}`,
    error && (decision ? status === "approved" : status !== "expired") && `\n${error.message}`,
  );
}

/**
 * Sends a vote or an answer, and returns an object with the question's `decision`. If the reply is lost, the outcome
 * shows whether the API recorded it. `approved` is null for an answer.
 */
export async function sendAnswer(question, answer, approved = null) {
  try {
    return await api.post(`questions/${question.id}/answer`, { answer });
  } catch (error) {
    if (error.status !== 0 && !(error.status >= 500)) throw error;
    const outcome = await api.get(`questions/${question.id}/outcome`).catch(() => null);
    const isNew = ({ at }) => !question.votes.some((vote) => vote.at === at);
    const isRecorded = (each) => each && isOwnDecision(each) && each.approved === approved && isNew(each);
    if (outcome && [outcome.decision, ...outcome.votes].some(isRecorded)) return outcome;
    const state = outcome ? "has not been recorded so far" : "may or may not have been recorded";
    throw new Error(`No reply arrived, and your decision ${state}. Sending it again is safe.`, { cause: error });
  }
}
