"""Handles an A2A message, which starts an execution or answers a question. A repeated message has no effect."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from a2a.types import Message
from a2a.utils.errors import UnsupportedOperationError
from google.protobuf.json_format import MessageToDict

from recibo_api.a2a import part_codec
from recibo_api.a2a.input_mapping import map_message_to_value
from recibo_api.a2a.task_builder import VIA_PREFIX, A2aTaskBuilder, format_vote_template
from recibo_api.exposure.models import ExecutionSnapshot, ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService, FollowedExecution, authorize_target_start
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload
from recibo_contracts.reserved_labels import FIRST_MESSAGE_LABEL
from recibo_platform.observability.tracing import TraceContext

_MESSAGE_ID_PATTERN = re.compile(r"[^\x00-\x1f\x7f]{1,255}")
# An A2A client sends its idempotency key as `messageId`, so these errors name that field and not the HTTP header.
_IDEMPOTENCY_ERROR_TEMPLATES = {
    "idempotency_key_reused": "This messageId was used with another body, for execution {execution_id}.",
    "idempotency_key_number_mismatch": "This messageId was used with another body, for execution {execution_id}. "
    "A number has other digits. Use another messageId.",
    "idempotency_key_erased": "This messageId was used for an execution that has since been erased.",
}


class A2aMessageHandler:
    def __init__(
        self, target_service: ExposedTargetService, target: ExposedTarget, task_builder: A2aTaskBuilder
    ) -> None:
        self._target_service = target_service
        self._target = target
        self._task_builder = task_builder

    async def handle_message(
        self, message: Message, principal: Principal, trace: TraceContext | None
    ) -> ExecutionSnapshot:
        via = _format_via(message)
        if message.task_id:
            return await self._answer_and_reload(message, principal)
        with _translate_idempotency_error():
            id = await self._target_service.start_execution(
                self._target, await self._build_start_body(message, principal), RequestMetadata(principal, via, trace)
            )
        return await self._target_service.find_execution(id, principal, self._target)

    @contextlib.asynccontextmanager
    async def handle_and_follow_message(
        self, message: Message, principal: Principal, trace: TraceContext | None
    ) -> AsyncIterator[FollowedExecution]:
        """Handle `message` and follow its execution. The subscription comes first, so that no token is missed."""
        via = _format_via(message)
        if message.task_id:
            async with self._target_service.follow_execution(message.task_id, principal, self._target) as (_, frames):
                yield await self._answer_and_reload(message, principal), frames
            return
        body = await self._build_start_body(message, principal)
        with _translate_idempotency_error():
            async with self._target_service.start_and_follow_execution(
                self._target, body, RequestMetadata(principal, via, trace)
            ) as followed:
                yield followed

    async def _build_start_body(self, message: Message, principal: Principal) -> dict[str, Any]:
        authorize_target_start(self._target, principal)  # This precedes any error that describes the input schema.
        target, (schema, _) = self._target, await self._target_service.get_schemas(self._target)
        return {
            "input": map_message_to_value(
                schema, *part_codec.decode_parts(message.parts), f"The input of '{target.name}'", target.text_field
            ),
            "conversation_id": message.context_id or None,
            "labels": {FIRST_MESSAGE_LABEL: message.message_id},
        }

    async def _answer_and_reload(self, message: Message, principal: Principal) -> ExecutionSnapshot:
        await self._answer_question(message, principal)
        return await self._target_service.find_execution(message.task_id, principal, self._target)

    async def _answer_question(self, message: Message, principal: Principal) -> None:
        # The snapshot is read before the events. If a later question is open in the snapshot, the events therefore
        # include the answer that led to it.
        snapshot = await self._target_service.find_execution(message.task_id, principal, self._target)
        if await self._is_duplicate_message(message, snapshot.execution, principal):
            return
        snapshot = snapshot.redact_for_principal(principal)
        if message.context_id not in ("", snapshot.execution.conversation_id):
            raise InvalidPayload(f"Task {message.task_id} belongs to another contextId.")
        if snapshot.has_ended:
            raise UnsupportedOperationError(
                f"Task {message.task_id} has ended. To continue its conversation, send its contextId and no taskId."
            )
        question, answer = _parse_answer(message, snapshot)
        respondent = principal.model_copy(update={"via": _format_via(message)})
        try:
            await self._target_service.answer_question(question.id, answer, respondent)
        except Conflict:
            if not await self._is_duplicate_message(
                message, snapshot.execution, principal
            ):  # Another replica may have just recorded it.
                raise

    async def _is_duplicate_message(self, message: Message, execution: http.Execution, principal: Principal) -> bool:
        recorded_messages = {
            (event.author, event.message_id)
            for event in await self._task_builder.list_question_events(execution.execution_id)
        }
        recorded_messages.add((execution.requested_by, execution.labels.get(FIRST_MESSAGE_LABEL)))
        return (principal.name, message.message_id) in recorded_messages


def _format_via(message: Message) -> str:
    if not _MESSAGE_ID_PATTERN.fullmatch(message.message_id):
        raise InvalidPayload("A messageId is 1 to 255 characters, with no control character.")
    return VIA_PREFIX + message.message_id


@contextlib.contextmanager
def _translate_idempotency_error() -> Iterator[None]:
    try:
        yield
    except InvalidPayload as error:
        members = error.get_problem_members()
        if template := _IDEMPOTENCY_ERROR_TEMPLATES.get(members.get("code", "")):
            raise InvalidPayload(template.format_map(members)) from None
        raise


def _parse_answer(message: Message, snapshot: ExecutionSnapshot) -> tuple[http.Question, Any]:
    text, data = part_codec.decode_parts(message.parts)
    vote = dict(data[0]) if len(data) == 1 and isinstance(data[0], dict) else {}
    question_id = MessageToDict(message.metadata).get("question_id")
    if "approved" in vote and "question_id" in vote:
        question_id = vote.pop("question_id")
    question = snapshot.get_open_question(question_id)
    if question.kind == "question":
        return question, map_message_to_value(question.answer_schema, text, data, "The answer")
    # Without the question id and the revision, a vote could apply to an input that the voter never saw.
    if question_id is None or "revision" not in vote:
        raise InvalidPayload(
            f"'{question.name}' waits for a vote, which names its question and revision, and is never plain text. "
            f"Send a data part: {format_vote_template(question)}."
        )
    return question, {"comment": text} | vote
