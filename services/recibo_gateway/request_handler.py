"""Serves one model request: from a recorded response if one exists, and otherwise from the fallback chain in order."""

import asyncio
import contextlib
from decimal import Decimal

from recibo_contracts.http import Fallback
from recibo_contracts.ids import get_execution_id, hash_parts
from recibo_contracts.tenants import get_tenant, qualify_key
from recibo_gateway import metrics
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.budget import BudgetAmount, BudgetReservation, build_budget_exceeded_error
from recibo_gateway.continuation_store import ContinuationStore
from recibo_gateway.engine_registry import ConfiguredEngine, EngineRegistry
from recibo_gateway.errors import GatewayError
from recibo_gateway.failure_tracker import FailureTracker, build_engine_failure_error
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.model_response import ModelResponse, ResponseWriter
from recibo_gateway.rate_limiter import RateLimiter
from recibo_gateway.request_history import RequestHistory
from recibo_gateway.request_log import HEARTBEAT_INTERVAL_SECONDS, SLOW_REQUEST_SECONDS, RequestLog
from recibo_gateway.response_cache import CompletedResponse, ResponseCache
from recibo_platform.runtime.periodic_task import spawn_task

_MIN_COUNTED_TIMEOUT_SECONDS = 10
"""A timeout that the call's deadline shortened to less than this does not count toward the circuit breaker."""
_BYTES_PER_TOKEN = 3


