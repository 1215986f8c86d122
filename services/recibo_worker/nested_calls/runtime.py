"""Implements the SDK's `SpecialistRuntime`: turns the requests of one attempt into nested calls in the ledger.

A framework may catch any exception, so exceptions decide nothing here. Once `end_report` is set, every request is
cancelled, and the worker sends that report whatever the handler returns.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from recibo._internal.runtime_protocol import CallRequest
from recibo._internal.specialist_calls import current_tool_call
from recibo._internal.sync_bridge import get_running_loop_or_none
from recibo._internal.wait_scopes import WaitScope, get_wait_scopes
from recibo_contracts import messages
from recibo_contracts.errors import UsageError, describe_error, sanitize_text
from recibo_contracts.nested_calls import (
    NestedCall,
    NestedCallAction,
    NestedCallRequest,
    NestedCallResponse,
    compute_evidence_upload_id,
)
from recibo_worker.nested_calls.abandoned_effects import RequestedEffect, is_caller_waiting, wait_for_abandoned_effects
from recibo_worker.nested_calls.divergence import DivergenceChecker
from recibo_worker.nested_calls.polling import ResultPoller
from recibo_worker.nested_calls.requests import NestedCallClient, build_nested_call, download_result

_HALT_DELAY_SECONDS = 0.05
_SUSPENSION_REPORT = {"outcome": "deferred", "category": "suspended", "message": "The attempt was suspended."}


class NestedCallRuntime:
    """`deadline` is on the `time.monotonic` clock. `interrupt_handler` is called on the event loop."""

    def __init__(
        self,
        client: NestedCallClient,
        grant: messages.Grant,
        deadline: float,
        interrupt_handler: Callable[[], None],
        max_divergence_grace_seconds: float,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.unawaited_calls: dict[Any, None] = {}
        self.bridged_tasks: set[asyncio.Task[Any]] = set()
        self.end_report: dict[str, Any] | None = None
        """The fields of the attempt's report, if it was suspended or had a usage error."""
        self.was_used = False
        """Whether the handler has made a request, even one that was cancelled."""
        self._client = client
        self._grant = grant
        self._deadline = deadline
        self._interrupt_handler: Callable[[], None] | None = interrupt_handler
        self._max_divergence_grace_seconds = max_divergence_grace_seconds
        self._context = contextvars.copy_context()
        self._handler_scope = WaitScope()
        self._state: _RequestState | None = None

    # The `SpecialistRuntime` protocol, which documents these members

    def is_replaying_format_1(self) -> bool:
        return False

    def fail_attempt(self, error: UsageError) -> None:
        self._end_attempt({"outcome": "unknown", "message": describe_error(error), "final": True})

    async def raise_if_stale(self) -> None:
        self.was_used = True
        if self.end_report or self._interrupt_handler is None:
            await asyncio.sleep(_HALT_DELAY_SECONDS)  # A loop that swallows the error must not starve the process.
            raise asyncio.CancelledError

    async def submit_call(self, request: CallRequest) -> messages.CallResult:
        result = await self._run_on_loop(self._submit_call(request, get_wait_scopes() | {self._handler_scope}))
        if result.reused and (tool_call := current_tool_call.get()):
            tool_call.reused_effect_names.append(request.name)
        return result

    async def report_invalid_result(self, result: messages.CallResult, reason: str) -> NoReturn:
        await self._run_on_loop(self._send("report_invalid_result", [result.call], message=sanitize_text(reason)))
        raise asyncio.CancelledError

    # The attempt's lifecycle

    async def finish(self) -> None:
        """After the handler has returned, wait for its open effects, and check that it has skipped no recorded one."""
        self._handler_scope.has_ended = True
        for call in list(self.unawaited_calls):
            self.fail_attempt(call.close_and_create_error())
        if self.end_report or not (self._state or self._grant.has_nested_calls):
            return
        state = self._get_state()
        await self._check_abandoned_effects(state)
        await state.divergence_checker.check_completion()

    def close(self) -> None:
        """Cancel all requests, including later ones from a task or a thread that outlives the attempt."""
        self._interrupt_handler = None
        for task in (*self.bridged_tasks, *(self._state.tasks if self._state else ())):
            task.cancel()

    def _end_attempt(self, report_fields: dict[str, Any]) -> None:
        if self.end_report is None:
            self.end_report = report_fields
            self.loop.call_soon_threadsafe(self._stop_handler)

    def _stop_handler(self) -> None:
        if self._interrupt_handler:
            self._interrupt_handler()
        self.close()

    # Requests

    def _get_state(self) -> _RequestState:
        self._state = self._state or _RequestState(
            DivergenceChecker(
                self._send,
                self._deadline,
                self._max_divergence_grace_seconds,
                has_recorded_calls=self._grant.has_nested_calls,
            ),
            ResultPoller(self._send, self._start_task, self._deadline, self._grant.seconds_left),
        )
        return self._state

    async def _run_on_loop[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await `coroutine` on the worker's event loop. A framework may run a tool on a loop in another thread."""
        if get_running_loop_or_none() is self.loop:
            return await coroutine
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self.loop))

    def _start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        tasks = self._get_state().tasks
        tasks.add(task := self.loop.create_task(coroutine, context=self._context.copy()))
        task.add_done_callback(self._handle_task_done)
        return task

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._get_state().tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._end_attempt({"outcome": "unknown", "message": describe_error(error)})

    async def _submit_call(self, request: CallRequest, scopes: frozenset[WaitScope]) -> messages.CallResult:
        await self.raise_if_stale()
        state, identical_key = self._get_state(), (request.kind, request.name, request.identity, request.key)
        if request.kind == "effect":
            await self._check_abandoned_effects(state)
            if not is_caller_waiting(scopes):
                await self._abort_attempt(f"'{request.name}' was requested after its caller had stopped waiting.")
        nested = build_nested_call(request, state.request_counts[identical_key])
        state.request_counts[identical_key] += 1
        task, await_scope = self._start_task(self._get_result(state, nested, request)), WaitScope()
        effect = RequestedEffect(task, scopes | {await_scope})
        if nested.kind == "effect":
            state.effects.append(effect)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await_scope.is_abandoned = True
            if nested.kind == "question":  # An effect may have started, so it outlives a cancelled `await`.
                task.cancel()
            raise
        await self.raise_if_stale()
        effect.is_received = not any(scope.has_ended for scope in scopes)
        return task.result()

    async def _check_abandoned_effects(self, state: _RequestState) -> None:
        """Wait for the effects that the handler has continued without, and fail the attempt if one is applied."""
        tasks = await wait_for_abandoned_effects(state.effects)
        await self.raise_if_stale()
        if applied := next((task.result() for task in tasks if task.result().error is None), None):
            await self._abort_attempt(
                f"The handler stopped waiting for '{applied.name}', call {applied.call}, which was applied."
            )

    async def _abort_attempt(self, message: str) -> None:
        """Fail the attempt, which may be retried, and raise `CancelledError`."""
        self._end_attempt({"outcome": "unknown", "message": message})
        await self.raise_if_stale()

    async def _get_result(self, state: _RequestState, nested: NestedCall, request: CallRequest) -> messages.CallResult:
        call_id = nested.compute_id(self._grant.call)
        with state.poller.defer_suspension():
            await state.divergence_checker.check_request(call_id, nested)
            if nested.input is None:
                await self._client.upload_nested_input(self._grant, call_id, request.input)
            if request.evidence and nested.evidence is None:
                upload_id = compute_evidence_upload_id(call_id)
                await self._client.upload_nested_input(self._grant, upload_id, request.evidence)
            results = (await self._send("open", nested_call=nested)).results
        result = results[0] if results else await state.poller.wait_for_result(call_id)
        return await download_result(self._client, self._grant, nested, result)

    async def _send(
        self,
        action: NestedCallAction,
        call_ids: Iterable[str] = (),
        nested_call: NestedCall | None = None,
        message: str = "",
    ) -> NestedCallResponse:
        """Send one request at a time, so that calls are opened in order. Raise `CancelledError` if the attempt ends."""
        async with self._get_state().request_lock:
            await self.raise_if_stale()
            request = NestedCallRequest(
                v=messages.SCHEMA_VERSION,
                call=self._grant.call,
                token=self._grant.token,
                action=action,
                nested_call=nested_call,
                call_ids=tuple(call_ids),
                message=message,
            )
            response = await self._client.request_nested(request)
        if response.usage_error:
            self.fail_attempt(UsageError(response.usage_error))
        elif response.has_attempt_ended:
            self._end_attempt(_SUSPENSION_REPORT)
        await self.raise_if_stale()
        return response


@dataclass(slots=True)
class _RequestState:
    """The state of an attempt's requests. It is created at the first one, because most attempts make none."""

    divergence_checker: DivergenceChecker
    poller: ResultPoller
    request_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    request_counts: Counter[tuple[str | None, ...]] = field(default_factory=Counter)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    effects: list[RequestedEffect] = field(default_factory=list)
