"""Decides whether a request falls back, is retried or fails. It does no I/O, so the test kit uses it too."""

import random
from collections import Counter

from recibo_gateway.errors import GatewayError
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.retry_policy import MAX_PROVIDER_REQUESTS, get_retry_delay


def build_engine_failure_error(engine_name: str, failure: EngineError) -> GatewayError:
    """Return the error for a failure after which no other engine is tried."""
    return GatewayError.from_engine_error(failure, f"The engine '{engine_name}' failed: {failure.reason}.")


class FailureTracker:
    """The failures of one request, by engine name."""

    def __init__(self) -> None:
        self.failures: dict[str, EngineError] = {}
        """The latest failure of each engine that has not answered since."""
        self.request_counts: Counter[str] = Counter()
        """The number of times that the request was sent to each engine."""
        self._failure_counts: Counter[str] = Counter()
        """The number of failures without a `retry_after`."""

    def record_failure(self, engine_name: str, failure: EngineError, is_primary: bool) -> None:
        """Record `failure`. Raise `GatewayError` if it rules out the other engines too."""
        # A request that only a fallback rejects may be valid, and the primary engine may accept it later.
        if failure.is_invalid_request and is_primary:
            raise build_engine_failure_error(engine_name, failure) from None
        self.failures[engine_name] = failure
        self._failure_counts[engine_name] += failure.retry_after is None

    def schedule_retry(self, remaining_seconds: float) -> tuple[float, set[str]]:
        """After every engine has failed, return the seconds until the earliest retry, and the engines that have one.

        Raise `GatewayError` if no engine has a retry within `remaining_seconds`.
        """
        retry_delays = {
            name: delay
            for name, failure in self.failures.items()
            if (delay := get_retry_delay(failure, self._failure_counts[name])) is not None
        }
        delay_seconds = min(retry_delays.values(), default=0) + random.uniform(0.01, 0.05)
        if (
            not retry_delays
            or self.request_counts.total() >= MAX_PROVIDER_REQUESTS
            or delay_seconds >= remaining_seconds
        ):
            causes = "; ".join(f"'{name}': {failure.reason}" for name, failure in self.failures.items())
            failure = min(self.failures.values(), key=lambda failure: failure.category != "model_unavailable")
            raise GatewayError.from_engine_error(failure, f"No engine answered. {causes}.")
        return delay_seconds, set(retry_delays)
