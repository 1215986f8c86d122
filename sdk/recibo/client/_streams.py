"""Reads an execution's frames or events to the end, and reconnects whenever the connection is lost."""

import functools
import typing
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol

import httpx

from recibo._internal.sse import SseEvent, SseParser
from recibo.client._request_builders import build_api_path
from recibo.client._transport import INITIAL_RETRY_DELAY_SECONDS, ApiRequest, ApiTransport, RetrySchedule
lazy from recibo_contracts.events import Event
lazy from recibo_contracts.http import ENDED, Execution, Frame, FrameType


@functools.cache
def _list_frame_types() -> frozenset[bytes]:
    return frozenset(name.encode() for name in typing.get_args(FrameType))


class StreamCursor[T](Protocol):
    """The position in a stream that may span several connections."""

    is_finished: bool

    def build_request(self) -> ApiRequest:
        """Return the request that opens the stream at the current position."""

    def decode_event(self, sse_event: SseEvent) -> T | None:
        """Advance past `sse_event`, and return its item, or None if the reader must skip it."""

    async def handle_close(self, api: ApiTransport) -> None:
        """Handle the normal end of a response. Raise `httpx.RequestError` to treat it as a lost connection."""


async def read_stream[T](api: ApiTransport, cursor: StreamCursor[T]) -> AsyncGenerator[T]:
    """Yield items until `cursor` is finished. Raise `ApiError` if no data arrives within the retry timeout."""
    retries = RetrySchedule(api.retry_timeout_seconds)
    while not cursor.is_finished:
        response, parser = await api.send_request(cursor.build_request(), stream=True), SseParser()
        try:
            async with aclosing(api.iterate_chunks(response)) as chunks:
                async for chunk in chunks:
                    retries = RetrySchedule(api.retry_timeout_seconds)
                    for sse_event in parser.parse_chunk(chunk):
                        if (item := cursor.decode_event(sse_event)) is not None:
                            yield item
                        if cursor.is_finished:
                            return
            await cursor.handle_close(api)
        except httpx.RequestError as error:
            if (delay_seconds := retries.compute_next_delay()) is None:
                raise api.create_unreachable_error(error) from None
            await api.sleep(delay_seconds)


class FrameCursor:
    """A position in a stream of frames, which finishes at the `end` frame.

    `initial_request` is repeated until the `start` frame supplies the execution id. Later connections resume after
    the last event, and the API marks the frames that were missed in between.
    """

    def __init__(self, initial_request: ApiRequest) -> None:
        self.is_finished = False
        self._initial_request = initial_request
        self._execution_id: str | None = None
        self._last_event_number = 0

    def build_request(self) -> ApiRequest:
        if not self._execution_id:
            return self._initial_request
        path = build_api_path("executions", self._execution_id, "stream")
        return ApiRequest("GET", path, headers={"Last-Event-ID": str(self._last_event_number)})

    def decode_event(self, sse_event: SseEvent) -> Frame | None:
        # A newer API may send frame types that this client lacks, and every connection repeats `start`.
        if sse_event.type not in _list_frame_types() or (sse_event.type == b"start" and self._execution_id):
            return None
        frame = Frame.model_validate_json(sse_event.data)
        if frame.execution:
            self._execution_id = frame.execution.execution_id
        if frame.event:
            self._last_event_number = frame.event.number
        self.is_finished = frame.type == "end"
        return frame

    async def handle_close(self, api: ApiTransport) -> None:
        raise httpx.RequestError("The stream closed before its `end` frame")


class EventCursor:
    """A position in an execution's timeline."""

    def __init__(self, execution_id: str, follow: bool, after: int | None) -> None:
        self.is_finished = False
        self._execution_id = execution_id
        self._follow = follow
        self._last_event_number = after

    def build_request(self) -> ApiRequest:
        path = build_api_path("executions", self._execution_id, "events")
        headers = {"Last-Event-ID": None if self._last_event_number is None else str(self._last_event_number)}
        return ApiRequest("GET", path, {"follow": str(self._follow).lower()}, headers)

    def decode_event(self, sse_event: SseEvent) -> Event:
        event = Event.model_validate_json(sse_event.data)
        self._last_event_number = event.number
        return event

    async def handle_close(self, api: ApiTransport) -> None:
        if not self._follow:
            self.is_finished = True
            return
        # An API process that shuts down also closes its streams normally, so a close does not prove that the
        # execution has ended. If it has, one more request reads the events that were recorded since the close.
        request = ApiRequest("GET", build_api_path("executions", self._execution_id))
        self._follow = (await api.fetch_model(Execution, request)).status not in ENDED
        if self._follow:
            await api.sleep(INITIAL_RETRY_DELAY_SECONDS)
