"""Limits the streams and other waiting requests of one replica to those that fit its memory."""

from collections import Counter

from starlette.types import ASGIApp, Receive, Scope, Send

from recibo_api.auth.middleware import PRINCIPAL_SCOPE_KEY, TOKEN_PRINCIPAL_SCOPE_KEY
from recibo_api.error_handlers import build_problem_response
from recibo_api.streaming.event_stream_response import DEFERRED_RESPONSES_SCOPE_KEY, EventStreamResponse
from recibo_contracts.limits import MIB
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_BODY_BYTES

_RESERVED_BYTES = 256 * MIB
"""The memory of an idle API, and of the requests that don't wait."""
_BYTES_PER_STREAM = 64 * 1024
_MIN_STREAM_LIMIT = 100
_MAX_RATIO_TO_FREE = 9
"""A principal may hold this many times the free capacity, so one principal gets 90% of the limit."""
_REQUEST_BYTES_PER_STREAM = 16 * 1024
"""A waiting request retains several copies of its headers and body, so each such part counts as another stream."""
_STREAM_PATH_SUFFIXES = ("/events", "/stream", "/wait", "/join")
_PROTOCOL_PATH_PREFIXES = ("/v1/a2a/", "/v1/mcp")


def compute_stream_limit(memory_limit_bytes: int) -> int:
    return max((memory_limit_bytes - _RESERVED_BYTES) // _BYTES_PER_STREAM, _MIN_STREAM_LIMIT)


class StreamLimitMiddleware:
    """Responds with 429, before any handler runs, to a request that can wait and exceeds its principal's share."""

    def __init__(self, app: ASGIApp, stream_limit: int) -> None:
        self._app = app
        self._stream_limit = stream_limit
        self._total_count = 0
        self._counts_by_principal = Counter[tuple[str | None, str]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (PRINCIPAL_SCOPE_KEY in scope and (weight := _compute_weight(scope))):
            return await self._app(scope, receive, send)
        principal, counts = scope.get(TOKEN_PRINCIPAL_SCOPE_KEY, scope[PRINCIPAL_SCOPE_KEY]), self._counts_by_principal
        key = principal.tenant, principal.name
        free_count = self._stream_limit - self._total_count
        if weight > free_count or counts[key] >= _MAX_RATIO_TO_FREE * free_count:
            detail = (
                f"This API replica has {self._total_count:,} streams and waiting requests, and {principal.name} has "
                f"{counts[key]:,} of them. Its limit is {self._stream_limit:,}, of which a part is reserved for other "
                "principals. Close streams, add replicas, or raise the replica's memory limit."
            )
            return await build_problem_response(429, detail)(scope, receive, send)
        self._total_count += weight
        counts[key] += weight
        responses: list[EventStreamResponse] = []
        scope[DEFERRED_RESPONSES_SCOPE_KEY] = responses
        try:
            await self._app(scope, receive, send)
            return await responses.pop().send_stream(receive, send) if responses else None
        finally:
            self._total_count -= weight
            counts[key] -= weight
            if not counts[key]:
                del counts[key]


def _compute_weight(scope: Scope) -> int:
    """Return the number of streams that the request counts as, which is 0 if the request can't wait."""
    path, headers = scope["path"], dict(scope["headers"])
    is_protocol_request = path.startswith(_PROTOCOL_PATH_PREFIXES) and scope["method"] == "POST"
    if not (b"prefer" in headers or path.endswith(_STREAM_PATH_SUFFIXES) or is_protocol_request):
        return 0
    # A larger body has a reservation in the budget for payloads.
    body_bytes = (
        MAX_UNBUDGETED_BODY_BYTES if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
    )
    head_bytes = len(scope["query_string"]) + sum(len(name) + len(value) for name, value in scope["headers"])
    return 1 + (head_bytes + min(body_bytes, MAX_UNBUDGETED_BODY_BYTES)) // _REQUEST_BYTES_PER_STREAM
