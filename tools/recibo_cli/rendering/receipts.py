"""Renders an execution's summary and the receipts of its calls."""

from rich.text import Text

from recibo_cli.rendering.model_requests import format_usage_totals, render_model_requests
from recibo_cli.rendering.text import (
    TerminalConsole,
    format_count,
    format_elapsed,
    format_json,
    format_preview,
    format_principal,
    format_timestamp,
    render_status,
    render_text,
)
from recibo_cli.rendering.timeline import format_outcome, format_tool_call
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.http import AttemptRecord, CallRecord, DecisionRecord, Execution

MAX_DISPLAYED_ATTEMPTS = 5
WAIT_REASON_LABELS = {
    "key": "another call that holds its business key",
    "approval": "an approval",
    "answer": "an answer",
    "signal": "a signal",
    "child": "its child execution",
    "nested": "an effect or a question that its specialist requested",
    "worker": "a worker",
    "time": "a timer, or the backoff before its next attempt",
}


def format_undo_status(execution: Execution) -> str | None:
    return "stuck" if execution.undo == "running" and execution.attention else execution.undo


def print_execution_summary(console: TerminalConsole, execution: Execution) -> None:
    title = (render_text(execution.flow, "bold"), render_text(execution.execution_id), render_status(execution.status))
    console.print_unwrapped(Text("  ").join(title))
    console.print_fields(
        {
            "Accepted" if execution.start_at else "Started": f"{format_timestamp(execution.created_at)} by "
            + format_principal(execution.requested_by, None, execution.requester_display_name),
            "Delayed to": format_timestamp(execution.start_at) if execution.start_at else None,
            "Deadline": format_timestamp(execution.deadline) if execution.deadline else None,
            "Took": format_elapsed(execution.created_at, execution.ended_at) if execution.ended_at else None,
            "Version": execution.version,
            "Priority": str(execution.priority) if execution.priority else None,
            "Undo": format_undo_status(execution),
            "Parent": execution.parent_id,
            "Forked from": execution.forked_from,
            "Tenant": execution.tenant,
            "Conversation": execution.conversation_id,
            "Labels": ", ".join(f"{name}={value}" for name, value in execution.labels.items()),
        }
    )
    console.print_unwrapped(
        Text.assemble(("  Trace         ", "dim"), render_text(execution.trace_url or execution.trace_id))
    )


def print_receipt(console: TerminalConsole, call: CallRecord, *, full: bool = False) -> None:
    """Print the receipt of `call`. Unless `full` is true, truncate long values and omit old attempts."""

    def render_value(value: object) -> Text:
        return Text(format_json(value)) if full else render_text(format_preview(value))

    decisions = [*call.votes, *([call.decision] if call.decision and call.decision not in call.votes else [])]
    has_worker = KIND_TRAITS[call.kind].runs_on_worker and not call.reuses
    key_was_sent = call.kind == "effect" and call.history
    title = [
        render_text(call.name, "bold"),
        render_text("undo" if call.undoes else call.kind, "dim"),
        render_status(call.state),
    ]
    if call.undoes and call.state == "failed" and call.settled_by:
        title.append(render_text("then undone by hand", "green"))
    if call.reuses:
        skipped_work = (
            "no child was started" if call.kind == "child" else f"nothing {'more ' * bool(call.history)}was sent"
        )
        title.append(render_text(f"reused: {skipped_work}", "cyan"))
    console.print_indented(
        Text("  ").join([*title, render_text(_format_attempt_counts(call))] if has_worker else title)
    )
    console.print_fields(
        {
            "Call": call.id,
            "Node": call.node,
            "Delegation": call.parent_call_id,
            "Tool call": call.tool_name and format_tool_call(call.tool_name, call.tool_call_id),
            "Waits for": call.waits_for and WAIT_REASON_LABELS[call.waits_for],
            "Held by": call.key_holder,
            "Key released by": call.key_released_by,
            "Result of": call.reuses,
            "Undoes": call.undoes,
            "Child": call.child_id,
            "Asked for": render_value(call.requested_input) if call.revision else None,
            "Input": None if call.input is None else render_value(call.input),
            "Evidence": None if call.evidence is None else render_value(call.evidence),
            "Revision": f"{call.revision}, as edited by an approver" if call.revision else None,
            "Decision" if call.decision else "Votes": Text("\n").join(
                render_text(_format_decision(decision)) for decision in decisions
            ),
            "Key": call.idempotency_key if key_was_sent and call.idempotency_key != call.id else None,
            "Attempts": _render_attempts(call.history, len(call.history) if full else MAX_DISPLAYED_ATTEMPTS),
            "Models": render_model_requests(call.model_requests, full),
            "Output": render_value(call.output) if call.state == "completed" else None,
            "Error": render_text(f"{call.error.category}: {call.error.message}", "red") if call.error else None,
            "Settled by": call.settled_by,
            "Alert": call.alert and render_text(call.alert, "bold red"),
        },
        indent=4,
    )


def print_receipts(console: TerminalConsole, calls: list[CallRecord]) -> None:
    for index, call in enumerate(calls):
        if index:
            console.print()
        else:
            console.print_heading("Receipts")
        print_receipt(console, call)
    if requests := [request for call in calls for request in call.model_requests]:
        console.print_heading("Models")
        console.print_indented(render_text(format_usage_totals(requests)))


def _format_decision(decision: DecisionRecord) -> str:
    verb = {True: "approved", False: "rejected", None: "answered"}[decision.approved]
    principal = format_principal(decision.by, decision.via, decision.display_name)
    line = f"{verb} by {principal} at {format_timestamp(decision.at)}"
    return f"{line}: {decision.comment}" if decision.comment else line


def _format_attempt_counts(call: CallRecord) -> str:
    """Count the entries of `call.history`. `call.attempts` excludes the suspended and the deferred ones."""
    categories = [attempt.category for attempt in call.history if attempt.outcome == "deferred"]
    suspension_count = categories.count("suspended")
    counts = {"attempt": call.attempts, "suspension": suspension_count, "deferral": len(categories) - suspension_count}
    return ", ".join(format_count(count, noun) for noun, count in counts.items() if count) or "0 attempts"


def _render_attempts(history: tuple[AttemptRecord, ...], limit: int) -> Text:
    lines = [render_text(_format_attempt(attempt)) for attempt in history[-limit:]]
    if len(history) > limit:
        lines.insert(0, render_text(f"… {len(history) - limit} earlier", "dim"))
    return Text("\n").join(lines)


def _format_attempt(attempt: AttemptRecord) -> str:
    if attempt.category == "suspended":
        return f"suspended ({format_elapsed(attempt.started_at, attempt.ended_at)} on {attempt.worker})"
    outcome = ("lookup " if attempt.lookup else "") + format_outcome(attempt.outcome or "running")
    line = f"{outcome} ({format_elapsed(attempt.started_at, attempt.ended_at)} on {attempt.worker})"
    if attempt.message and attempt.outcome != "succeeded":
        line += f": {attempt.message}"
    return f"{line} (not applied, according to {attempt.cleared_by})" if attempt.cleared_by else line
