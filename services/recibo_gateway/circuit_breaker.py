"""A per-process circuit breaker that skips an engine after repeated failures or during its `Retry-After` delay."""

import time

from recibo_gateway.providers.errors import EngineError

FAILURE_THRESHOLD = 3
COOLDOWN_SECONDS = 10.0


class EngineCircuitBreaker:
    def __init__(self) -> None:
        self._failure_count = 0
        self._open_until = 0.0
        self._retry_after_until = 0.0
        self._last_failure = EngineError("")

    def check_available(self, is_retry: bool = False) -> None:
        """Raise `EngineError` unless a request may be sent.

        An open breaker admits one probe every `COOLDOWN_SECONDS`, and the retries of requests that it admitted earlier.
        """
        now = time.monotonic()
        if now < self._retry_after_until:
            raise self._build_skip_error(
                "the provider's Retry-After delay has not elapsed", self._retry_after_until - now
            )
        if self._failure_count >= FAILURE_THRESHOLD and not is_retry:
            if now < self._open_until:
                raise self._build_skip_error(f"the circuit breaker is open after {self._failure_count} failures", None)
            self._open_until = now + COOLDOWN_SECONDS

    def record_success(self) -> None:
        self._failure_count = 0

    def record_failure(self, failure: EngineError, is_retry: bool = False) -> None:
        """Record `failure`. A request counts once with all its retries, so it can't open the breaker alone."""
        now = time.monotonic()
        if failure.category == "model_rejected":
            return  # The request was invalid, and may never have reached the provider.
        if failure.retry_after is not None:
            self._last_failure, self._failure_count = failure, 0
            self._retry_after_until = max(self._retry_after_until, now + failure.retry_after)
        elif not is_retry:
            self._last_failure, self._failure_count, self._open_until = (
                failure,
                self._failure_count + 1,
                now + COOLDOWN_SECONDS,
            )

    def _build_skip_error(self, reason: str, retry_after: float | None) -> EngineError:
        cause = self._last_failure
        return EngineError(
            f"{reason} ({cause.reason})", cause.category, retry_after=retry_after, transient=cause.transient
        )
