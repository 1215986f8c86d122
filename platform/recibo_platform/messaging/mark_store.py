"""Stores each database's high-water mark in JetStream, where a restore of PostgreSQL does not revert it."""

import contextlib
from typing import NamedTuple

from nats.js import api
from nats.js.errors import BadRequestError, NotFoundError
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from recibo_platform.messaging.jetstream_errors import translate_jetstream_errors
from recibo_platform.messaging.message_bus import MessageBus


class HighWaterMark(NamedTuple):
    """Identifies a commit that PostgreSQL has acknowledged. Both values are Unix seconds on the server's clock."""

    server_started_at: FiniteFloat
    written_at: FiniteFloat


class StoredMark(NamedTuple):
    mark: HighWaterMark | None
    """None if there is no message, or if the message is not a mark."""
    sequence: int
    """The message's sequence number in the stream, or 0 if there is no message."""


_MARK_ADAPTER = TypeAdapter(HighWaterMark)
_STREAM_NOT_FOUND_ERROR_CODE = 10059


def build_mark_stream_config(bus: MessageBus) -> api.StreamConfig:
    return api.StreamConfig(
        name=bus.subjects.mark_stream_name,
        subjects=[bus.subjects.get_mark_subject("*")],
        max_msgs_per_subject=1,
        max_msgs=1000,
        max_msg_size=1024,
    )


class MarkStore:
    """Each method raises `Unavailable` if JetStream does not respond. The ledger creates the stream."""

    def __init__(self, bus: MessageBus) -> None:
        self._bus = bus
        self._jetstream = bus.client.jetstream(timeout=1)

    async def read_mark(self, database_id: str) -> StoredMark | None:
        """Return the stored mark of `database_id`, or None if the stream does not exist."""
        subjects = self._bus.subjects
        with translate_jetstream_errors(self._bus):
            try:
                # NATS 2.9 crashes on a request for a message of a stream that it is still creating, which is empty.
                if not (await self._jetstream.stream_info(subjects.mark_stream_name)).state.messages:
                    return StoredMark(None, 0)
                message = await self._jetstream.get_last_msg(
                    subjects.mark_stream_name, subjects.get_mark_subject(database_id)
                )
            except NotFoundError as error:
                return None if error.err_code == _STREAM_NOT_FOUND_ERROR_CODE else StoredMark(None, 0)
        try:
            return StoredMark(_MARK_ADAPTER.validate_json(message.data or b""), message.seq or 0)
        except ValidationError:
            return StoredMark(None, message.seq or 0)

    async def replace_mark(self, database_id: str, previous: StoredMark, mark: HighWaterMark) -> None:
        """Store `mark`, unless another process has replaced `previous` since it was read."""
        with translate_jetstream_errors(self._bus), contextlib.suppress(BadRequestError):
            await self._jetstream.publish(
                self._bus.subjects.get_mark_subject(database_id),
                _MARK_ADAPTER.dump_json(mark),
                headers={api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(previous.sequence)},
            )
