"""Renders the inbox, one question with its evidence, and the outcomes of decisions."""

lazy from rich.text import Text

from recibo_contracts.calls.models import CallState
lazy from recibo_cli.rendering.next_steps import build_question_step, print_next_step
lazy from recibo_cli.rendering.tables import print_table
lazy from recibo_cli.rendering.text import (
    TerminalConsole,
    format_elapsed,
    format_json,
    format_preview,
    format_principal,
    format_timestamp,
    render_text,
)
lazy from recibo_contracts.http.inbox import AttentionItem, CallPreview, InboxItem, PastDecision, QuestionOutcome
lazy from recibo_contracts.http.summaries import QuestionInFull

_EFFECT_STATES: dict[CallState, str] = {
    "pending": "is not applied yet",
    "running": "is being applied",
    "in_doubt": "is in doubt",
    "completed": "was applied",
    "failed": "failed",
    "cancelled": "was cancelled",
}


def _format_payload(call: CallPreview) -> str:
    return "(too large to list)" if call.is_payload_omitted else format_preview(call.payload)


def print_inbox_items(console: TerminalConsole, items: list[InboxItem]) -> None:
    rows = (
        [
            item.id,
            item.flow,
            item.name,
            f"{item.vote_count} of {item.needed}" if item.kind == "approval" else "",
            format_elapsed(item.opened_at),
            format_timestamp(item.expires_at) if item.expires_at else "",
            format_principal(item.requested_by, None, item.requester_display_name),
            _format_payload(item),
        ]
        for item in items
    )
    print_table(console, ("ID", "FLOW", "NAME", "VOTES", "AGE", "EXPIRES", "REQUESTER", "INPUT"), rows)


def print_attention_items(console: TerminalConsole, items: list[AttentionItem]) -> None:
    rows = (
        [
            item.execution.execution_id,
            item.execution.flow,
            item.execution.attention.reason if item.execution.attention else "",
            *(
                (call.id, f"1 of {len(item.call_ids)}", call.name, _format_payload(call))
                if call
                else ("", "", item.effect_name or "", "")
            ),
        ]
        for item in items
        for call in (item.first_call,)
    )
    print_table(console, ("EXECUTION", "FLOW", "REASON", "CALL", "UNRESOLVED", "NAME", "INPUT"), rows)


def print_decisions(console: TerminalConsole, decisions: list[PastDecision]) -> None:
    rows = (
        [
            decision.outcome.id,
            format_timestamp(decision.at),
            {True: "approved", False: "rejected", None: "answered"}[decision.approved],
            decision.outcome.name,
            _format_payload(decision.outcome),
            describe_outcome(decision.outcome),
        ]
        for decision in decisions
    )
    print_table(console, ("ID", "TIME", "YOU", "NAME", "INPUT", "OUTCOME"), rows)


def print_question(question: QuestionInFull) -> None:
    console = TerminalConsole()
    console.print_fields(
        {
            "Flow": question.flow,
            "Labels": ", ".join(f"{name}={value}" for name, value in question.labels.items()),
            "Requester": format_principal(question.requested_by, None, question.requester_display_name),
        }
    )
    if question.evidence is not None:
        console.print(render_text("Evidence from the flow", "bold"))
        console.print_indented(Text(format_json(question.evidence), overflow="fold"))
    print_next_step(console, build_question_step(question))


def print_outcome(outcome: QuestionOutcome) -> None:
    TerminalConsole().print(render_text(f"'{outcome.name}': {_format_payload(outcome)}"))
    TerminalConsole().print(render_text(describe_outcome(outcome)))


def describe_outcome(outcome: QuestionOutcome) -> str:
    description = outcome.status.capitalize()
    if decision := outcome.decision:
        deciders = outcome.votes if decision.approved and outcome.votes else (decision,)
        description += (
            f" by {' and '.join(format_principal(each.by, each.via, each.display_name) for each in deciders)}"
        )
    if outcome.status != "approved":
        return description + (f": {decision.comment}" if decision and decision.comment else ".")
    effect_state = "was applied, and then undone" if outcome.is_undone else _EFFECT_STATES[outcome.state]
    return f"{description}. The effect {effect_state}{f': {outcome.error.message}' if outcome.error else '.'}"
