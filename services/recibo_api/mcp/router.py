"""The MCP route. Each tool checks its own roles, so the route accepts any authenticated principal."""

import contextlib
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recibo_api.auth.roles import AnyPrincipal
from recibo_api.cors import CorsPolicy
from recibo_api.exposure.public_url import find_base_url
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_api.mcp.http_server import RPC_REQUEST_SCOPE_KEY, create_session_manager
from recibo_api.mcp.tools import McpToolHandler
from recibo_api.parsing.request_body import parse_rpc_body
from recibo_api.routers.common import create_router
from recibo_contracts.errors import Forbidden
from recibo_platform.config.settings import Settings


@contextlib.asynccontextmanager
async def open_mcp_router(
    target_service: ExposedTargetService, server_name: str, settings: Settings, cors_policy: CorsPolicy
) -> AsyncIterator[APIRouter]:
    """Yield the router, and run the SDK's session manager until the context exits."""
    session_manager = create_session_manager(server_name, McpToolHandler(target_service, settings.mcp_wait))
    router = create_router(include_in_schema=False)

    @router.post("/mcp")
    async def dispatch_rpc_request(request: Request, _: AnyPrincipal) -> Response:
        _check_origin(request, settings, cors_policy)
        body = await request.body()
        request.scope[RPC_REQUEST_SCOPE_KEY] = parse_rpc_body(body)
        return _DelegatedResponse(session_manager.handle_request, body)

    async with session_manager.run():
        yield router


def _check_origin(request: Request, settings: Settings, cors_policy: CorsPolicy) -> None:
    """Raise `Forbidden` for a browser's request from a foreign origin, which MCP requires against DNS rebinding."""
    if (origin := request.headers.get("origin")) is None or cors_policy.is_allowed_origin(origin):
        return
    base_url = urlsplit(find_base_url(settings.public_url, request.headers.get("host", "")) or "")
    if origin.lower() != f"{base_url.scheme}://{base_url.netloc}".lower():
        raise Forbidden(f"The origin {origin[:100]!r} is neither that of RECIBO_PUBLIC_URL nor in RECIBO_CORS_ORIGINS.")


class _DelegatedResponse(Response):
    """Lets an ASGI application respond to a request whose body has already been read."""

    def __init__(self, app: ASGIApp, request_body: bytes) -> None:
        super().__init__()
        self._app = app
        self._request_body = request_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread_messages: list[Message] = [{"type": "http.request", "body": self._request_body}]

        async def replay_body() -> Message:
            return unread_messages.pop() if unread_messages else await receive()

        await self._app(scope, replay_body, send)
