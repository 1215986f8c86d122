"""Runs the handler for one granted attempt and reports the outcome to the ledger."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import threading
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Protocol

from opentelemetry.trace import SpanKind

from recibo import CallFailed, Context, InvalidOutput, NonRetryable, NotApplied, RetryAfter
from recibo._internal.callbacks import await_if_needed
from recibo._internal.specialist_calls import specialist_runtime
from recibo.handlers import Handler, Relay
from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import build_not_started_report
from recibo_contracts.calls.models import RemoteTask
from recibo_contracts.errors import InvalidPayload, ReciboError, describe_error, sanitize_text
from recibo_contracts.ids import get_execution_id
from recibo_contracts.model_tokens import find_gateway_error
from recibo_platform.observability import call_spans, tracing
from recibo_platform.observability.logging import log
from recibo_platform.observability.tracebacks import format_traceback
from recibo_worker.handler_loader import LoadedHandler
from recibo_worker.model_access import ModelNotConfigured
from recibo_worker.nested_calls.divergence import MAX_DIVERGENCE_GRACE_SECONDS
from recibo_worker.nested_calls.requests import NestedCallClient
from recibo_worker.nested_calls.runtime import NestedCallRuntime

type ReportFields = dict[str, Any]
"""Keyword arguments for `messages.AttemptReport`."""
STALLED_REASON = "the worker's event loop was stalled"
_MAX_FREE_DEFERRALS = 10
"""After this many deferrals, a deadline that passes before the handler starts counts as an attempt. Otherwise a call
whose timeout is too short to fetch its input would be queued for ever."""


class LedgerClientProtocol(NestedCallClient, Protocol):
    """The ledger operations that an attempt uses."""

    async def fetch_input(self, grant: messages.Grant) -> str | bytes: ...

    def enqueue_message(self, message: messages.ProgressReport) -> None: ...

    async def send_report(self, report: messages.AttemptReport, output: bytes | None = None) -> None: ...

    async def request_memory(self, request: messages.MemoryRequest) -> messages.MemoryResponse: ...


class AttemptRunner:
    """Runs one attempt.

    `deadline` is in seconds on the `time.monotonic` clock. `start_attempt` receives the attempt's token immediately
    before the handler would start, and returns False if the token is fenced.
    """

    def __init__(
        self,
        loaded_handler: LoadedHandler,
        ledger_client: LedgerClientProtocol,
        grant: messages.Grant,
        deadline: float,
        parent_span: tracing.TraceContext | None,
        start_attempt: Callable[[str], bool] = lambda _token: True,
        max_divergence_grace_seconds: float = MAX_DIVERGENCE_GRACE_SECONDS,
    ) -> None:
        self.grant = grant
        self.deadline = deadline
        self._start_attempt = start_attempt
        self._loaded_handler = loaded_handler
        self._ledger_client = ledger_client
        self._parent_span = parent_span
        self._span = parent_span and parent_span.with_span_id()
        self._timeout: asyncio.Timeout | None = None
        self._stop_report: ReportFields | None = None
        self._thread_future: asyncio.Future[Any] | None = None
        self._was_interrupted = False
        self._max_divergence_grace_seconds = max_divergence_grace_seconds
        self._nested_runtime: NestedCallRuntime | None = None
        self._output_codec = loaded_handler.contract.output

    @property
    def is_handler_running(self) -> bool:
        """Whether the handler's coroutine or thread has started and not returned. Any thread may read this."""
        thread_future = self._thread_future
        return self._timeout is not None or (thread_future is not None and not thread_future.done())

    def stop(self, is_draining: bool) -> None:
        """Interrupt the handler, because its result is not needed or, if `is_draining`, the worker is stopping."""
        if self._timeout and not self._timeout.expired() and not self._stop_report:
            if is_draining and self._loaded_handler.contract.kind == "delegation":
                self._stop_report = {
                    "outcome": "deferred",
                    "category": "cancelled",
                    "message": "The attempt was requeued because its worker was shutting down.",
                }
            else:
                self._stop_report = {
                    "outcome": "unknown",
                    "category": "cancelled",
                    "message": "The handler was stopped.",
                }
            self._timeout.reschedule(0)
            if self._nested_runtime:
                self._nested_runtime.close()

    async def run(self) -> None:
        """Fetch the input, call the handler or its lookup, and report the outcome."""
        started_at = time.time()
        try:
            input = self._loaded_handler.contract.input.decode(self.grant.input or await self._download_input())
            self._output_codec = self._loaded_handler.contract.get_output_codec(input)
        except _AttemptInterrupted:
            return await self._report_expiry(started_at)
        except Exception as error:
            report_fields: ReportFields = {
                "outcome": "not_applied",
                "category": "invalid_input",
                "message": describe_error(error),
            }
            return await self._send_report(started_at, report_fields | {"final": True, "never_started": True}, None)
        handler = self._loaded_handler.lookup if self.grant.lookup else self._loaded_handler.handle
        # An effect that started after its deadline could be applied when the ledger no longer waits for its outcome.
        if handler is None or time.monotonic() >= self.deadline:
            return await self._report_expiry(started_at, may_defer=handler is not None)
        if not self._start_attempt(self.grant.token):
            return await self._report_not_started(STALLED_REASON)
        with tracing.use_parent_span(self._span) if self._span else contextlib.nullcontext():
            report_fields, output = await self._await_outcome(self._call_with_deadline(handler, input))
            await self._send_report(started_at, report_fields, output)
        if self._thread_future and self._was_interrupted:
            # A thread cannot be interrupted. The attempt keeps its slot, and a late success still settles the call.
            report_fields, output = await self._await_outcome(self._thread_future)
            # A handler whose nested call was cancelled may have caught that, and returned without its result.
            if output is not None and not (self._nested_runtime and self._nested_runtime.was_used):
                await self._send_report(None, report_fields, output)
        return None

    async def _download_input(self) -> str | bytes:
        """Raise `_AttemptInterrupted` at the deadline, because the ledger serves no chunk of a quarantined call."""
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()):
                return await self._ledger_client.fetch_input(self.grant)
        except TimeoutError:
            raise _AttemptInterrupted from None

    async def _report_expiry(self, started_at: float, may_defer: bool = True) -> None:
        """Report that the deadline passed before the handler started."""
        if may_defer and self.grant.deferral_count < _MAX_FREE_DEFERRALS:
            return await self._report_not_started("its deadline had passed")
        report_fields = {
            "outcome": "not_applied",
            "category": "timeout",
            "message": "The attempt's deadline passed before the handler started.",
            "never_started": True,
        }
        return await self._send_report(started_at, report_fields, None)

    async def _report_not_started(self, reason: str) -> None:
        await self._ledger_client.send_report(build_not_started_report(self.grant.call, self.grant.token, reason))

    async def _call_with_deadline(self, handler: Handler[Any, Any], input: Any) -> Any:
        if self._loaded_handler.contract.kind == "delegation":
            self._nested_runtime = NestedCallRuntime(
                self._ledger_client, self.grant, self.deadline, self._interrupt, self._max_divergence_grace_seconds
            )
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()) as self._timeout:
                with specialist_runtime.set(self._nested_runtime):
                    result = await self._call_handler(handler, input)
                if self._nested_runtime:
                    await self._nested_runtime.finish()
                return result
        except TimeoutError:
            if self._timeout and self._timeout.expired():
                self._was_interrupted = True
                raise _AttemptInterrupted from None
            raise
        finally:
            self._timeout = None
            if self._nested_runtime:
                self._nested_runtime.close()

    def _interrupt(self) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    async def _call_handler(self, handler: Handler[Any, Any], input: Any) -> Any:
        loop, grant, sequence_numbers = asyncio.get_running_loop(), self.grant, itertools.count(1)
        loop_thread_id = threading.get_ident()

        def enqueue_progress(remote_task: RemoteTask | None, message: str) -> None:
            self._ledger_client.enqueue_message(
                messages.ProgressReport(
                    call=grant.call,
                    token=grant.token,
                    number=next(sequence_numbers),
                    message=message,
                    remote_task=remote_task,
                )
            )

        def report_progress(message: str) -> None:
            # A deferred callback would run after the report of an async handler that returns without awaiting.
            if threading.get_ident() == loop_thread_id:
                enqueue_progress(None, sanitize_text(str(message)))
            else:
                loop.call_soon_threadsafe(enqueue_progress, None, sanitize_text(str(message)))

        def is_last_attempt() -> bool:
            return self._stop_report["outcome"] != "deferred" if self._stop_report else grant.is_last_attempt

        async def request_memory(turns: int, save: messages.Remembered | None) -> tuple[messages.Remembered, ...]:
            request = messages.MemoryRequest(
                v=messages.SCHEMA_VERSION, call=grant.call, token=grant.token, turns=turns, save=save
            )
            return (await self._ledger_client.request_memory(request)).turns

        context = Context(
            grant.conversation_id,
            get_execution_id(grant.call),
            grant.call,
            grant.attempt,
            grant.idempotency_key,
            datetime.fromtimestamp(grant.deadline, UTC),
            report_progress,
            lambda: self._loaded_handler.model_access.get_model(grant, self._span),
            request_memory,
            Relay(grant.remote_task, enqueue_progress, is_last_attempt, grant.deferral_count),
        )
        if inspect.iscoroutinefunction(handler):
            return await handler(input, context)
        self._thread_future = loop.run_in_executor(
            None, contextvars.copy_context().run, _call_sync_handler, handler, input, context
        )
        await asyncio.wait([self._thread_future])  # A cancellation must not reach the future.
        result = self._thread_future.result()
        self._thread_future = None
        return await await_if_needed(result)

    def _get_end_report(self) -> ReportFields | None:
        """Return the report of a suspension or a usage error, which replaces any outcome of the handler."""
        return self._nested_runtime.end_report if self._nested_runtime else None

    async def _await_outcome(self, handler_result: Awaitable[Any]) -> tuple[ReportFields, bytes | None]:
        try:
            result = await handler_result
        except _AttemptInterrupted:
            source_suffix = (
                f" from {self._loaded_handler.remote_address}"
                if self._loaded_handler.remote_address and not self.grant.lookup
                else ""
            )
            message = f"No result{source_suffix} within {round(self.grant.seconds_left, 3):g} s."
            timeout_report = {"outcome": "unknown", "category": "timeout", "message": message}
            return self._get_end_report() or self._stop_report or timeout_report, None
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            return self._get_end_report() or self._build_failure_report(error), None
        if end_report := self._get_end_report():
            return end_report, None
        if self.grant.lookup and result is None:
            return {"outcome": "not_found"}, None
        try:
            codec = self._output_codec
            return {"outcome": "succeeded"}, codec.encode(codec.validate(result))
        except Exception as error:
            return {"outcome": "unknown", "category": "invalid_output", "message": describe_error(error)}, None

    def _build_failure_report(self, error: BaseException) -> ReportFields:
        """Convert a handler's exception to report fields.

        The outcome `unknown` also covers a specialist's failure. The ledger interprets the outcome by the kind of call.
        """
        report_fields: ReportFields = {"message": describe_error(error)}
        if isinstance(error, RetryAfter):
            return report_fields | {"outcome": "deferred", "retry_after": error.seconds}
        if (
            outage_report := self._loaded_handler.contract.kind == "delegation"
            and self._loaded_handler.model_access.build_outage_report(self.grant, error)
        ):
            return outage_report
        if gateway_error := find_gateway_error(error):
            report_fields |= {
                "category": gateway_error[0],
                "message": sanitize_text(gateway_error[1]),
                "final": gateway_error[0] != "model_unavailable",
            }
        elif isinstance(error, ModelNotConfigured):
            report_fields |= {"category": "model_forbidden", "final": True}
        elif isinstance(error, CallFailed) and self._nested_runtime and self._nested_runtime.was_used:
            report_fields |= {"category": error.category, "final": True}  # Every attempt would get this failure.
        elif isinstance(error, InvalidOutput):
            report_fields["category"] = "invalid_output"
        is_expected = gateway_error or (isinstance(error, ReciboError) and not isinstance(error, InvalidPayload))
        log.warning(
            "attempt failed",
            reason=report_fields["message"],
            exc_info=None if is_expected else error,
            **self.build_log_fields(),
        )
        report_fields["traceback"] = format_traceback(error)
        if isinstance(error, NotApplied):
            return report_fields | {"outcome": "not_applied", "category": "not_applied", "final": not error.retry}
        return {"outcome": "unknown", "final": isinstance(error, NonRetryable)} | report_fields

    async def _send_report(self, started_at: float | None, report_fields: ReportFields, output: bytes | None) -> None:
        grant, span = self.grant, self._span
        if started_at is not None and span and tracing.is_exported(span):
            operation = "look up" if grant.lookup else "handle"
            outcome, worker_name = (
                report_fields.get("category", report_fields["outcome"]),
                self._loaded_handler.contract.name,
            )
            error = None if output is not None or grant.lookup or outcome == "suspended" else outcome
            attributes = self.build_log_fields() | {"attempt": grant.attempt, "outcome": outcome}
            attributes |= call_spans.build_messaging_attributes(operation, "process", worker_name, grant.call)
            name = f"{operation} {worker_name}"
            tracing.export_span(
                name, SpanKind.CONSUMER, span, self._parent_span, (started_at, time.time()), attributes, error
            )
        traceparent = span.traceparent if span and span.is_sampled else None
        await self._ledger_client.send_report(
            messages.AttemptReport(call=grant.call, token=grant.token, traceparent=traceparent, **report_fields), output
        )

    def build_log_fields(self) -> dict[str, Any]:
        return {
            "conversation_id": self.grant.conversation_id,
            "execution_id": get_execution_id(self.grant.call),
            "delegation_id": self.grant.call,
            "agent_id": self._loaded_handler.contract.name,
        }


class _AttemptInterrupted(Exception):
    """The attempt's deadline passed, or `AttemptRunner.stop` was called."""


def _call_sync_handler(handler: Handler[Any, Any], input: Any, context: Context) -> Any:
    try:
        return handler(input, context)
    # A future cannot hold `StopIteration`, and would never complete.
    except StopIteration as error:
        raise RuntimeError("The handler raised StopIteration.") from error
