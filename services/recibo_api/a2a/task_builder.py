"""Builds the A2A task of an execution. All data comes from the ledger, so every replica returns the same task."""

from typing import Any, NamedTuple

from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from pydantic_core import from_json

from recibo_api.a2a import input_mapping
from recibo_api.a2a.part_codec import encode_part
from recibo_api.exposure.models import ExecutionSnapshot, ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.ids import hash_parts
from recibo_contracts.reserved_labels import FIRST_MESSAGE_LABEL
from recibo_platform.database import queries

"""The label that holds the id of the message that started an execution."""
VIA_PREFIX = "A2A message "
"""Precedes the message id in an answer's `via`, so that the id is committed with the answer."""
OUTPUT_ARTIFACT_ID = "output"

TASK_STATES = {
    "queued": TaskState.TASK_STATE_SUBMITTED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}


class QuestionEvent(NamedTuple):
    """The opening of a question, or an answer or a vote on it."""

    number: int
    question_id: str
    author: str | None
    message_id: str | None
    vote: dict[str, Any] | None


class A2aTaskBuilder:
    def __init__(self, target_service: ExposedTargetService, target: ExposedTarget) -> None:
        self._target_service = target_service
        self._target = target
        self._database = target_service.dependencies.database
        self._execution_reader = target_service.dependencies.execution_reader

    async def build_task(self, snapshot: ExecutionSnapshot, principal: Principal, history_limit: int | None) -> Task:
        """Return the task with the last `history_limit` messages of its history, or with all if that is None."""
        execution = snapshot.execution
        task = Task(id=execution.execution_id, context_id=execution.conversation_id)
        task.status.CopyFrom(build_task_status(snapshot, principal))
        if snapshot.is_readable_by(principal):
            task.metadata.update({"trace_id": execution.trace_id})
            task.history.extend(await self._build_history(execution, history_limit) if history_limit != 0 else ())
            task.artifacts.extend([build_output_artifact(execution)] if execution.status == "completed" else ())
        return task

    async def list_question_events(self, execution_id: str) -> list[QuestionEvent]:
        return [
            _parse_question_event(row)
            for row in await queries.execution_tree.list_question_events(self._database, id=execution_id)
        ]

    async def _build_history(self, execution: http.Execution, history_limit: int | None) -> list[Message]:
        events = await self.list_question_events(execution.execution_id)
        history = (
            [await self._build_first_message(execution)] if history_limit is None or history_limit > len(events) else []
        )
        events = events[-history_limit:] if history_limit else events
        calls = {id: await self._execution_reader.get_call(id) for id in {event.question_id for event in events}}
        for event in events:
            call = calls[event.question_id]
            if event.author is None:
                requested_input = call.input if call.requested_input is None else call.requested_input
                message = build_message(execution, call.id, [encode_part(requested_input)])
            else:
                id = event.message_id or f"{call.id}/{event.number}"
                message = build_message(execution, id, [encode_part(event.vote or call.output)], Role.ROLE_USER)
                message.metadata.update({"by": event.author})
            message.metadata.update({"question_id": call.id})
            history.append(message)
        return history

    async def _build_first_message(self, execution: http.Execution) -> Message:
        rows = await queries.orchestrator.get_execution_input(self._database, id=execution.execution_id)
        input = from_json(rows[0].input) if rows else None
        text = input_mapping.extract_input_text(
            (await self._target_service.get_schemas(self._target))[0], input, self._target.text_field
        )
        id = execution.labels.get(FIRST_MESSAGE_LABEL, execution.execution_id)
        message = build_message(execution, id, [encode_part(input if text is None else text)], Role.ROLE_USER)
        message.metadata.update({"by": execution.requested_by})
        return message


def _parse_question_event(row: queries.execution_tree.QuestionEventRow) -> QuestionEvent:
    detail = from_json(row.detail or "{}")
    via = detail.get("via") or ""
    vote = {name: detail[name] for name in ("approved", "comment") if detail.get(name) is not None}
    message_id = via.removeprefix(VIA_PREFIX) if via.startswith(VIA_PREFIX) else None
    return QuestionEvent(row.number, row.call_id, detail.get("by"), message_id, vote or None)


def build_message(execution: http.Execution, id: str, parts: list[Part], role: Role = Role.ROLE_AGENT) -> Message:
    return Message(
        message_id=id, task_id=execution.execution_id, context_id=execution.conversation_id, role=role, parts=parts
    )


def build_output_artifact(execution: http.Execution) -> Artifact:
    reply = input_mapping.extract_assistant_reply(execution.output)
    parts = [Part(text=reply)] if reply else []
    return Artifact(
        artifact_id=OUTPUT_ARTIFACT_ID, name=OUTPUT_ARTIFACT_ID, parts=[*parts, encode_part(execution.output)]
    )


def build_task_status(snapshot: ExecutionSnapshot, principal: Principal) -> TaskStatus:
    execution, questions = snapshot.redact_for_principal(principal)
    state = TASK_STATES.get(execution.status, TaskState.TASK_STATE_WORKING)
    status = TaskStatus(state=TaskState.TASK_STATE_INPUT_REQUIRED if snapshot.questions else state)
    if execution.ended_at:
        status.timestamp.FromDatetime(execution.ended_at)
    if questions:
        text = "\n\n".join(map(_format_question, questions))
        data: dict[str, Any] = {"questions": [question.model_dump(mode="json") for question in questions]}
    elif execution.error:
        text, data = execution.error.message, {"error": execution.error.model_dump(mode="json")}
    elif execution.attention:
        text = f"{execution.attention.message} It waits for an operator."
        data = {"attention": execution.attention.model_dump(mode="json")}
    else:
        return status
    id = f"{execution.execution_id}/{hash_parts(text, repr(data))[:16]}"
    status.message.CopyFrom(build_message(execution, id, [Part(text=text), encode_part(data)]))
    return status


def format_vote_template(question: http.Question) -> str:
    return f'{{"question_id": "{question.id}", "revision": {question.revision}, "approved": true or false}}'


def _format_question(question: http.Question) -> str:
    if question.kind == "approval":
        return (
            f"'{question.name}' needs approval by someone with the role {' or '.join(question.roles)}. "
            f"Its input is in this message's data. Vote with a data part: {format_vote_template(question)}."
        )
    return (
        question.payload if isinstance(question.payload, str) else f"Question {question.id} is in this message's data."
    )
