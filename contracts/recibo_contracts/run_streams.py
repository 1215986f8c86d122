"""The NATS messages that carry the stream of an Agent Server run from its orchestrator to the API."""

from typing import NamedTuple, Self

from recibo_contracts.ids import ExecutionId, Token
from recibo_contracts.messages import BusMessage, Subjects

COMMAND_EVENT_NAME = "command"
"""The event with a `Command` for the parent of a `RemoteGraph`. It is sent in every stream mode."""
REPLAY_TOPIC = "host.replay"
"""Every orchestrator subscribes to this topic, besides `host.` and its own id."""


class StreamPosition(NamedTuple):
    attempt: int
    """Increases whenever an orchestrator acquires the execution. It is the number of that acquisition's event."""
    number: int
    """The sequence number within the attempt, from 0."""


class RunStreamMessage(BusMessage):
    """The header of one message. On the wire, a zero byte and the event's JSON data follow it."""

    attempt: int
    number: int
    is_first_attempt: bool = False
    """Set on message 0 of an attempt that starts from the execution's input. Message 0 has no event."""
    is_last: bool = False
    name: str | None = None
    """The event's name: a stream mode, or one of `messages/partial`, `messages/complete` and `messages/metadata`."""
    namespace: tuple[str, ...] = ()
    part_index: int = 0
    part_count: int = 1
    """The number of consecutive messages among which the event's data is split. It is 0 if the data was dropped."""

    @property
    def position(self) -> StreamPosition:
        return StreamPosition(self.attempt, self.number)

    def encode(self, data: bytes = b"") -> bytes:
        return b"%b\0%b" % (self.__pydantic_serializer__.to_json(self, exclude_defaults=True), data)

    @classmethod
    def decode(cls, message: bytes) -> tuple[Self, bytes]:
        """Return the header and the data, or raise `ValidationError`."""
        header, _, data = message.partition(b"\0")
        return cls.model_validate_json(header), data


class ReplayRequest(BusMessage):
    """Asks every orchestrator to resend the messages that it retains, from the position `start`."""

    execution: ExecutionId
    start: StreamPosition
    reader: Token
    """Selects the subject of the response, as the `key` of `get_run_stream_subject`."""


def get_run_stream_subject(subjects: Subjects, key: str) -> str:
    """Return the subject of an execution's live messages, or of one reader's replayed messages."""
    return subjects.get_stream_subject(f"{key}-run")
