"""Presents an execution's open questions as AG-UI interrupts, and matches the entries of `resume` with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ag_ui import core as ag_ui

from recibo_api.agent_server.interrupts import compute_interrupt_id, describe_approval
from recibo_contracts import http
from recibo_contracts.errors import Conflict
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME


class Resumption(NamedTuple):
    answers: dict[str, Any]
    """The value of `command.resume`."""
    has_cancellation: bool


def build_interrupt(question: http.Question) -> ag_ui.Interrupt:
    metadata = {"questionId": question.id, "name": question.name, "value": question.payload, "roles": question.roles}
    if question.kind == "approval":
        reason, message = "approval", describe_approval(question)
        metadata["editable"] = question.editable
    else:
        reason = "breakpoint" if question.name == BREAKPOINT_CALL_NAME else "input_required"
        message = question.payload if isinstance(question.payload, str) else f"'{question.name}' needs an answer."
    return ag_ui.Interrupt(
        id=compute_interrupt_id(question),
        reason=reason,
        message=message,
        response_schema=question.answer_schema or None,
        expires_at=question.expires_at.isoformat() if question.expires_at else None,
        metadata=metadata,
    )


def match_resume_entries(entries: Sequence[ag_ui.ResumeEntry], questions: Sequence[http.Question]) -> Resumption:
    """A client must cancel an interrupt that has expired or was answered elsewhere, so such an entry is ignored."""
    open_ids = set(map(compute_interrupt_id, questions))
    answers = {entry.interrupt_id: entry.payload for entry in entries if entry.status == "resolved"}
    if unknown_ids := sorted(answers.keys() - open_ids):
        raise Conflict(
            f"The interrupt {unknown_ids[0]!r} is not waiting. It was answered, has expired, or its input was edited. "
            "Resume it with the status `cancelled` to get the thread's current interrupts."
        )
    return Resumption(answers, any(entry.status == "cancelled" and entry.interrupt_id in open_ids for entry in entries))
