// One open approval or question. What it shows never changes under its reader: a new revision is offered.
import { api, nullIfMissing, session } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { asking, formatRequester } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { answerForm, approvalForm } from "./answering.js";
import { renderEvidence } from "./evidence.js";
import { ballot } from "./history.js";
import { renderOutcome } from "./outcome.js";
import { change, valueView } from "./value.js";
import { badge, block, button, chips, empty, executionLink, facts, muted, notice, problemBox, when } from "./widgets.js";

export const titleOf = (question) => (question.kind === "approval" ? question.name : "Question");

export const isProse = (question) => question.kind === "question" && typeof asking(question).asked === "string";

function terms(question) {
  return [
    facts([
      ["Flow", question.flow],
      ["Asked by", formatRequester(question)],
      ["Tenant", question.tenant],
      ["Opened", when(question.opened_at)],
      ["Expires", question.expires_at ? when(question.expires_at) : "Never"],
      ["For the role", [question.roles.join(" or "), " ", question.escalated && badge("escalated")]],
      ["Approvals", question.kind === "approval" && `${question.votes.length} of ${question.needed}`],
      ["Execution", session.reads && executionLink(question.execution_id)],
      ["Labels", Object.keys(question.labels).length > 0 && chips(question.labels)],
    ]),
    question.history.length > 0 && ballot(question.history),
  ];
}

function edits({ payload, requested_input: requested }) {
  const changed = Object.keys(payload).filter((name) => stringify(payload[name]) !== stringify(requested[name]));
  const lines = changed.map((name) => change(name, requested[name], payload[name]));
  return changed.length > 0 && block("Changed from what the flow asked for", notice("wait", lines));
}

function subject(question) {
  const { kind, revision } = question;
  const { asked, refusal } = asking(question);
  if (kind === "approval" && !revision) return block("Exact input", valueView(asked));
  if (kind === "approval")
    return [edits(question), block(`Exact input, as edited (revision ${revision})`, valueView(asked))];
  return [
    refusal && notice("bad prose", h("b", {}, "Asked again, because the last answer was refused"), "\n", refusal),
    isProse(question) ? h("p", { class: "prose asked" }, asked) : valueView(asked),
  ];
}

export function questionView(id, signal, settled) {
  const problem = problemBox();
  const [standing, news, body] = [
    h("div", { class: "stack" }),
    h("div", { role: "status" }),
    h("div", { class: "stack" }),
  ];
  const element = h("div", { class: "stack" }, problem.element, body);
  let shown = null;
  let form = null;
  let closed = false;

  function answered(decided, message) {
    settled(message, !decided);
    if (decided) return;
    shown = null;
    refresh();
  }

  function present(question) {
    [shown, closed] = [question, false];
    form = session.hasAny(question.roles)
      ? (question.kind === "approval" ? approvalForm : answerForm)(question, answered)
      : null;
    const refusal = notice("idle", `Answering needs the role ${question.roles.join(" or ")}.`);
    const title = h(
      "header",
      { class: "title" },
      h("h2", {}, titleOf(question)),
      question.kind === "approval" && badge("approval", "Needs approval"),
      question.history.some(({ detail }) => detail.approved === false) && badge("rejected", "Rejected before"),
    );
    replace(title, standing, news, subject(question), renderEvidence(question), form?.element ?? refusal);
  }

  function replace(...parts) {
    const hadFocus = body.contains(document.activeElement);
    fill(body, parts);
    if (hadFocus) element.closest("[tabindex]").focus({ preventScroll: true });
  }

  function close({ outcome, call }) {
    if (!outcome) {
      closed = true;
      return replace(empty("There is no such item", "It was erased, or is not for your roles."));
    }
    redraw(news, outcome, renderOutcome);
    if (closed === outcome.id) return;
    closed = outcome.id;
    const title = h("header", { class: "title" }, h("h2", {}, titleOf(outcome)), badge("closed"));
    const context = facts([
      ["Flow", outcome.flow],
      ["Asked by", formatRequester(outcome)],
      ["Execution", session.reads && executionLink(outcome.execution_id)],
      ["Labels", Object.keys(outcome.labels).length > 0 && chips(outcome.labels)],
    ]);
    const answer = outcome.status === "answered" && block("Answer", valueView(call.output));
    replace(title, news, context, subject({ ...call, kind: outcome.kind, payload: call.input }), renderEvidence(call), answer);
  }

  async function load() {
    const question = await api.get(`questions/${id}`).catch(nullIfMissing);
    if (question) return { question };
    const outcome = await api.get(`questions/${id}/outcome`).catch(nullIfMissing);
    return { outcome, call: outcome && closed !== outcome.id && (await api.get(`calls/${id}`)) };
  }

  function show({ question, ...closedItem }) {
    if (!question) return close(closedItem);
    if (!shown || closed || (!form && session.hasAny(question.roles))) present(question);
    const edited = question.revision !== shown.revision;
    redraw(news, edited && question.revision, () => {
      const read = () => (present(question), show({ question }));
      return (
        edited &&
        notice("wait", "Someone has edited the input since you opened it. ", button("Show the new input", read))
      );
    });
    redraw(standing, { ...question, payload: null, requested_input: null, evidence: null }, terms);
    form?.update(question);
  }

  const refresh = live({ signal, problem, load, show });
  return element;
}
