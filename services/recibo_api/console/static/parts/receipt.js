// All that the ledger knows of one call.
import { h } from "../lib/dom.js";
import { between, count, dollars, duration, moment, person, shortId, words } from "../lib/format.js";
import { approximate } from "../lib/json.js";
import { renderKeyStatus } from "./business-keys.js";
import { renderHandlerTraceback, renderModelExchanges } from "./diagnostics.js";
import { renderEvidence } from "./evidence.js";
import { valueView } from "./value.js";
import { badge, block, callLink, code, executionLink, facts, muted, notice, table, when } from "./widgets.js";

export const failure = ({ category, message }) =>
  notice(`${category === "cancelled" ? "idle" : "bad"} prose`, h("b", {}, words(category)), "\n", message);

/** What didn't happen, for a call that took another's result. */
export const spared = ({ kind, history }) =>
  kind === "child" ? "No child was started" : `Nothing ${history.length ? "more " : ""}was sent`;

export const undoneByHand = (call) => Boolean(call.undoes && call.state === "failed" && call.settled_by);

const voteList = (votes) =>
  h(
    "ul",
    { class: "votes" },
    votes.map((vote) =>
      h(
        "li",
        {},
        vote.approved !== null && badge(vote.approved ? "approved" : "rejected"),
        h("b", {}, person(vote)),
        muted(when(vote.at)),
        vote.comment && h("p", { class: "prose" }, vote.comment),
      ),
    ),
  );

export const attemptsTable = (call) =>
  table(
    ["Outcome", "Started", "Took", "Worker", "Message"],
    call.history.map((attempt) => [
      [
        badge(attempt.category === "suspended" ? "suspended" : (attempt.outcome ?? "running")),
        attempt.lookup && muted(" lookup"),
      ],
      when(attempt.started_at),
      attempt.ended_at && between(attempt.started_at, attempt.ended_at),
      h("code", { title: attempt.worker }, shortId(attempt.worker)),
      h("span", { class: "prose" }, attempt.message, attempt.cleared_by && muted(` Cleared by ${attempt.cleared_by}.`)),
    ]),
  );

const requestsTable = (requests) =>
  table(
    ["Model", "Tokens in", "Tokens out", "Cost", "Took", "Note"],
    requests.map((request) => [
      [request.model ?? request.engine, request.model && muted(` ${request.engine}`)],
      request.input_tokens !== null && count(request.input_tokens),
      request.output_tokens !== null && count(request.output_tokens),
      request.usd !== null && dollars(request.usd),
      request.seconds !== null && duration(approximate(request.seconds)),
      [
        request.source !== "provider" && `From the ${request.source}. `,
        request.fallbacks.map((passed) => `Passed over ${passed.engine}: ${passed.reason} `),
        request.retries > 0 && `Retries: ${request.retries} `,
        request.error,
      ],
    ]),
  );

export function receipt(call, canReleaseKey) {
  const isVote = (decision) => call.votes.some((vote) => vote.by === decision.by && vote.at === decision.at);
  const decisions = [...call.votes, ...(call.decision && !isVote(call.decision) ? [call.decision] : [])];
  const edited = call.revision > 0;
  return [
    call.reuses && notice("idle", h("b", {}, spared(call)), ". This reuses the result of call ", callLink(call.reuses)),
    undoneByHand(call) && notice("good", h("b", {}, call.settled_by), " undid it by hand after this failed."),
    call.error && failure(call.error),
    renderKeyStatus(call, canReleaseKey),
    call.alert && notice("bad prose", call.alert),
    h(
      "div",
      { class: "pair" },
      edited && block("Input as requested", valueView(call.requested_input)),
      block(edited ? "Input as edited" : "Input", valueView(call.input)),
      call.state === "completed" && block("Output", valueView(call.output)),
    ),
    renderEvidence(call),
    decisions.length > 0 && block("Decisions", voteList(decisions)),
    call.history.length > 0 && block("Attempts", attemptsTable(call)),
    renderHandlerTraceback(call),
    call.model_requests.length > 0 && block("Model requests", requestsTable(call.model_requests)),
    renderModelExchanges(call),
    facts([
      ["Opened", moment(call.opened_at)],
      ["Delegation", call.parent_call_id && callLink(call.parent_call_id)],
      ["Tool", call.tool_name],
      ["Tool call", call.tool_call_id && code(call.tool_call_id)],
      ["Child", call.child_id && executionLink(call.child_id)],
      ["Settled by", call.settled_by],
      ["Undoes", call.undoes && callLink(call.undoes)],
      ["Call", code(call.id)],
      ["Idempotency key", call.kind === "effect" && call.history.length > 0 && code(call.idempotency_key)],
    ]),
  ];
}
