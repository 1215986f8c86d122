"""The exponential backoff formula that every retry loop and polling loop uses."""

import random

# A larger exponent could overflow a float, and every delay has reached its maximum long before it.
_MAX_EXPONENT = 100


def compute_backoff_delay(
    retry_index: int, *, initial_seconds: float, max_seconds: float, multiplier: float = 2, jitter: float = 0
) -> float:
    """Return `initial_seconds * multiplier ** retry_index` seconds, capped at `max_seconds` and reduced by jitter.

    Args:
        retry_index: The number of delays that preceded this one. A negative value counts as 0.
        initial_seconds: The first delay.
        max_seconds: The upper bound of the delay, or `math.inf` for none.
        multiplier: The factor by which each delay exceeds the previous one.
        jitter: The largest fraction of the delay that is subtracted at random, from 0 to 1. Jitter is applied after
            the cap, so that callers that failed together stay spread out at `max_seconds`.
    """
    delay_seconds = min(initial_seconds * float(multiplier) ** min(max(retry_index, 0), _MAX_EXPONENT), max_seconds)
    return delay_seconds * random.uniform(1 - jitter, 1) if jitter else delay_seconds