class ModelRequestHandler:
    """Handles one request. It continues if the caller disconnects, because a retry can replay the response."""

    def __init__(
        self,
        caller: GatewayCaller,
        request: ModelRequest,
        request_log: RequestLog,
        reservation: BudgetReservation,
        rate_limiter: RateLimiter,
        cache: ResponseCache,
        continuations: ContinuationStore,
        writer: ResponseWriter,
    ) -> None:
        self._caller = caller
        self._request = request
        self._request_log = request_log
        self._reservation = reservation
        self._rate_limiter = rate_limiter
        self._cache = cache
        self._continuations = continuations
        self._writer = writer
        self._tracker = FailureTracker()
        self._actual_cost = BudgetAmount()
        self._sent_size_bytes = 0

    async def run(self, engines: EngineRegistry) -> bytes:
        """Return the response body, or the part of a streamed response that has not been sent."""
        request_log, content = self._request_log, None
        loop = asyncio.get_running_loop()
        heartbeat_timer: asyncio.TimerHandle

        def send_heartbeat() -> None:
            nonlocal heartbeat_timer
            heartbeat_timer = loop.call_later(HEARTBEAT_INTERVAL_SECONDS, send_heartbeat)
            spawn_task(request_log.record_heartbeat())

        heartbeat_timer = loop.call_later(SLOW_REQUEST_SECONDS, send_heartbeat)
        try:
            chain = engines.get_fallback_chain(self._caller, self._request)
            if replayed_content := await request_log.replay_response():
                metrics.count_request(request_log.record.engine, "replayed")
                return replayed_content
            history = await RequestHistory.load(self._continuations, self._request)
            content = await self._request_with_fallback(chain, history)
            return content[self._sent_size_bytes :]
        except BaseException as error:
            gateway_error = GatewayError.from_exception(error)
            request_log.record_error(gateway_error.category, gateway_error.message)
            # An unknown engine name gets an empty label, because each distinct name would create a series.
            if not self._tracker.request_counts:
                metrics.count_request(
                    request_log.record.engine if request_log.record.engine in engines else "", "refused"
                )
            raise
        finally:
            heartbeat_timer.cancel()
            delta = self._reservation.settle(self._actual_cost)
            await request_log.close(delta.tokens, delta.usd, content)

    async def _request_with_fallback(self, chain: list[ConfiguredEngine], history: RequestHistory) -> bytes:
        primary = chain[0]
        while True:
            for engine in chain:
                self._request_log.update_record({"engine": engine.name, "model": engine.settings.model})
                try:
                    content, output = await self._request_with_cache(
                        engine, history.build_request(engine.model_identity)
                    )
                except EngineError as failure:
                    if self._writer.started:
                        raise build_engine_failure_error(engine.name, failure) from None
                    self._tracker.record_failure(engine.name, failure, engine is primary)
                    self._record_fallbacks()
                    actual_cost, self._actual_cost = self._actual_cost, BudgetAmount()
                    await self._reservation.release(actual_cost)
                else:
                    if self._tracker.failures.pop(engine.name, None):
                        self._record_fallbacks()
                    self._request_log.continuation = history.encode_continuation(engine.model_identity, output)
                    return content
            chain = await self._wait_for_retry(chain)

    def _record_fallbacks(self) -> None:
        fallbacks = (Fallback(engine=name, reason=failure.reason) for name, failure in self._tracker.failures.items())
        self._request_log.update_record({"fallbacks": tuple(fallbacks)})

    async def _wait_for_retry(self, chain: list[ConfiguredEngine]) -> list[ConfiguredEngine]:
        """After every engine has failed, wait for the earliest retry, and return the engines that have one left."""
        delay_seconds, retried_names = self._tracker.schedule_retry(self._caller.remaining_seconds)
        await self._caller.sleep_and_reauthenticate(delay_seconds)
        return [engine for engine in chain if engine.name in retried_names]

    async def _request_with_cache(self, engine: ConfiguredEngine, request: ModelRequest) -> CompletedResponse:
        settings = engine.settings
        if not settings.cache:
            response = await self._request_within_limits(engine, request)
            return CompletedResponse(response.content, response.output)
        engine_identity = (engine.model_identity, settings.parameters.model_dump_json())
        cache_key = hash_parts(self._caller.receipt.name, self._caller.name, *engine_identity, self._request.digest)
        cache_key = qualify_key(get_tenant(self._caller.receipt.conversation_id), cache_key)
        if not self._caller.had_invalid_response and (cached := await self._cache.get_response(cache_key)):
            self._request_log.update_record({"source": "cache"})
            metrics.count_request(engine.name, "cached")
            return cached
        response = await self._request_within_limits(engine, request)
        completed = CompletedResponse(response.content, response.output)
        if not response.is_truncated:
            await self._cache.store_response(
                cache_key, completed, settings.cache, get_execution_id(self._caller.receipt.id)
            )
        return completed

    async def _request_within_limits(self, engine: ConfiguredEngine, request: ModelRequest) -> ModelResponse:
        budget, settings = self._reservation.budget, engine.settings
        if budget and budget.usd is not None and engine.pricing is None:
            raise EngineError(f"the budget is in USD, and '{settings.model}' has no known `price`", "model_forbidden")
        if budget and request.has_hosted_tools:
            raise GatewayError(
                "model_rejected", "A budget cannot limit the cost of a provider-hosted tool. Use a function tool."
            )
        engine.breaker.check_available(is_retry=engine.name in self._tracker.request_counts)
        output_limit = requested_limit = request.output_limit
        if request.choice_count and (budget or settings.tokens_per_minute):
            output_limit = requested_limit = requested_limit or settings.max_output_tokens
        if budget:
            output_limit = (
                await self._reservation.reserve(request, budget, engine.pricing, requested_limit or 0) or None
            )
        estimated_tokens = request.size_bytes // _BYTES_PER_TOKEN + (output_limit or 0) * request.choice_count
        await self._rate_limiter.admit_request(engine.name, settings, estimated_tokens)
        response = await self._send_request(engine, request, output_limit)
        if budget and output_limit != requested_limit and response.is_truncated:
            raise build_budget_exceeded_error(budget, "the response was truncated at the remaining budget")
        return response

    async def _send_request(
        self, engine: ConfiguredEngine, request: ModelRequest, output_limit: int | None
    ) -> ModelResponse:
        # A framework may act on a tool call before its stream ends, so such a stream is sent after it is recorded.
        response = ModelResponse(request, None if self._caller.makes_nested_calls else self._writer)
        timeout_seconds = min(engine.settings.timeout, self._caller.remaining_seconds)
        if timeout_seconds <= 0:
            raise EngineError("the call's deadline has passed")
        if is_retry := engine.name in self._tracker.request_counts:
            self._request_log.update_record({"retries": self._request_log.record.retries + 1})
        self._tracker.request_counts[engine.name] += 1
        self._actual_cost = self._reservation.amount  # Assume the maximum cost until usage is reported.
        try:
            async with (
                asyncio.timeout(timeout_seconds),
                contextlib.aclosing(
                    engine.provider.send_request(request, output_limit, response.output.reasoning)
                ) as documents,
            ):
                async for document in documents:
                    await response.process_document(document)
            response.check_complete()
        except TimeoutError:
            timeout_error = EngineError(f"the request timed out after {timeout_seconds:.3g} s")
            if timeout_seconds >= min(engine.settings.timeout, _MIN_COUNTED_TIMEOUT_SECONDS):
                engine.breaker.record_failure(timeout_error, is_retry)
            metrics.count_request(engine.name, "failed")
            raise timeout_error from None
        except EngineError as error:
            failure = error.copy_with_reason(engine.redact_error_message(error.reason))
            engine.breaker.record_failure(failure, is_retry)
            metrics.count_request(engine.name, "refused" if failure.is_invalid_request else "failed")
            self._actual_cost = self._actual_cost if failure.billed else BudgetAmount()
            raise failure from None
        self._sent_size_bytes = response.sent_size_bytes
        engine.breaker.record_success()
        metrics.count_request(engine.name, "ok")
        if usage := response.usage:
            cost = engine.pricing(usage, response.service_tier) if engine.pricing else None
            self._actual_cost = BudgetAmount(usage.input_tokens + usage.output_tokens, cost or Decimal(0))
            self._request_log.update_record(
                {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "usd": cost}
            )
            metrics.count_usage(self._caller.name, engine.name, usage, float(cost or 0))
        return response
