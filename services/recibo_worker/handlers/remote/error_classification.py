"""Maps a failed HTTP request to the outcome of its call."""

import contextlib
from collections.abc import Iterator

from recibo.errors import NonRetryable, NotApplied, RetryAfter
from recibo.handlers import Context
from recibo_worker.handlers.remote.endpoint import ConnectionFailedError, HttpStatusError

REJECTION_STATUSES = frozenset({400, 401, 402, 403, 404, 405, 410, 411, 413, 414, 415, 422, 431})
"""The statuses that prove that a request was not applied.

Some 4xx statuses are excluded: 409 may mean that a request with the same idempotency key is in progress, and proxies
send 408 and 499 during a request.
"""
MAX_UNCOUNTED_RETRIES = 10
"""After this many waits, each further 429 response with `Retry-After` counts as an attempt."""


@contextlib.contextmanager
def classify_errors(ctx: Context) -> Iterator[None]:
    """Convert connection and status errors to `NotApplied`, `RetryAfter` or `NonRetryable`.

    Any other error propagates unchanged, which leaves an effect's outcome unknown and retries a specialist.
    """
    try:
        yield
    except ConnectionFailedError as error:
        raise NotApplied(str(error)) from None
    except HttpStatusError as error:
        if error.status == 429 and error.retry_after and ctx.relay.waits < MAX_UNCOUNTED_RETRIES:
            raise RetryAfter(error.retry_after, str(error)) from None
        if error.status == 429 or error.status in REJECTION_STATUSES:
            raise NotApplied(str(error), retry=error.status == 429) from None
        if 300 <= error.status < 400:
            # A service may have applied the effect before redirecting, so only a lookup or an operator can resolve the
            # outcome.
            message = f"{error} Redirects are not followed. Configure the URL of the redirect's target."
            raise NonRetryable(message) from None
        raise
