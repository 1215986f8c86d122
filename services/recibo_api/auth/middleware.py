"""Authenticates each request, and enforces the size and nesting limits of its body before the body is parsed."""

from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recibo_api.auth.authenticator import AuthenticationError, Authenticator
from recibo_api.auth.tenant_selection import select_tenant
from recibo_api.error_handlers import HandlerDenial, build_problem_response
from recibo_api.parsing.json_limits import find_limit_violation
from recibo_contracts import limits
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden, InvalidPayload, Unavailable
from recibo_contracts.tenants import TENANT_HEADER
from recibo_platform.runtime.request_memory import (
    BodyTooLarge,
    ClientDisconnected,
    MemoryLimitExceeded,
    TransferTooSlow,
    read_request_body,
)

MAX_BODY_BYTES = limits.MAX_PAYLOAD_BYTES + 64 * 1024
PUBLIC_PATHS = ("/openapi.json", "/ok")
LARGE_BODY_CHECK_SCOPE_KEY = "large_body_check"
"""The ASGI scope's key for an async function that is called before a large body is read, and may reject it."""
PRINCIPAL_SCOPE_KEY = "principal"
TOKEN_PRINCIPAL_SCOPE_KEY = "token_principal"
"""The ASGI scope's key for the token's own principal. It is set only if a header selects a tenant."""
_BODY_COPY_COUNT = 4
"""The encoded input, its blocks, the statement's parameter and the driver's buffer."""


class AuthMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        authenticate_project_user: Callable[[Scope], Awaitable[Principal]] | None = None,
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._authenticate_project_user = authenticate_project_user

    async def _authenticate(self, scope: Scope, headers: dict[bytes, bytes]) -> Principal:
        """Recibo's own tokens come first, so they reach no user code and work while the auth service is down."""
        try:
            return await self._authenticator.authenticate_token(_parse_bearer_token(headers))
        except AuthenticationError:
            if self._authenticate_project_user is None:
                raise
        return await self._authenticate_project_user(scope)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            if scope["path"] not in PUBLIC_PATHS:
                principal = await self._authenticate(scope, headers)
                if (tenant := headers.get(TENANT_HEADER.lower().encode())) is not None:
                    scope[TOKEN_PRINCIPAL_SCOPE_KEY] = principal
                    principal = select_tenant(principal, tenant.decode("latin-1"))
                scope[PRINCIPAL_SCOPE_KEY] = principal
        except HandlerDenial as error:
            return await error.build_response()(scope, receive, send)
        except Forbidden as error:
            return await build_problem_response(403, str(error))(scope, receive, send)
        except InvalidPayload as error:
            return await build_problem_response(422, str(error))(scope, receive, send)
        except AuthenticationError as error:
            return await build_problem_response(401, str(error), {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        except Unavailable as error:
            return await build_problem_response(503, str(error))(scope, receive, send)
        content_length = int(headers[b"content-length"]) if b"content-length" in headers else None
        if content_length and content_length > MAX_BODY_BYTES:
            return await build_problem_response(413, _format_size_error(f"{content_length:,}"))(scope, receive, send)
        if scope["method"] == "GET":  # No handler reads its body, and a stream discards it.
            return await self._app(scope, receive, send)
        is_body_read = False

        async def receive_within_limits() -> Message:
            nonlocal is_body_read
            if is_body_read:
                return await receive()
            is_body_read = True
            return await _receive_body(scope, receive, content_length)

        # Every body is parsed as JSON, because `curl -d` sends a form's content type by default.
        scope["headers"] = [(b"content-type", b"application/json"), *scope["headers"]]
        return await self._app(scope, receive_within_limits, send)


async def _receive_body(scope: Scope, receive: Receive, content_length: int | None) -> Message:
    """Return the whole body as one message."""
    try:
        body = await read_request_body(
            receive,
            content_length,
            MAX_BODY_BYTES,
            _BODY_COPY_COUNT,
            scope.get(LARGE_BODY_CHECK_SCOPE_KEY),
            is_execution_payload=True,
        )
    except ClientDisconnected:
        return {"type": "http.disconnect"}
    except MemoryLimitExceeded as error:
        # A fixed limit is reported first, because a higher memory limit would not admit such a body.
        raise HTTPException(413, find_limit_violation(error.body) or str(error)) from None
    except BodyTooLarge as error:
        raise HTTPException(413, _format_size_error(f"at least {error.byte_count:,}")) from None
    except TransferTooSlow as error:
        raise HTTPException(408, str(error)) from None
    if violation := find_limit_violation(body):
        raise HTTPException(413, violation)
    return {"type": "http.request", "body": body}


def get_principal(request: Request) -> Principal:
    """Return the principal that `AuthMiddleware` authenticated. No role is checked."""
    principal: Principal = request.scope[PRINCIPAL_SCOPE_KEY]
    return principal


def _parse_bearer_token(headers: dict[bytes, bytes]) -> str:
    scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        # The LangGraph clients send their API key in this header, which they may also fill from the environment.
        token = headers.get(b"x-api-key", b"").decode("latin-1")
    if not token.strip():
        raise AuthenticationError("Send a token, as `Authorization: Bearer TOKEN`.")
    return token.strip()


def _format_size_error(size: str) -> str:
    return (
        f"The body is {size} bytes; the limit is {limits.MAX_PAYLOAD_BYTES:,} "
        f"({limits.MAX_PAYLOAD_BYTES // limits.MIB} MiB)."
    )
