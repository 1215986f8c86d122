"""A mock model provider on loopback that serves a script's replies in OpenAI's wire format.

with Provider(lambda request: Reply("Hello.")) as provider:
    ...  # an engine of `provider.engine`, or any OpenAI client at `provider.base_url`
    assert provider.requests[0].messages
"""

import asyncio
import json
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, cast

from aiohttp import web

from recibo_gateway.errors import GatewayError
from recibo_gateway.providers.errors import InvalidRequestError
from recibo_gateway.providers.model_request import ModelOperation, ModelRequest
from recibo_testing.fake_provider import gateway_emulation, replies
from recibo_testing.fake_provider.replies import Json, Reply, Request, ToolCall
from recibo_testing.fake_provider.reply_journal import ReplyJournal
from recibo_testing.fake_provider.response_store import ContinuationScope, ResponseStore

__all__ = ["Provider", "Reply", "Request", "Script", "ToolCall"]

type Script = Callable[[Request], Reply | str]
"""A script must not block, because all requests share one thread. To delay a reply, set `Reply.hold`."""

MAX_BODY_BYTES = 64 * 2**20
HOLD_POLL_INTERVAL_SECONDS = 0.01


class Provider:
    """A mock OpenAI-compatible server on loopback. Use it as a context manager.

    The server runs on a dedicated thread, so both synchronous and asynchronous tests can use it.

    Args:
        script: A function from a `Request` to a `Reply`, or to the reply's text. It must not block. If it raises an
            exception, the response is a 400.
        port: The TCP port. The default, 0, selects a free port.

    Attributes:
        script: The current script, which may be replaced at any time.
        port: The bound port, once the context is entered.
        requests: Every request that reached the script, oldest first.

    Raises:
        OSError: On entering the context, if `port` can't be bound.
    """

    paths: tuple[str, ...] = ("/v1/chat/completions", "/v1/responses", "/v1/embeddings")

    def __init__(self, script: Script = lambda request: "Hello.", *, port: int = 0) -> None:
        self.script = script
        self.port = port
        self.requests: list[Request] = []
        self.reply_journal = ReplyJournal()
        self.engine_policies = gateway_emulation.EnginePolicies()
        self._response_stores = defaultdict[ContinuationScope, ResponseStore](ResponseStore)

    @property
    def base_url(self) -> str:
        """The base URL for an OpenAI client."""
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def gateway_url(self) -> str:
        """The URL that a `Mesh` uses in place of the gateway's. Errors are retried and reported as by the gateway."""
        return f"http://127.0.0.1:{self.port}{gateway_emulation.PATH_PREFIX}"

    @property
    def engine(self) -> dict[str, Any]:
        """The provider's entry for `engines` in recibo.yaml."""
        return {"provider": "openai-compatible", "model": "scripted", "base_url": self.base_url}

    def seen(self, text: str) -> list[Request]:
        """Find requests by the text of their messages.

        Args:
            text: The substring to search for.

        Returns:
            The requests whose messages contain `text`, oldest first.
        """
        return [request for request in list(self.requests) if text in request.text]

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="provider", daemon=True)
        self._thread.start()
        self._run_on_loop(self._start_server())
        return self

    def __exit__(self, *_: object) -> None:
        self._run_on_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_on_loop[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.add_routes([web.post(path, self._handle_request) for path in self.paths])
        app.add_routes(
            [web.post(gateway_emulation.PATH_PREFIX + path, self._serve_as_gateway) for path in Provider.paths]
        )
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _handle_request(self, http_request: web.Request) -> web.StreamResponse:
        request = await self._read_request(http_request)
        self.requests.append(request)
        reply = self._run_script(request)
        try:
            documents = self._render_documents(request, reply)
            if request.body.get("stream") and reply.status < 400:
                return await _send_stream(http_request, reply, documents)
            return await _send_response(http_request, reply, documents[0])
        except asyncio.CancelledError, ConnectionError:
            request.abandoned.set()
            raise

    async def _serve_as_gateway(self, http_request: web.Request) -> web.StreamResponse:
        request = await self._read_request(http_request)
        is_stream = bool(request.body.get("stream"))
        documents: list[Json] = []

        async def send_request(engine_request: Request) -> Reply:
            self.requests.append(engine_request)
            reply = self._run_script(engine_request)
            if gateway_emulation.is_failure(reply, is_stream):
                await _wait_for_hold_event(reply)
            return reply

        try:
            operation = cast(ModelOperation, request.path.split("/")[2])
            model_request = ModelRequest.parse(operation, await http_request.read())
            chain = self.engine_policies.list_fallback_chain(request.headers.get("authorization", ""), model_request)
            if entry := self.reply_journal.take_entry(request):
                engine, reply, documents = chain[0], entry.reply, entry.documents
            else:
                received_at = time.monotonic()
                engine, reply = await gateway_emulation.request_with_fallback(request, chain, send_request)
                documents = self._render_documents(request, reply)
                self.reply_journal.add_reply(request, reply, documents, received_at)
            if is_stream and reply.status < 400:
                stream_error = gateway_emulation.build_broken_stream_error(engine)
                return await _send_stream(http_request, reply, documents, stream_error)
            return await _send_response(http_request, reply, documents[0])
        except (GatewayError, InvalidRequestError) as cause:
            error = GatewayError.from_exception(cause)
            headers = {"Content-Type": "application/json", "x-should-retry": "false"}
            return web.Response(body=error.encode_body(), status=error.status, headers=headers)
        except asyncio.CancelledError, ConnectionError:
            if documents and not is_stream:  # A client may act on a stream's first part, and then disconnect.
                self.reply_journal.record_lost_reply(request)
            request.abandoned.set()
            raise

    async def _read_request(self, http_request: web.Request) -> Request:
        headers = {name.lower(): value for name, value in http_request.headers.items()}
        path, body = http_request.path.removeprefix(gateway_emulation.PATH_PREFIX), await http_request.json()
        try:
            return Request(
                path, headers, self._get_response_store(headers).expand_body(body) if path == "/v1/responses" else body
            )
        except GatewayError as error:
            exception_type = web.HTTPNotFound if error.status == 404 else web.HTTPBadRequest
            raise exception_type(text=error.encode_body().decode(), content_type="application/json") from None

    def _get_response_store(self, headers: Mapping[str, str]) -> ResponseStore:
        return self._response_stores[self.reply_journal.get_continuation_scope(headers)]

    def _render_documents(self, request: Request, reply: Reply) -> list[Json]:
        documents = _render_documents(request, reply)
        self._get_response_store(request.headers).add_response(request.body, documents[-1])
        return documents

    def _run_script(self, request: Request) -> Reply:
        try:
            reply = self.script(request)
        except Exception as error:
            traceback.print_exc()
            # Not a 500, because clients would retry it and hide the script's error.
            return Reply(f"The provider's script raised {error!r}.", status=400)
        return Reply(reply) if isinstance(reply, str) else reply


def _render_documents(request: Request, reply: Reply) -> list[Json]:
    """Return the chunks of a stream, or else the one response body."""
    if reply.status >= 400:
        return [replies.render_error(reply)]
    if request.is_responses_api:
        return replies.render_responses_documents(request, reply)
    if request.body.get("stream"):
        return list(replies.render_chunks(request, reply))
    render = replies.render_embeddings if request.path.endswith("/embeddings") else replies.render_completion
    return [render(request, reply)]


async def _send_response(http_request: web.Request, reply: Reply, document: Json) -> web.Response:
    await _wait_for_hold_event(reply)
    if reply.break_after is not None:
        _close_connection(http_request)
    if reply.status >= 400:
        headers = {} if reply.retry_after is None else {"Retry-After": f"{reply.retry_after:g}"}
        return web.json_response(document, status=reply.status, headers=headers)
    return web.json_response(document)


async def _send_stream(
    http_request: web.Request, reply: Reply, documents: list[Json], error: GatewayError | None = None
) -> web.StreamResponse:
    """Stream `reply`. At its `break_after`, send `error` as the last event or, with none, close the connection."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    frames = [f"data: {json.dumps(document)}\n\n" for document in documents]
    if is_responses_api := http_request.path.endswith("/responses"):
        frames = [f"event: {event['type']}\n{frame}" for event, frame in zip(documents, frames, strict=True)]
    else:
        frames.append("data: [DONE]\n\n")
    for chunk_index, frame in enumerate(frames):
        if chunk_index == reply.hold_after:
            await _wait_for_hold_event(reply)
        await response.prepare(http_request)
        if chunk_index == reply.break_after:
            if error:
                await response.write(error.encode_frame("responses" if is_responses_api else "chat"))
            else:
                _close_connection(http_request)
            break
        await response.write(frame.encode())
    return response


async def _wait_for_hold_event(reply: Reply) -> None:
    # Polled, so that hundreds of held replies don't take a thread each.
    while reply.hold and not reply.hold.is_set():
        await asyncio.sleep(HOLD_POLL_INTERVAL_SECONDS)


def _close_connection(http_request: web.Request) -> None:
    if http_request.transport:
        http_request.transport.close()
