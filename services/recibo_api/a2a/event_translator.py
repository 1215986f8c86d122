"""Translates an execution's frames to the events of an A2A stream."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator

from a2a.server.events import Event
from a2a.types import Artifact, Part, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent

from recibo_api.a2a.task_builder import OUTPUT_ARTIFACT_ID, build_message, build_output_artifact, build_task_status
from recibo_api.exposure.models import ExecutionSnapshot
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Unavailable
from recibo_contracts.http import Frame

_ROUTINE_EVENT_TYPES = ("call.opened", "call.started", "call.attempt_ended", "call.completed")
"""High-volume events that never change a task's status."""


class A2aEventTranslator:
    """Tokens are appended to a draft artifact, which the execution's output replaces."""

    def __init__(self, target_service: ExposedTargetService, snapshot: ExecutionSnapshot, principal: Principal) -> None:
        self._target_service = target_service
        self._execution = snapshot.execution
        self._principal = principal
        self._task_id, self._context_id = snapshot.execution.execution_id, snapshot.execution.conversation_id
        self._status_digest = _digest_status(build_task_status(snapshot, principal))
        self._record_snapshot(snapshot)
        self._last_token: Frame | None = None

    async def translate_frames(self, frames: AsyncIterator[Frame], until_ended: bool) -> AsyncGenerator[Event]:
        """Yield events until the task ends. Unless `until_ended` is set, an open question also ends the stream."""
        while not self._has_ended and (until_ended or not self._has_questions):
            events = await self._translate_frame(await anext(frames))
            while events:  # An idle stream retains no event.
                yield events.pop(0)

    async def _translate_frame(self, frame: Frame) -> list[Event]:
        if frame.type == "token" and frame.text:
            return [self._build_token_event(frame)]
        if frame.type in ("reset", "gap") and self._last_token:
            self._last_token = None
            return [self._build_artifact_event(_build_draft_artifact(Part(text="")))]
        if frame.type == "progress" and frame.event and not self._is_ended_or_blocked:
            message = build_message(self._execution, f"{self._task_id}/{frame.event.number}", [Part(text=frame.text)])
            return [self._build_status_event(TaskStatus(state=TaskState.TASK_STATE_WORKING, message=message))]
        events: list[Event] = []
        if snapshot := await self._load_snapshot(frame):
            self._record_snapshot(snapshot)
            if snapshot.execution.status == "completed":
                events.append(self._build_artifact_event(build_output_artifact(snapshot.execution), is_last=True))
            status = build_task_status(snapshot, self._principal)
            if (digest := _digest_status(status)) != self._status_digest:
                self._status_digest = digest
                events.append(self._build_status_event(status))
        return events

    def _record_snapshot(self, snapshot: ExecutionSnapshot) -> None:
        self._has_ended, self._has_questions = snapshot.has_ended, bool(snapshot.questions)
        self._is_ended_or_blocked = snapshot.is_ended_or_blocked

    async def _load_snapshot(self, frame: Frame) -> ExecutionSnapshot | None:
        """Return the latest snapshot if `frame` can indicate a status change, and otherwise None."""
        if frame.type == "end" and frame.execution:
            return ExecutionSnapshot(frame.execution)
        if frame.type == "ping" or (
            frame.type == "event" and frame.event and frame.event.type not in _ROUTINE_EVENT_TYPES
        ):
            try:
                latest = await self._target_service.load_snapshot(self._task_id)
            except Unavailable:
                self._target_service.schedule_ping(self._task_id)
                return None
            # Only the `end` frame ends the task, because that frame follows the last tokens.
            if not latest.has_ended:
                return latest
        return None

    def _build_token_event(self, frame: Frame) -> TaskArtifactUpdateEvent:
        previous, self._last_token = self._last_token, frame
        separator = "\n\n" if previous and previous.message_id != frame.message_id else ""
        part = Part(text=separator + frame.text, metadata={"message_id": frame.message_id, "node": frame.node})
        return self._build_artifact_event(_build_draft_artifact(part), append=previous is not None)

    def _build_artifact_event(
        self, artifact: Artifact, append: bool = False, is_last: bool = False
    ) -> TaskArtifactUpdateEvent:
        return TaskArtifactUpdateEvent(
            task_id=self._task_id, context_id=self._context_id, artifact=artifact, append=append, last_chunk=is_last
        )

    def _build_status_event(self, status: TaskStatus) -> TaskStatusUpdateEvent:
        return TaskStatusUpdateEvent(task_id=self._task_id, context_id=self._context_id, status=status)


def _digest_status(status: TaskStatus) -> bytes:
    return hashlib.sha256(status.SerializeToString(deterministic=True)).digest()


def _build_draft_artifact(part: Part) -> Artifact:
    return Artifact(artifact_id=OUTPUT_ARTIFACT_ID, name="draft", parts=[part])
