"""Submits an outbox row to the API's own ASGI application, so that every rule of an HTTP request applies to it."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple, override

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.types import ASGIApp, Message

from recibo_api.auth.authenticator import Authenticator
from recibo_api.auth.middleware import MAX_BODY_BYTES
from recibo_api.error_handlers import get_http_status
from recibo_api.operations.execution_starter import compute_request_key
from recibo_api.outbox.table import MAX_INLINE_BODY_BYTES, ClaimedRow, OutboxTable
from recibo_api.parsing.idempotency_key import unquote_key
from recibo_contracts.calls.models import Principal
from recibo_contracts.config.outboxes import OutboxEntry
from recibo_contracts.errors import Forbidden, InvalidPayload, NotFound, ReciboError, describe_error
from recibo_contracts.outbox import OutboxAddress
from recibo_platform.database import queries
from recibo_platform.database.query import Session

OUTBOX_PRINCIPAL_PREFIX = "outbox:"
type AppFactory = Callable[[Authenticator], ASGIApp]


class ApiResponse(NamedTuple):
    status: int
    execution_id: str | None = None
    error: str | None = None


class _FixedAuthenticator(Authenticator):
    """The permission to write to the table is the credential, so every request has the outbox's principal."""

    def __init__(self, principal: Principal) -> None:
        self._principal = principal

    @override
    async def authenticate_token(self, token: str) -> Principal:
        return self._principal


class RowSender:
    def __init__(
        self, name: str, entry: OutboxEntry, table: OutboxTable, database: Session, create_app: AppFactory
    ) -> None:
        self._name = name
        self._entry = entry
        self._table = table
        self._database = database
        self._create_app = create_app
        self._large_body_lock = asyncio.Lock()

    async def send_row(self, row: ClaimedRow) -> ApiResponse:
        try:
            address = _parse_address(row)
            principal = self._build_principal(address.tenant)
            if address.signal:
                execution_id = await self._find_execution_id(address, principal)
                path, key = f"/v1/executions/{execution_id}/signals/{address.signal}", address.signal_key
            else:
                path, key = f"/v1/flows/{address.flow}/executions", address.start_key
            headers = {"authorization": "Bearer outbox", "idempotency-key": key, "traceparent": row.traceparent}
            # The API rejects an oversized body by its declared length, so such a body is never read.
            is_large = MAX_INLINE_BODY_BYTES < row.body_bytes <= MAX_BODY_BYTES
            async with self._large_body_lock if is_large else contextlib.nullcontext():
                body = (await self._table.fetch_body(row.id) if is_large else row.body or "").encode()
                headers["content-length"] = str(len(body) or row.body_bytes)
                return await _post_request(self._create_app(_FixedAuthenticator(principal)), path, headers, body)
        except ReciboError as error:
            return ApiResponse(get_http_status(error), error=describe_error(error))

    def _build_principal(self, tenant: str | None) -> Principal:
        entry = self._entry
        if tenant not in (None, entry.tenant) and not entry.allow_any_tenant:
            raise Forbidden(f"The outbox '{self._name}' may not act for the tenant '{tenant}'.")
        name = entry.principal or OUTBOX_PRINCIPAL_PREFIX + self._name
        return Principal(name=name, roles=entry.roles, tenant=tenant or entry.tenant)

    async def _find_execution_id(self, address: OutboxAddress, principal: Principal) -> str | None:
        if not (address.flow and address.start_key):
            return address.execution_id
        request_key = compute_request_key(principal, address.flow, unquote_key(address.start_key))
        for execution_id, _ in await queries.executions.find_execution_by_request_key(self._database, key=request_key):
            if execution_id:
                return execution_id
        raise NotFound(f"{principal.name} has no execution of '{address.flow}' with this row's `start_key`.")


def _parse_address(row: ClaimedRow) -> OutboxAddress:
    try:
        return OutboxAddress.model_validate(row._asdict())
    except ValidationError as error:
        raise InvalidPayload(f"The row is not valid: {describe_error(error)}") from None


async def _post_request(app: ASGIApp, path: str, headers: dict[str, str | None], body: bytes) -> ApiResponse:
    status, response_body = 500, bytearray()

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        nonlocal status
        status = message.get("status", status)
        response_body.extend(message.get("body", b""))

    encoded_headers = [(name.encode(), value.encode()) for name, value in headers.items() if value]
    await app(
        {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": encoded_headers}, receive, send
    )
    response = from_json(response_body)
    if status < 300:
        return ApiResponse(status, response["execution_id"])
    return ApiResponse(status, error=response["detail"])
