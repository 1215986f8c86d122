"""Streams the runs of a thread one after another, until the client disconnects."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Collection

from fastapi.sse import KEEPALIVE_COMMENT
from pydantic_core import to_json

from recibo_api.agent_server.runs.events import RunEnded, RunStarted
from recibo_api.agent_server.runs.follower import StreamStart, follow_run
from recibo_api.agent_server.runs.models import Run
from recibo_api.agent_server.runs.reader import RunReader
from recibo_api.agent_server.runs.wire_format import RunEventEncoder, encode_sse, parse_event_id
from recibo_api.agent_server.threads.resolver import resolve_thread
from recibo_api.streaming.event_follower import KEEP_ALIVE_SECONDS
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden, NotFound, Unavailable

_END_EVENT_ID = "end"
_POLL_INTERVAL_SECONDS = 0.5


async def open_thread_stream(
    reader: RunReader, principal: Principal, modes: Collection[str], last_event_id: str | None
) -> AsyncGenerator[bytes]:
    """Return the events after `last_event_id`, which is `RUN_ID/POSITION`.

    With `-`, start at the thread's first run. With no id, start at the runs that have not ended.
    """
    if last_event_id == "-":
        return _stream_runs(reader, principal, modes, None, None, "start")
    run_id, _, position = (last_event_id or "").partition("/")
    if run_id:
        with contextlib.suppress(NotFound):
            run = await reader.get_run(run_id)
            if position == _END_EVENT_ID:
                return _stream_runs(reader, principal, modes, run_id, None, "start")
            return _stream_runs(reader, principal, modes, run_id, run, parse_event_id(position))
    ended_id = None
    for run in await reader.list_runs(limit=100):
        if run.has_ended:
            ended_id = run.run_id
            break
    return _stream_runs(reader, principal, modes, ended_id, None, "unknown" if run_id else "start")


async def _stream_runs(
    reader: RunReader,
    principal: Principal,
    modes: Collection[str],
    previous_id: str | None,
    resumed_run: Run | None,
    start: StreamStart,
) -> AsyncGenerator[bytes]:
    is_unknown_run = start == "unknown" and resumed_run is None
    yield encode_sse("gap", b'{"reason":"unknown_id"}') if is_unknown_run else KEEPALIVE_COMMENT
    keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
    while not reader.dependencies.long_polls.is_closed:
        if run := resumed_run or await reader.find_next_run(previous_id):
            if not await _can_read_thread(reader, principal):
                return
            # Only a read by id lists the run's attempts.
            with contextlib.suppress(NotFound):
                chunks = _stream_run(reader, await reader.get_run(run.run_id), modes, start if resumed_run else None)
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
            previous_id, resumed_run = run.run_id, None
            continue
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if time.monotonic() >= keep_alive_at:
            keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
            yield KEEPALIVE_COMMENT
    raise Unavailable("This replica of the API is stopping. Join the thread again.")


async def _can_read_thread(reader: RunReader, principal: Principal) -> bool:
    """After a deletion or an erasure, another principal may have created a thread with the same id."""
    try:
        thread = await resolve_thread(reader.dependencies, principal, reader.thread_id)
    except Forbidden, NotFound:
        return False
    return thread.conversation_id == reader.conversation_id


async def _stream_run(
    reader: RunReader, run: Run, modes: Collection[str], start: StreamStart | None
) -> AsyncGenerator[bytes]:
    has_run_modes, id_prefix = "run_modes" in modes, f"{run.run_id}/"
    run_modes = (run.details.stream.modes if run.details.stream else ("values",)) if has_run_modes else ()
    encoder = RunEventEncoder(run_modes, id_prefix=id_prefix, is_reconnection=start is not None)
    has_lifecycle = has_run_modes or "lifecycle" in modes
    events = follow_run(reader.dependencies, run, is_streamed=has_run_modes, start=start or "start")
    async with contextlib.aclosing(events):
        async for event in events:
            if (has_lifecycle or not isinstance(event, RunStarted | RunEnded)) and (
                data := encoder.encode_event(event)
            ):
                yield data
            answered_ids = run.details.answered_interrupt_ids
            if isinstance(event, RunStarted) and has_lifecycle and answered_ids and start is None:
                yield encode_sse("interrupts", to_json({"run_id": run.run_id, "answered": answered_ids}))
            if isinstance(event, RunEnded):
                end_id = id_prefix + _END_EVENT_ID
                if "state_update" in modes:
                    values = await reader.read_values(event.run)
                    yield encode_sse("state_update", to_json({"values": values}), None if has_lifecycle else end_id)
                if has_lifecycle:
                    yield encode_sse("metadata", to_json({"status": "run_done", "run_id": run.run_id}), end_id)
