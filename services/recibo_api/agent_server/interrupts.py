"""Presents the open questions and approvals of an execution as LangGraph interrupts, and converts their answers."""

import re
from typing import Any

from recibo_api.dependencies import ApiDependencies
from recibo_contracts import http
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import hash_parts
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME
from recibo_platform.database import queries

_MAX_QUESTIONS = 1000
_INTERRUPT_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


async def list_open_questions(dependencies: ApiDependencies, execution_id: str) -> list[http.Question]:
    """Return the open questions and approvals of an execution and of the descendants that it awaits."""
    descendants = await queries.execution_tree.list_descendants_with_questions(
        dependencies.database, id=execution_id, limit=_MAX_QUESTIONS
    )
    questions: list[http.Question] = []
    for id in (execution_id, *(row.id for row in descendants)):
        questions += (await dependencies.read_models.list_questions(id, None, _MAX_QUESTIONS)).items
    return sorted(questions, key=lambda question: question.opened_at)


async def list_interrupts(dependencies: ApiDependencies, execution_id: str) -> list[dict[str, Any]]:
    return format_interrupts(await list_open_questions(dependencies, execution_id))


def compute_interrupt_id(question: http.Question) -> str:
    """Return an id in LangGraph's format. It changes with an approval's input, so it identifies what was reviewed."""
    return hash_parts(question.id, str(question.revision))[:32]


def is_answer_map(resume: Any) -> bool:
    """Return whether the value of `command.resume` maps interrupt ids to their answers."""
    return isinstance(resume, dict) and bool(resume) and all(map(_INTERRUPT_ID_PATTERN.fullmatch, resume))


def format_interrupts(questions: list[http.Question]) -> list[dict[str, Any]]:
    """LangGraph reports a breakpoint as an empty list of interrupts."""
    return [format_interrupt(question) for question in questions if question.name != BREAKPOINT_CALL_NAME]


def format_interrupt(question: http.Question) -> dict[str, Any]:
    if question.kind == "approval":
        return {"id": compute_interrupt_id(question), "value": _format_approval(question)}
    interrupt = {"id": compute_interrupt_id(question), "value": question.payload}
    return interrupt | {"response_schema": question.answer_schema} if question.answer_schema else interrupt


def describe_approval(question: http.Question) -> str:
    return (
        f"'{question.name}' needs the approval of the role {' or '.join(question.roles)}. "
        f"It has {len(question.votes)} of {question.needed} votes."
    )


def _format_approval(question: http.Question) -> dict[str, Any]:
    """Return the value that `HumanInTheLoopMiddleware` would interrupt with, which chat clients can display."""
    description = describe_approval(question)
    review: dict[str, Any] = {"action_name": question.name, "allowed_decisions": ["approve", "reject"]}
    if question.editable:
        review |= {"allowed_decisions": ["approve", "edit", "reject"], "args_schema": question.input_schema}
    return {
        "action_requests": [{"name": question.name, "args": question.payload, "description": description}],
        "review_configs": [review],
    }


def _select_edits(question: http.Question, arguments: dict[str, Any]) -> dict[str, Any]:
    """Drop the unchanged fields that aren't editable. An `edited_action` has the whole input, not only the changes."""
    current_input = question.payload if isinstance(question.payload, dict) else {}
    return {
        name: value
        for name, value in arguments.items()
        if name in question.editable or name not in current_input or value != current_input[name]
    }


def convert_answer(question: http.Question, resume_value: Any, *, is_addressed: bool) -> Any:
    """Return the ledger's answer for a value of `command.resume`. `is_addressed` means that it had the interrupt's id.

    A vote without the id is for revision 0, so the ledger rejects it if another approver has edited the input.
    """
    if question.kind != "approval":
        return resume_value
    vote = {"revision": question.revision if is_addressed else 0}
    match resume_value:
        case {"decisions": [{"type": "approve"}]}:
            return vote | {"approved": True}
        case {"decisions": [{"type": "reject"} as decision]}:
            return vote | {"approved": False, "comment": decision.get("message")}
        case {"decisions": [{"type": "edit", "edited_action": {"name": question.name, "args": dict(arguments)}}]}:
            return vote | {"approved": True, "edits": _select_edits(question, arguments)}
        case {"approved": _}:
            return vote | resume_value
    raise InvalidPayload(
        f"The answer to the approval of '{question.name}' is "
        '{"decisions": [DECISION]}, with one decision whose `type` is approve, edit or reject.'
    )
