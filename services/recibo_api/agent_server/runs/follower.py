"""Follows a run: its graph's events come from NATS, and its end comes from PostgreSQL.

Each generator yields `RunStarted` first, or raises the error of a rejected request, and yields `RunEnded` last. A
replica that is stopping raises `Unavailable`. Close a generator that is not exhausted.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any, Literal

from nats.aio.msg import Msg
from pydantic_core import from_json

from recibo_api.agent_server.interrupts import list_open_questions
from recibo_api.agent_server.runs.events import KeepAlive, RunEnded, RunEvent, RunStarted, StreamGap
from recibo_api.agent_server.runs.message_sequencer import MessageSequencer
from recibo_api.agent_server.runs.models import Run, RunRequest
from recibo_api.agent_server.runs.reader import RunReader
from recibo_api.agent_server.runs.service import RunService
from recibo_api.dependencies import ApiDependencies
from recibo_api.readers.long_poll import Waiter
from recibo_api.streaming.event_follower import KEEP_ALIVE_SECONDS
from recibo_api.streaming.subscription_buffer import unsubscribe_quietly
from recibo_contracts import messages
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import NotFound, ReciboError, Unavailable
from recibo_contracts.ids import generate_token
from recibo_contracts.run_streams import REPLAY_TOPIC, ReplayRequest, StreamPosition, get_run_stream_subject
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import NATS_CONNECTION_ERRORS
from recibo_platform.observability.tracing import TraceContext
from recibo_platform.runtime.periodic_task import spawn_task

type StreamStart = StreamPosition | Literal["start", "unknown"]

REPLAY_TIMEOUT_SECONDS = 2.0
"""How long a missing message is requested before the stream reports a gap."""
_REPLAY_RETRY_SECONDS = 0.25
_FIRST_POLL_SECONDS = 0.1


async def start_and_follow_run(
    dependencies: ApiDependencies,
    principal: Principal,
    thread_id: str | None,
    request: RunRequest,
    *,
    is_streamed: bool,
    parent_trace: TraceContext | None = None,
    idempotency_key: str | None = None,
) -> AsyncGenerator[RunEvent]:
    """Create a run and yield its events. Without `is_streamed` there is no `GraphEvent`.

    If an earlier start had the same `idempotency_key`, the events are those of its run.
    """
    with contextlib.ExitStack() as stack:
        follower = _RunFollower(dependencies, stack, is_streamed)
        run = await RunService(dependencies).create_run(
            principal,
            thread_id,
            request,
            idempotency_key,
            is_streamed=is_streamed,
            parent_trace=parent_trace,
            listener=follower.subscribe,
        )
        canceller = principal if request.on_disconnect == "cancel" else None
        del request  # The input may be large, and the run may last long.
        events = (
            follower.follow_run(run, None, canceller)
            if run.execution_id == follower.execution_id
            else follow_run(dependencies, run, is_streamed=is_streamed, canceller=canceller)
        )
        async with contextlib.aclosing(events):
            async for event in events:
                yield event


async def follow_run(
    dependencies: ApiDependencies,
    run: Run,
    *,
    is_streamed: bool,
    start: StreamStart = "start",
    canceller: Principal | None = None,
) -> AsyncGenerator[RunEvent]:
    """Yield the events of `run` that follow `start`. If the generator is closed early, `canceller` cancels the run."""
    with contextlib.ExitStack() as stack:
        follower = _RunFollower(dependencies, stack, is_streamed and run.details.stream is not None)
        await follower.subscribe(run.execution_id)
        async with contextlib.aclosing(follower.follow_run(run, start, canceller)) as events:
            async for event in events:
                yield event


class _RunFollower:
    def __init__(self, dependencies: ApiDependencies, stack: contextlib.ExitStack, is_streamed: bool) -> None:
        self._dependencies = dependencies
        self._bus = dependencies.call_service.bus
        self._stack = stack
        self.execution_id: str | None = None
        self._sequencer = MessageSequencer() if is_streamed else None
        self._waiter = Waiter()
        self._is_stale = False
        """Whether the run may have changed since it was read."""
        self._has_gap = False
        self._reader_token: str | None = None
        self._blocked_position: StreamPosition | None = None
        self._blocked_since = self._replay_requested_at = 0.0

    async def subscribe(self, execution_id: str) -> None:
        self.execution_id = execution_id
        self._waiter = self._stack.enter_context(self._dependencies.long_polls.subscribe_to_end(execution_id))
        if self._sequencer:
            await self._subscribe_to_messages(execution_id)

    async def _subscribe_to_messages(self, key: str) -> None:
        async def handle_message(message: Msg) -> None:
            assert self._sequencer is not None
            self._sequencer.add_message(message.data)
            self._waiter.set()

        with contextlib.suppress(*NATS_CONNECTION_ERRORS):  # Without NATS, the stream reports a gap.
            subject = get_run_stream_subject(self._bus.subjects, key)
            subscription = await self._bus.client.subscribe(subject, cb=handle_message)
            self._stack.callback(lambda: spawn_task(unsubscribe_quietly(subscription)))

    def _mark_stale(self, _has_ended: bool) -> None:
        self._is_stale = True
        self._waiter.set()

    async def follow_run(
        self, run: Run, start: StreamStart | None, canceller: Principal | None
    ) -> AsyncGenerator[RunEvent]:
        """`start` is None for a run that was created after the subscription."""
        dependencies = self._dependencies
        reader = RunReader(dependencies, run.thread_id, run.conversation_id)
        self._stack.enter_context(
            dependencies.followers.tree_poller.watch_execution(run.execution_id, self._mark_stale, _FIRST_POLL_SECONDS)
        )
        try:
            yield RunStarted(run)
            if gap := await self._start_stream(run, start):
                self._has_gap = True
                yield gap
            keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
            while True:
                self._waiter.clear()
                if not run.has_ended:
                    run = await self._refresh_run(reader, run)
                timeout_seconds = keep_alive_at - time.monotonic()
                if sequencer := self._sequencer:
                    for event in sequencer.drain_events():
                        self._has_gap |= isinstance(event, StreamGap)
                        yield event
                    if sequencer.has_hole or (run.has_ended and not sequencer.is_complete(run)):
                        if await self._request_missing_messages(run, sequencer):
                            timeout_seconds = _REPLAY_RETRY_SECONDS
                        else:
                            self._has_gap = True
                            yield StreamGap("expired")
                            if sequencer.skip_hole():
                                continue
                            if run.has_ended:
                                break
                    elif run.has_ended:
                        break
                elif run.has_ended:
                    break
                if dependencies.long_polls.is_closed:
                    raise Unavailable("This replica of the API is stopping. Join the run again.")
                if time.monotonic() >= keep_alive_at:
                    keep_alive_at, self._is_stale = time.monotonic() + KEEP_ALIVE_SECONDS, True
                    yield KeepAlive()
                    continue
                timer = asyncio.get_running_loop().call_later(timeout_seconds + 0.002, self._waiter.set)
                try:
                    await self._waiter.wait()
                finally:
                    timer.cancel()
        except GeneratorExit, asyncio.CancelledError:
            if canceller and not (run.has_ended or dependencies.long_polls.is_closed):
                spawn_task(_cancel_quietly(dependencies, canceller, run))
            raise
        yield await self._build_end_event(reader, run)

    async def _start_stream(self, run: Run, start: StreamStart | None) -> StreamGap | None:
        if self._sequencer is None:
            return None
        after = start if isinstance(start, StreamPosition) else None
        has_no_position = after is None and (start == "unknown" or run.details.was_resident)
        self._sequencer.start_run(run, after, adopts_first_message=has_no_position)
        if start is None:
            return None
        if has_no_position:
            if run.has_ended:
                self._sequencer = None
            return StreamGap("unknown_id" if start == "unknown" else "expired")
        await self._request_replay(run, self._sequencer)
        return None

    async def _refresh_run(self, reader: RunReader, run: Run) -> Run:
        if self._get_notified_output(run) is not None:
            return replace(run, status="success", has_started=True)
        if not (self._is_stale or self._waiter.may_have_ended):
            return run
        self._is_stale = self._waiter.may_have_ended = False
        try:
            run = replace(await reader.get_run(run.run_id), start_token=run.start_token)
        except NotFound:  # The run was rolled back or erased.
            return replace(run, status="interrupted", has_started=False)
        except Unavailable:
            self._dependencies.followers.tree_poller.invalidate_revision(run.execution_id)
        if self._sequencer:
            self._sequencer.update_run(run)
        return run

    def _get_notified_output(self, run: Run) -> str | None:
        completed = self._waiter.completed_execution
        return completed.output if completed and completed.has_valid_mac(run.start_token) else None

    async def _request_missing_messages(self, run: Run, sequencer: MessageSequencer) -> bool:
        """Return False once the stream has been blocked at one position for `REPLAY_TIMEOUT_SECONDS`."""
        now = time.monotonic()
        if self._blocked_position != sequencer.next_position:
            self._blocked_position, self._blocked_since, self._replay_requested_at = sequencer.next_position, now, 0
            self._mark_stale(False)  # The next message may belong to an attempt that `run` doesn't list yet.
        elif now - self._blocked_since > REPLAY_TIMEOUT_SECONDS:
            self._blocked_position = None
            return False
        elif now - self._replay_requested_at >= _REPLAY_RETRY_SECONDS:
            self._replay_requested_at = now
            await self._request_replay(run, sequencer)
        return True

    async def _request_replay(self, run: Run, sequencer: MessageSequencer) -> None:
        if self._reader_token is None:
            self._reader_token = generate_token()
            await self._subscribe_to_messages(self._reader_token)
        request = ReplayRequest(
            v=messages.SCHEMA_VERSION,
            execution=run.execution_id,
            start=sequencer.next_position,
            reader=self._reader_token,
        )
        await self._bus.publish(self._bus.subjects.get_notification_subject(REPLAY_TOPIC), encode_message(request))

    async def _build_end_event(self, reader: RunReader, run: Run) -> RunEnded:
        values: Any = None
        is_state_delivered = self._sequencer is not None and not (self._has_gap or run.is_waiting)
        if run.status in ("success", "interrupted") and not is_state_delivered:
            output = self._get_notified_output(run)
            values = await reader.read_values(run) if output is None else from_json(output)
        questions = await list_open_questions(self._dependencies, run.execution_id) if run.is_waiting else []
        return RunEnded(run, values, questions)


async def _cancel_quietly(dependencies: ApiDependencies, principal: Principal, run: Run) -> None:
    """Cancel a run whose client has disconnected, unless it has meanwhile ended or begun to wait for an answer."""
    service = RunService(dependencies)
    with contextlib.suppress(ReciboError):
        if not (await service.get_run(principal, run.thread_id, run.run_id)).has_ended:
            await service.cancel_run(principal, run.thread_id, run.run_id, "interrupt")
