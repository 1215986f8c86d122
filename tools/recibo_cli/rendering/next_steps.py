"""Describes what an execution is waiting for, and the command that lets it continue."""

from dataclasses import dataclass
from datetime import UTC, datetime

lazy from rich.text import Text

from recibo_contracts.errors import Failure
from recibo_contracts.ids import get_execution_id
lazy from recibo_cli.rendering.text import (
    TerminalConsole,
    format_json,
    format_preview,
    format_principal,
    format_timestamp,
    render_text,
)
lazy from recibo_contracts.http import Action, CallRecord, CapabilityStatus, Execution, Question
lazy from recibo_contracts.http.debugging import Diagnostics

REPROMPT_ERROR_CATEGORIES = ("rejected", "expired")


@dataclass(frozen=True)
class NextStep:
    title: str
    details: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    payload: str | None = None
    """JSON text. It is never truncated, because the user's decision applies to exactly this value."""
    style: str = "yellow"
    actions: tuple[Action, ...] = ()


def print_next_step(console: TerminalConsole, step: NextStep) -> None:
    console.print()
    console.print(render_text(step.title, f"bold {step.style}"))
    if step.payload:
        console.print_indented(Text(step.payload, overflow="fold"))
    for detail in step.details:
        console.print_indented(render_text(detail))
    for command in step.commands:
        console.print_command(command)
    for action in step.actions:
        if action.description:
            console.print_indented(render_text(action.description + (":" if action.command else "")))
        elif action is not step.actions[0]:
            console.print_indented(render_text("Or:"))
        if action.command:
            console.print_command(action.command)
        if action.consequence:
            console.print_indented(render_text(action.consequence))


def build_question_step(question: Question) -> NextStep:
    roles_text = f"Needs the role {' or '.join(question.roles)}. " if question.roles else ""
    expiry_text = f"Expires {format_timestamp(question.expires_at)}." if question.expires_at else "Doesn't expire."
    if question.kind == "approval":
        return _build_approval_step(question, ("Escalated. " if question.escalated else "") + roles_text + expiry_text)
    schema_details = (
        (f"The answer must match the schema {format_preview(question.answer_schema)}",)
        if question.answer_schema
        else ()
    )
    command = f"recibo answer {question.id} VALUE"
    return NextStep(
        "A question waits for an answer",
        (*schema_details, roles_text + expiry_text),
        (command,),
        format_json(question.payload),
    )


def _build_approval_step(question: Question, conditions: str) -> NextStep:
    title, details = f"'{question.name}' waits for approval of this input", [conditions]
    approve_command = f"recibo approve {question.id}"
    if question.needed > 1:
        voters = ", ".join(format_principal(vote.by, vote.via, vote.display_name) for vote in question.votes)
        details.append(
            f"Approvals: {len(question.votes)} of {question.needed}" + (f", by {voters}." if voters else ".")
        )
    if question.excludes_requester:
        details.append(f"Requested by {question.requested_by}, who may not approve it.")
    if question.editable:
        title += f" (revision {question.revision}{', edited' if question.revision else ''})"
        details.append(f"An approver may change {', '.join(question.editable)}: add --edit FIELD=VALUE.")
        approve_command += f" --revision {question.revision}"
    return NextStep(
        title, tuple(details), (approve_command, f"recibo reject {question.id}"), format_json(question.payload)
    )


def get_delayed_start(execution: Execution) -> datetime | None:
    start_at = execution.start_at
    return start_at if execution.status == "queued" and start_at and start_at > datetime.now(UTC) else None


