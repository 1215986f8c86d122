"""The policy for retrying a request on an engine that failed. The test kit applies the same policy."""

import math

from recibo_contracts.backoff import compute_backoff_delay
from recibo_gateway.providers.errors import EngineError

MAX_RETRIES = 2
"""The retries per engine after transient failures without `Retry-After`. It matches OpenAI's client."""
MAX_PROVIDER_REQUESTS = 8
"""No further round of retries starts once a request was sent this many times, over all engines."""
INITIAL_BACKOFF_SECONDS = 0.5


def get_retry_delay(failure: EngineError, failure_count: int) -> float | None:
    """Return the seconds to wait after an engine's `failure_count`-th failure, or None if it gets no retry."""
    if failure.retry_after is not None:
        return failure.retry_after
    if failure.transient and failure_count <= MAX_RETRIES:
        return compute_backoff_delay(
            failure_count - 1, initial_seconds=INITIAL_BACKOFF_SECONDS, max_seconds=math.inf, jitter=0.25
        )
    return None
