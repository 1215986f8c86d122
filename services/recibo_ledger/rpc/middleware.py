"""The middleware for workers' requests: concurrency, load shedding, and checks of the subject and the reply subject."""

import asyncio
import re
from typing import override

from faststream import ContextRepo
from nats.aio.msg import Msg

from recibo_contracts import messages
from recibo_contracts.errors import Unavailable, describe_error
from recibo_contracts.ids import NAME_PATTERN
from recibo_platform.engine.calls.receipts import UnparsableReceipt
from recibo_platform.messaging.broker import IncomingMessage
from recibo_platform.messaging.encoding import build_invalid_message
from recibo_platform.messaging.middleware import CallNext, RouteMiddleware, get_capability
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import spawn_task

MAX_IN_FLIGHT_REQUESTS = 10_000
"""Additional requests are dropped, which bounds memory use. Workers retry them."""
_CAPABILITY_NAME = re.compile(NAME_PATTERN)


class InFlightRequests:
    """Runs each request in its own task, and counts the requests that have not finished."""

    def __init__(self) -> None:
        self._count = 0

    def start_or_drop(self, call_next: CallNext, message: IncomingMessage) -> None:
        if self._count < MAX_IN_FLIGHT_REQUESTS:
            self._count += 1
            spawn_task(self._run_request(call_next, message))

    async def wait_until_idle(self) -> None:
        while self._count:
            await asyncio.sleep(0.01)

    async def _run_request(self, call_next: CallNext, message: IncomingMessage) -> None:
        try:
            await call_next(message)
        finally:
            self._count -= 1


class ConcurrencyMiddleware(RouteMiddleware):
    """Handles requests concurrently. A subscription otherwise delivers a message only after the previous one is done.

    FastStream's `max_workers` option is unsuitable, because it queues excess requests and its limit is per subject.
    """

    def __init__(self, raw_message: Msg, /, *, context: ContextRepo, requests: InFlightRequests) -> None:
        super().__init__(raw_message, context=context)
        self._requests = requests

    @override
    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        self._requests.start_or_drop(call_next, message)


class WorkerRequestMiddleware(RouteMiddleware):
    """Dead-letters a request whose subject or reply subject is invalid, or whose handler raises an exception."""

    def __init__(self, raw_message: Msg, /, *, context: ContextRepo, subjects: messages.Subjects) -> None:
        super().__init__(raw_message, context=context)
        self._subjects = subjects

    @override
    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        if reason := self._find_subject_error(message):
            message.add_dead_letters(build_invalid_message(reason))
            return
        try:
            await call_next(message)
        except Unavailable, UnparsableReceipt:
            pass  # The worker retries a request that gets no reply.
        except Exception as error:
            log.exception("request failed", subject=message.subject)
            message.add_dead_letters(build_invalid_message(describe_error(error)))

    def _find_subject_error(self, message: IncomingMessage) -> str | None:
        capability = get_capability(message)
        if not _CAPABILITY_NAME.fullmatch(capability):
            return "The subject doesn't name a capability."
        # Without this check, a worker could make the ledger publish to any subject.
        if not message.reply_to.startswith(self._subjects.get_inbox_prefix(capability) + "."):
            return "The reply subject is not under this capability's inbox."
        return None
