"""Encodes runs and their events as the Agent Server API's JSON and server-sent events."""

import contextlib
import re
from collections.abc import AsyncGenerator, Collection, Iterator
from typing import Any, assert_never, override
from urllib.parse import quote

from fastapi.sse import KEEPALIVE_COMMENT
from pydantic_core import to_json
from starlette.types import Receive, Send

from recibo_api.agent_server.interrupts import format_interrupts
from recibo_api.agent_server.runs.events import GraphEvent, KeepAlive, RunEnded, RunEvent, RunStarted, StreamGap
from recibo_api.agent_server.runs.follower import StreamStart
from recibo_api.agent_server.runs.models import Run
from recibo_api.streaming.event_stream_response import EventStreamResponse
from recibo_contracts.errors import Unavailable
from recibo_contracts.run_streams import COMMAND_EVENT_NAME, StreamPosition

START_EVENT_ID = "start"
_INTERRUPT_KEY = "__interrupt__"
_POSITION_PATTERN = re.compile(r"([0-9]{1,9})-([0-9]{1,12})")
_ERROR_NAME_PATTERN = re.compile(r"([A-Z]\w*): (.*)", re.DOTALL)


class ReconnectableResponse(EventStreamResponse):
    """Drops the connection if the replica stops. A client reconnects then, but takes a complete body for the end."""

    @override
    async def send_stream(self, receive: Receive, send: Send) -> None:
        with contextlib.suppress(Unavailable):
            await super().send_stream(receive, send)


class DelayedJsonResponse(ReconnectableResponse):
    """Sends its headers at once, so that the client knows where to reconnect while it waits for the body."""

    media_type = "application/json"


def format_run(run: Run) -> dict[str, Any]:
    stream, is_cancelled = run.details.stream, run.status == "interrupted" and run.error is not None
    return {
        "run_id": run.run_id,
        "thread_id": run.thread_id,
        "assistant_id": run.details.assistant_id,
        "created_at": run.created_at,
        "updated_at": run.updated_at,
        "status": run.status,
        "metadata": run.details.metadata,
        "kwargs": {"stream_mode": stream.modes if stream else (), "subgraphs": bool(stream and stream.subgraphs)},
        "multitask_strategy": run.details.multitask_strategy,
        "cancel_reason": run.error.message if run.error and is_cancelled else None,
        "execution_id": run.execution_id,
    }


def format_error(run: Run) -> dict[str, str] | None:
    """Return the error of a failed run. `error` is the exception's class if it is known, or else the category."""
    if run.error is None or run.status not in ("error", "timeout"):
        return None
    match = _ERROR_NAME_PATTERN.fullmatch(run.error.message)
    return {"error": match[1] if match else run.error.category, "message": match[2] if match else run.error.message}


def get_thread_path(thread_id: str) -> str:
    return f"/threads/{quote(thread_id, safe='')}"


def get_run_path(run: Run) -> str:
    return f"{get_thread_path(run.thread_id)}/runs/{run.run_id}"


def parse_event_id(event_id: str | None) -> StreamStart:
    if event_id in (None, "", "-", "-1", START_EVENT_ID):
        return "start"
    match = _POSITION_PATTERN.fullmatch(event_id or "")
    return StreamPosition(int(match[1]), int(match[2])) if match else "unknown"


def encode_sse(name: str, data: bytes, event_id: str | None = None) -> bytes:
    """`data` is compact JSON, which has no line break."""
    head = f"event: {name}" if name.isprintable() else f"event: {quote(name, safe='|:/')}"
    return b"%b\ndata: %b\n%b\n" % (head.encode(), data, b"id: %b\n" % event_id.encode() if event_id else b"")


class RunEventEncoder:
    def __init__(self, modes: Collection[str], *, id_prefix: str = "", is_reconnection: bool = False) -> None:
        self._modes = modes
        self._id_prefix = id_prefix
        self._is_reconnection = is_reconnection

    def encode_event(self, event: RunEvent) -> bytes:
        match event:
            case GraphEvent():
                if event.name != COMMAND_EVENT_NAME and _get_mode(event.name) not in self._modes:
                    return b""
                event_id = f"{self._id_prefix}{event.position.attempt}-{event.position.number}"
                return encode_sse("|".join((event.name, *event.namespace)), event.data, event_id)
            case RunStarted():
                return b"" if self._is_reconnection else self._encode_start(event.run)
            case StreamGap():
                mode = {"mode": event.event_name} if event.event_name else {}
                return encode_sse("gap", to_json({"reason": event.reason, **mode}))
            case KeepAlive():
                return KEEPALIVE_COMMENT
            case RunEnded():
                return b"".join(self._encode_outcome(event))
            case _:
                assert_never(event)

    def _encode_start(self, run: Run) -> bytes:
        metadata = {"run_id": run.run_id, "thread_id": run.thread_id, "attempt": 1}
        return encode_sse("metadata", to_json(metadata), self._id_prefix + START_EVENT_ID)

    def _encode_outcome(self, event: RunEnded) -> Iterator[bytes]:
        if event.run.is_waiting and "updates" in self._modes:
            yield encode_sse("updates", to_json({_INTERRUPT_KEY: format_interrupts(event.questions)}))
        if event.values is not None and "values" in self._modes:
            yield encode_sse("values", to_json(_add_interrupts(event, marks_breakpoint=event.run.is_waiting)))
        if error := format_error(event.run):
            yield encode_sse("error", to_json(error))


def _get_mode(event_name: str) -> str:
    return "messages-tuple" if event_name == "messages" else event_name.partition("/")[0]


def _add_interrupts(event: RunEnded, *, marks_breakpoint: bool = False) -> Any:
    """In a stream, `useStream` recognizes a breakpoint by an empty list of interrupts."""
    if not ((interrupts := format_interrupts(event.questions)) or marks_breakpoint):
        return event.values
    return (event.values if isinstance(event.values, dict) else {}) | {_INTERRUPT_KEY: interrupts}


async def encode_stream(
    first_event: RunStarted, events: AsyncGenerator[RunEvent], encoder: RunEventEncoder
) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(events):
        yield encoder.encode_event(first_event) or KEEPALIVE_COMMENT
        async for event in events:
            data = encoder.encode_event(event)
            if isinstance(event, RunEnded):
                data += encode_sse("end", to_json({"run_id": event.run.run_id, "status": event.run.status}))
            if data:
                yield data


async def encode_result(events: AsyncGenerator[RunEvent]) -> AsyncGenerator[bytes]:
    """Yield the body of `/wait` and `/join`. JSON allows the leading line breaks that keep the connection alive."""
    async with contextlib.aclosing(events):
        async for event in events:
            if isinstance(event, RunEnded):
                error = format_error(event.run)
                yield to_json({"__error__": error} if error else _add_interrupts(event))
            else:
                yield b"\n"