def build_execution_step(execution: Execution, diagnostics: Diagnostics | None = None) -> NextStep | None:
    if attention := execution.attention:
        title = f"The execution needs attention ({attention.reason})"
        # An attention that release 0.1.0 stored has no `actions`.
        actions = attention.actions or (Action(description=attention.next_step),)
        return NextStep(title, (attention.message,), actions=actions, style="red")
    if (error := execution.error) and execution.undo:
        title = f"The execution {'failed' if execution.status == 'failed' else 'was cancelled'} ({error.category})"
        if execution.undo != "done":
            return NextStep(title, (error.message, "Its effects are being undone."), style="red")
        instruction = "To try again, release any business key that they still hold, then start a new execution."
        return NextStep(title, (error.message, f"Its effects have been undone. {instruction}"), style="red")
    if execution.status == "failed" and error:
        return _build_failure_step(execution, error, diagnostics)
    if error and error.category == "deadline":
        return NextStep("The execution passed its deadline, and was cancelled", (error.message,), style="red")
    if start_at := get_delayed_start(execution):
        return NextStep(f"The execution starts at {format_timestamp(start_at)}")
    if execution.status == "queued":
        return NextStep(
            "The execution is queued",
            ("It starts once its conversation's earlier executions have ended, and an orchestrator has capacity.",),
        )
    return None


def _build_failure_step(execution: Execution, error: Failure, diagnostics: Diagnostics | None) -> NextStep:
    title = f"The execution failed ({error.category})"
    if error.category == "invalid_input" and not error.calls:
        return NextStep(title, (error.message, "Correct the input, and start a new execution."), style="red")
    if diagnostics and diagnostics.retry_id not in (None, execution.execution_id):
        details = (error.message, "Once the cause is fixed, retry it through its parent:")
        return NextStep(title, details, (f"recibo retry {diagnostics.retry_id}",), style="red")
    if execution.parent_id and not (diagnostics and diagnostics.retry_id):
        details = (error.message, "Its parent has received the failure:")
        return NextStep(title, details, (f"recibo show {execution.parent_id}",), style="red")
    if execution.superseded:
        details = (error.message, "A retry could repeat the effects of a later fork, so fork it instead:")
        return NextStep(title, details, (f"recibo fork {execution.execution_id}",), style="red")
    if diagnostics and diagnostics.failed_child_ids and not diagnostics.retry_id:
        details = (error.message, "Its failed child can't be retried, so fork it instead:")
        return NextStep(title, details, (f"recibo fork {execution.execution_id}",), style="red")
    details = (
        error.message,
        "To ask again:" if error.category in REPROMPT_ERROR_CATEGORIES else "Once the cause is fixed:",
    )
    return NextStep(title, details, (f"recibo retry {execution.execution_id}",), style="red")


def build_call_step(call: CallRecord, capabilities: list[CapabilityStatus] | None) -> NextStep | None:
    """Return the next step for `call`, or None if it has none.

    `build_question_step` covers questions, and a call whose workers are merely busy requires no action.
    """
    if call.waits_for == "signal":
        command = f"recibo signal {call.execution_id} {call.name} VALUE"
        return NextStep(f"The execution waits for the signal '{call.name}'", commands=(command,))
    if call.waits_for == "child" and call.child_id:
        return NextStep(f"The execution waits for its child '{call.name}'", commands=(f"recibo show {call.child_id}",))
    if call.waits_for == "nested":
        return None  # The effect or question that it waits for has its own step.
    if call.waits_for == "key":
        if call.key_holder is None or call.key_holder == call.id:
            return None  # The ledger has not looked up the business key yet.
        title = f"'{call.name}' waits for the result of call {call.key_holder}"
        return NextStep(title, commands=(f"recibo show {get_execution_id(call.key_holder)}",))
    if call.key_undone:
        detail = "Once the undo has completed, an operator can release it, so that the effect can be applied again:"
        title = f"The business key of '{call.name}' is held by an undone effect"
        return NextStep(title, (detail,), (f"recibo release-key {call.id}",))
    if call.waits_for == "time" and call.kind == "timer":
        return NextStep(f"The execution sleeps for {call.input:g} s from {format_timestamp(call.opened_at)}")
    if (
        call.waits_for == "worker"
        and capabilities is not None
        and not any(capability.name == call.name and capability.workers for capability in capabilities)
    ):
        detail = "Check that recibo.yaml lists it and that its handler imports. For a dev mesh:"
        return NextStep(f"No worker is serving '{call.name}'", (detail,), ("recibo status",))
    if call.state == "pending" and call.history and (message := call.history[-1].message):
        return NextStep(f"'{call.name}' will be retried", (message,))
    return None
