"""Converts a call's input to A2A message parts, and a remote agent's events to the call's output."""

import json
from collections.abc import Callable, Iterable, Sequence

from a2a.client.interceptors import AfterArgs, BeforeArgs, ClientCallInterceptor
from a2a.helpers import new_data_part, new_text_part
from a2a.types import AgentCard, Artifact, Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict

from recibo._internal.protobuf_numbers import is_exactly_representable, normalize_protobuf_json
from recibo.adapters.run import AdapterRun
from recibo_contracts.errors import InvalidPayload


def build_message_parts(run: AdapterRun, card: AgentCard) -> list[Part]:
    """Return the parts of the message that carries the input of `run`.

    An agent that accepts JSON receives data. Any other agent is assumed to be a model, and receives text with an
    instruction that describes the output format.
    """
    if "application/json" not in card.default_input_modes:
        format_instruction = run.answers.instruction if run.answers.schema else ""
        return [new_text_part(run.text), *([new_text_part(format_instruction)] if format_instruction else [])]
    value = json.loads(run.capability.input.encode(run.input))
    if isinstance(value, str) or not is_exactly_representable(value):
        return [new_text_part(run.text)]
    return [new_data_part(value)]


class RemoteTaskState:
    """The state of a remote task, accumulated from the events and snapshots received so far."""

    def __init__(self) -> None:
        self.id = ""
        self.status = TaskStatus()
        self._artifacts: dict[str, list[Part]] = {}
        self._final_history_parts: Sequence[Part] = ()
        self._streamed_parts: Sequence[Part] = ()

    def set_id(self, task_id: str) -> None:
        """Set the id of a resumed task, replacing any id that a snapshot reported."""
        self.id = task_id

    def apply_event(self, event: StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "task":
                self.apply_snapshot(event.task)
            case "status_update":
                self.id, self.status = self.id or event.status_update.task_id, event.status_update.status
            case "artifact_update":
                self.id = self.id or event.artifact_update.task_id
                self._add_artifact(event.artifact_update.artifact, event.artifact_update.append)
            case "message" if self.id:
                self._streamed_parts = event.message.parts
            case "message":
                self.status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=event.message)

    def apply_snapshot(self, task: Task) -> None:
        self.id, self.status = self.id or task.id, task.status
        if task.artifacts:
            self._artifacts = {}
        for artifact in task.artifacts:
            self._add_artifact(artifact, True)
        # Some agents, Agno's among them, return their output only in the task's history.
        last_message = task.history[-1] if task.history else Message()
        self._final_history_parts = (
            last_message.parts if last_message.role == Role.ROLE_AGENT and not self.is_in_progress else ()
        )

    def _add_artifact(self, artifact: Artifact, append: bool) -> None:
        if not append:
            self._artifacts[artifact.artifact_id] = []
        self._artifacts.setdefault(artifact.artifact_id, []).extend(artifact.parts)

    @property
    def is_in_progress(self) -> bool:
        states = TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING
        return self.status.state in states

    @property
    def status_text(self) -> str:
        return _join_text_parts(self.status.message.parts) or _join_text_parts(self._final_history_parts)

    @property
    def has_output(self) -> bool:
        return bool(self._artifacts or self.status.message.parts or self._final_history_parts)

    def extract_output(self) -> tuple[str, bool]:
        """Return `(text, is_data)`: the last data part as JSON if there is one, or else the text.

        Raises:
            InvalidPayload: The task has no output, or a data part has a number that may have been rounded.
        """
        for part_lists in (list(self._artifacts.values()), [self.status.message.parts], [self._final_history_parts]):
            if data_values := [part.data for parts in part_lists for part in parts if part.HasField("data")]:
                if not is_exactly_representable(value := MessageToDict(data_values[-1])):
                    raise InvalidPayload("a data part has a number that may have been rounded; send the JSON as text")
                return json.dumps(normalize_protobuf_json(value)), True
            if text := "\n\n".join(filter(None, map(_join_text_parts, part_lists))):
                # An Agno agent with an `output_schema` streams JSON, but its final message is the object's Python
                # string representation.
                streamed_text = _join_text_parts(self._streamed_parts)
                return streamed_text if streamed_text.startswith('{"') and streamed_text not in text else text, False
        raise InvalidPayload("the task has no text part or data part")


class StreamMessageInterceptor(ClientCallInterceptor):
    """Consumes the `message` events of a task's stream.

    The A2A SDK's client ends a stream at the first message, but Agno sends one message for each token.
    """

    def __init__(self, get_task_state: Callable[[], RemoteTaskState]) -> None:
        self._get_task_state = get_task_state

    async def before(self, args: BeforeArgs) -> None:
        pass

    async def after(self, args: AfterArgs) -> None:
        if isinstance(args.result, StreamResponse) and args.result.HasField("message") and self._get_task_state().id:
            self._get_task_state().apply_event(args.result)
            args.result = StreamResponse()


def _join_text_parts(parts: Iterable[Part]) -> str:
    return "".join(part.text for part in parts)
