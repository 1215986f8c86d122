"""The ASGI application of the auth service. It turns every failure of a handler into a denial without credentials."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qsl

from langgraph_sdk import Auth
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from recibo_auth.conversion import InvalidResult
from recibo_auth.handlers import AuthHandlers
from recibo_contracts import auth_messages
from recibo_contracts.auth_messages import AuthenticateRequest, AuthorizeRequest, AuthResponse, Denial
from recibo_contracts.redaction import iterate_possible_secrets, redact_secrets, scoped_secrets
from recibo_contracts.serialization.exact_json import parse_json
from recibo_platform.config.user_imports import format_error_location
from recibo_platform.observability.logging import log

_PUBLIC_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-type", "user-agent", "origin")


def create_app(handlers: AuthHandlers, workspace_file: Path) -> Router:
    async def authenticate(request: Request) -> Response:
        message = AuthenticateRequest.model_validate_json(await request.body())
        values = [value for name, value in message.headers if name not in _PUBLIC_HEADERS]
        values += [value for _, value in parse_qsl(message.query_string)]
        with scoped_secrets.set(tuple(iterate_possible_secrets(values))):
            return await run_handler(lambda: handlers.authenticate(message), "authenticate", 401)

    async def authorize(request: Request) -> Response:
        message = AuthorizeRequest.model_validate(parse_json(await request.body()))
        with scoped_secrets.set(message.user.list_secrets()):
            return await run_handler(lambda: handlers.authorize(message), f"{message.resource}.{message.action}", 403)

    async def run_handler(call: Callable[[], Awaitable[AuthResponse]], name: str, assertion_status: int) -> Response:
        try:
            async with asyncio.timeout(auth_messages.HANDLER_TIMEOUT_SECONDS):
                body = (await call()).encode()
        except (Exception, SystemExit) as error:
            body = AuthResponse(denial=_build_denial(error, name, assertion_status, workspace_file)).encode()
        return Response(body, media_type="application/json")

    return Router(
        [
            Route(auth_messages.AUTHENTICATE_PATH, authenticate, methods=["POST"]),
            Route(auth_messages.AUTHORIZE_PATH, authorize, methods=["POST"]),
        ]
    )


def _build_denial(error: BaseException, name: str, assertion_status: int, workspace_file: Path) -> Denial:
    if isinstance(error, Auth.exceptions.HTTPException | HTTPException) and 400 <= error.status_code <= 599:
        detail = error.detail if isinstance(error.detail, str) else json.dumps(error.detail, default=str)
        headers = {key: redact_secrets(str(value)) for key, value in (error.headers or {}).items()}
        return Denial(status=error.status_code, detail=redact_secrets(detail), headers=headers)
    if isinstance(error, AssertionError):  # Handlers that were written for LangGraph's server deny with `assert`.
        return Denial(status=assertion_status, detail=f"The auth handler of {name} denied the request.")
    # Another exception's text may quote a credential that the handler fetched, which Recibo can't recognize.
    reason = str(error) if isinstance(error, InvalidResult) else type(error).__name__
    log.error("an auth handler failed", handler=name, reason=reason + format_error_location(error, workspace_file))
    if isinstance(error, TimeoutError):
        return Denial(status=503, detail=f"The auth handler of {name} timed out.")
    return Denial(status=500, detail=f"The auth handler of {name} failed. The auth service's log has the cause.")
