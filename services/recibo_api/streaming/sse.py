"""Encodes an execution's events and frames as server-sent events.

Each function reads its first item before it returns a response, so that a rejected request gets an error status
instead of an empty stream. FastAPI's generator endpoints can't do that, because they send the status first.
"""

import contextlib
from collections.abc import AsyncGenerator

from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from recibo_api.streaming.event_stream_response import EventStreamResponse
from recibo_contracts.errors import NotFound, Unavailable
from recibo_contracts.events import Event
from recibo_contracts.http import Frame


async def open_event_stream(batches: AsyncGenerator[list[Event]]) -> EventStreamResponse:
    return EventStreamResponse(_encode_batches(await anext(batches), batches))


async def open_frame_stream(frames: AsyncGenerator[Frame]) -> EventStreamResponse:
    return EventStreamResponse(_encode_frames(await anext(frames), frames))


async def _encode_batches(events: list[Event] | None, batches: AsyncGenerator[list[Event]]) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(batches):
        while events is not None:
            yield b"".join(map(_encode_event, events)) or KEEPALIVE_COMMENT
            events = await anext(batches, None)


async def _encode_frames(first_frame: Frame, frames: AsyncGenerator[Frame]) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(frames):
        yield _encode_frame(first_frame)
        # A client that receives no `end` frame reconnects, and then reaches another replica or gets the error.
        with contextlib.suppress(Unavailable, NotFound):
            async for frame in frames:
                yield _encode_frame(frame)


def _encode_event(event: Event) -> bytes:
    return format_sse_event(id=str(event.number), event=event.type, data_str=event.model_dump_json())


def _encode_frame(frame: Frame) -> bytes:
    if frame.type == "ping":
        return KEEPALIVE_COMMENT
    return format_sse_event(
        id=str(frame.event.number) if frame.event else None,
        event=frame.type,
        data_str=frame.model_dump_json(include=frame.model_fields_set),
    )
