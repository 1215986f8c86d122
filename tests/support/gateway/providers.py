"""The test kit's scripted provider, extended with Anthropic's and Google's formats and with API key checks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from recibo_testing.fake_provider import server
from recibo_testing.fake_provider.replies import Json, Reply, Request
from tests.support.gateway.wire_formats import anthropic, google, openai

PROVIDER_KINDS = ("openai", "anthropic", "google", "openai-compatible")
MODELS = dict(zip(PROVIDER_KINDS, ("gpt-5-mini", "claude-haiku-4-5", "gemini-2.5-flash", "scripted"), strict=True))
PROVIDER_API_KEY = "scripted-key-7c1d0b6e44aa"
API_KEY_VARIABLE = "SCRIPTED_KEY"


@dataclass(frozen=True)
class RawReply(Reply):
    """A reply whose `text` is sent unchanged as the whole response body."""

    headers: Mapping[str, str] = field(default_factory=dict)


class MultiFormatProvider(server.Provider):
    paths = (*server.Provider.paths, "/v1/messages", "/v1beta/models/{action}")

    def build_engine_config(self, kind: str) -> dict[str, Any]:
        url = self.base_url if kind.startswith("openai") else self.base_url.removesuffix("/v1")
        return {"provider": kind, "model": MODELS[kind], "base_url": url, "api_key_env": API_KEY_VARIABLE}

    def _run_script(self, request: Request) -> Reply:
        wire_format, key = (
            _get_wire_format(request.path),
            request.headers.get("authorization", "").removeprefix("Bearer "),
        )
        if wire_format is None:
            invalid_key_reply = Reply(f"Incorrect API key provided: {key[:12]}***.", status=401, code="invalid_api_key")
            if error := openai.find_request_error(request):
                reply: Reply = RawReply(error[1], status=error[0])
            else:
                reply = super()._run_script(request) if key == PROVIDER_API_KEY else invalid_key_reply
        elif request.headers.get(wire_format.KEY_HEADER) != PROVIDER_API_KEY:
            reply = wire_format.INVALID_KEY_REPLY
        else:
            reply = (
                Reply(request_error, status=400)
                if (request_error := wire_format.find_request_error(request))
                else super()._run_script(request)
            )
        if isinstance(reply, RawReply):
            raise _RawReplyInterrupt(reply)
        return reply

    def _render_documents(self, request: Request, reply: Reply) -> list[Json]:
        documents = super()._render_documents(request, reply)
        has_output = request.is_responses_api and reply.status < 400
        return openai.add_reasoning_item(request, documents) if has_output else documents

    async def _handle_request(self, http: web.Request) -> web.StreamResponse:
        try:
            wire_format = _get_wire_format(http.path)
            return await (self._serve_wire_format(wire_format, http) if wire_format else super()._handle_request(http))
        except _RawReplyInterrupt as interrupt:
            (raw_reply,) = interrupt.args
            return web.Response(body=raw_reply.text.encode(), status=raw_reply.status, headers=raw_reply.headers)

    async def _serve_wire_format(self, wire_format: Any, http: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = wire_format.Request(http.path, headers, await http.json())
        self.requests.append(request)
        reply = self._run_script(request)
        if reply.status >= 400:
            has_retry_header = wire_format is anthropic and reply.retry_after is not None
            retry_headers = {"retry-after": f"{reply.retry_after:g}"} if has_retry_header else {}
            return web.json_response(wire_format.build_error_body(reply), status=reply.status, headers=retry_headers)
        if not (request.body.get("stream") or http.query.get("alt") == "sse"):
            await server._wait_for_hold_event(reply)
            if reply.break_after is not None:
                server._close_connection(http)
            return web.json_response(wire_format.build_response_body(request, reply))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        for event_index, event in enumerate(wire_format.generate_stream_events(request, reply)):
            if event_index == reply.hold_after:
                await server._wait_for_hold_event(reply)
            await response.prepare(http)
            if event_index == reply.break_after:
                server._close_connection(http)
                break
            await response.write(wire_format.format_sse_frame(event).encode())
        return response


class _RawReplyInterrupt(Exception):
    pass


def _get_wire_format(path: str) -> Any:
    return anthropic if path == "/v1/messages" else google if path.startswith("/v1beta/") else None
