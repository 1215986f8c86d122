"""The gateway's HTTP layer. It is plain ASGI, because a framework would use much of the gateway's latency budget."""

import asyncio
import time
from typing import Any

from recibo_contracts import limits
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Unavailable
from recibo_gateway.auth import GatewayAuthenticator
from recibo_gateway.budget import BudgetReservation
from recibo_gateway.continuation_store import ContinuationStore
from recibo_gateway.engine_registry import EngineRegistry
from recibo_gateway.errors import GatewayError
from recibo_gateway.providers.errors import InvalidRequestError
from recibo_gateway.providers.model_request import ModelOperation, ModelRequest
from recibo_gateway.rate_limiter import RateLimiter
from recibo_gateway.request_handler import ModelRequestHandler
from recibo_gateway.request_log import RequestLog
from recibo_gateway.request_span import export_request_span
from recibo_gateway.response_cache import ResponseCache
from recibo_gateway.response_matching import is_resent_request
from recibo_platform.database.query import Session
from recibo_platform.observability import tracing
from recibo_platform.observability.logging import log
from recibo_platform.runtime.request_memory import (
    BodyTooLarge,
    ClientDisconnected,
    TooManyValues,
    TransferTooSlow,
    read_request_body,
)

_BODY_COPY_COUNT = 2
"""The provider's request, and its translation or the socket's buffer."""
_OPERATIONS_BY_PATH: dict[str, ModelOperation] = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/embeddings": "embeddings",
}


class AsgiResponseWriter:
    def __init__(self, send: Any) -> None:
        self._send = send
        self.started = False
        self.sent_chunks: list[bytes] | None = None
        """The body so far, if the request's span is exported."""

    async def send_frames(self, frames: bytes, more_body: bool = True) -> None:
        if not self.started:
            await self._send_headers(200, [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")])
        await self._send_chunk(frames, more_body)

    async def send_body(self, body: bytes, status: int = 200) -> None:
        # The gateway has already retried, and a client's own retries would multiply the provider's requests.
        headers = [(b"content-type", b"application/json"), (b"x-should-retry", b"false")]
        await self._send_headers(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self._send_chunk(body, more_body=False)

    async def send_error(self, error: GatewayError, operation: ModelOperation | None) -> None:
        await (
            self.send_frames(error.encode_frame(operation), more_body=False)
            if self.started
            else self.send_body(error.encode_body(), error.status)
        )

    async def _send_chunk(self, chunk: bytes, more_body: bool) -> None:
        if self.sent_chunks is not None:
            self.sent_chunks.append(chunk)
        await self._send({"type": "http.response.body", "body": chunk, "more_body": more_body})

    async def _send_headers(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})


class GatewayApplication:
    def __init__(
        self,
        workspace: Workspace,
        database: Session,
        engines: EngineRegistry,
        rate_limiter: RateLimiter,
        cache: ResponseCache,
    ) -> None:
        self._workspace = workspace
        self._database = database
        self._authenticator = GatewayAuthenticator(database, workspace)
        self._engines = engines
        self._rate_limiter = rate_limiter
        self._cache = cache

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        response = AsgiResponseWriter(send)
        try:
            await self._handle_request(scope, receive, response)
        except TransferTooSlow:
            raise  # The response has started, and the caller isn't reading it.
        except Exception as error:
            if not isinstance(error, GatewayError | InvalidRequestError | Unavailable):
                log.exception("request failed")
            await response.send_error(GatewayError.from_exception(error), _OPERATIONS_BY_PATH.get(scope["path"]))

    async def _handle_request(self, scope: Any, receive: Any, response: AsgiResponseWriter) -> None:
        started_at = time.time()
        operation = _OPERATIONS_BY_PATH.get(scope["path"])
        if operation is None or scope["method"] != "POST":
            raise GatewayError("model_rejected", f"The gateway serves only POST {', '.join(_OPERATIONS_BY_PATH)}.", 404)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        caller = await self._authenticator.authenticate_token(headers.get("authorization", "").partition(" ")[2])
        request = ModelRequest.parse(operation, await _read_body(receive, headers))
        budget = self._workspace.get_budget(caller.flow, caller.receipt.policy.budget)
        request_log = RequestLog(self._database, caller, request, self._workspace.engines)
        if caller.makes_nested_calls and is_resent_request(headers):
            await request_log.discard_unreceived_response()
        reservation = BudgetReservation(self._database, caller, request_log, budget)
        continuations = ContinuationStore(self._database, caller)
        handler = ModelRequestHandler(
            caller, request, request_log, reservation, self._rate_limiter, self._cache, continuations, response
        )
        if tracing.is_exported(tracing.TraceContext(caller.receipt.traceparent)):
            response.sent_chunks = []
        # After the body, the only ASGI message is the client's disconnection.
        disconnection = asyncio.ensure_future(receive()) if caller.makes_nested_calls else None
        try:
            unsent_content = await handler.run(self._engines)
            if disconnection and disconnection.done():
                await request_log.record_disconnection()
            terminator = b"data: [DONE]\n\n" if operation == "chat" else b""
            await (
                response.send_frames(unsent_content + terminator, more_body=False)
                if request.is_streaming
                else response.send_body(unsent_content)
            )
        finally:
            if disconnection:
                disconnection.cancel()
            if response.sent_chunks is not None:
                content, engines = b"".join(response.sent_chunks), self._workspace.engines
                export_request_span(caller, headers, request.body, content, request_log, engines, started_at)


async def _read_body(receive: Any, headers: dict[str, str]) -> bytes:
    content_length = int(headers["content-length"]) if "content-length" in headers else None
    try:
        return await read_request_body(receive, content_length, limits.MAX_PAYLOAD_BYTES, _BODY_COPY_COUNT)
    except TooManyValues as error:
        raise GatewayError("model_rejected", str(error), 413) from None
    except BodyTooLarge:
        message = f"The request body exceeds {limits.MAX_PAYLOAD_BYTES // limits.MIB} MiB."
        raise GatewayError("model_rejected", message, 413) from None
    except (ClientDisconnected, TransferTooSlow) as error:
        raise GatewayError("model_unavailable", str(error), 408) from None
