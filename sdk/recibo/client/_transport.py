"""The client's HTTP transport: URL and token resolution, retries, and conversion of failures to `ApiError`."""

import os
import re
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any
lazy import asyncio

import httpx
from pydantic import BaseModel, ValidationError

from recibo._internal.dev_server_state import find_state
from recibo._internal.retry_after import parse_retry_after
from recibo.errors import ApiError
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.errors import SetupError, describe_error
from recibo_contracts.http import Problem
from recibo_contracts.tenants import TENANT_HEADER, TENANT_PATTERN, TENANT_RULE

CONNECT_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 60
INITIAL_RETRY_DELAY_SECONDS = 0.1
MAX_RETRY_DELAY_SECONDS = 1
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
GATEWAY_ERROR_STATUSES = (502, 503, 504)
UNSENT_REQUEST_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def resolve_url_and_token(url: str | None, token: str | None) -> tuple[str, str]:
    """Take each value from its argument, else from the environment, else from the running `recibo dev`.

    The token of `recibo dev` is used only with its own URL. Raise `SetupError` if a value is missing or malformed.
    """
    url = (url or os.environ.get("RECIBO_API_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("RECIBO_TOKEN", "")).strip()
    if not (url and token) and (dev_state := find_state()) and url in ("", dev_state["api_url"]):
        url, token = dev_state["api_url"], token or dev_state["token"]
    if not url:
        raise SetupError(
            "No mesh is running for this directory. Start one with `recibo dev` in a workspace, "
            "or set RECIBO_API_URL and RECIBO_TOKEN."
        )
    try:
        parsed_url = httpx.URL(url)
    except httpx.InvalidURL:
        parsed_url = httpx.URL()
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host or parsed_url.userinfo:
        raise SetupError("The API's URL (RECIBO_API_URL) must look like https://HOST or http://HOST:PORT.")
    if not token:
        raise SetupError(f"There is no token for {url}. Set RECIBO_TOKEN.")
    if not (token.isascii() and token.isprintable()):
        raise SetupError("The token (RECIBO_TOKEN) has a character that is invalid in an HTTP header. Copy it again.")
    return url, token


def resolve_tenant(tenant: str | None) -> str | None:
    """Return `tenant`, or else RECIBO_TENANT. An empty value is rejected, because it would select every tenant."""
    tenant = os.environ.get("RECIBO_TENANT") if tenant is None else tenant
    if tenant is not None and not re.fullmatch(TENANT_PATTERN, tenant):
        raise SetupError(f"The tenant (RECIBO_TENANT) is {tenant!r}, but must be {TENANT_RULE}.")
    return tenant


@dataclass(frozen=True)
class ApiRequest:
    method: str
    path: str
    query: Mapping[str, str | int | None] = field(default_factory=dict)
    headers: Mapping[str, str | None] = field(default_factory=dict)
    body: bytes | None = None
    wait_seconds: int = 0
    """The long-poll duration: the API may delay its response by up to this many seconds."""

    @property
    def is_idempotent(self) -> bool:
        return self.method == "GET" or "Idempotency-Key" in self.headers


@dataclass
class RetrySchedule:
    """The delays between the attempts of one request. Retries stop `timeout_seconds` after the first failure."""

    timeout_seconds: float
    retry_count: int = 0
    deadline: float | None = None

    def compute_next_delay(self, min_seconds: float = 0) -> float | None:
        """Return the seconds to wait before the next attempt, or None if it would start after the deadline."""
        now = time.monotonic()
        if self.deadline is None:
            self.deadline = now + self.timeout_seconds
        backoff_seconds = compute_backoff_delay(
            self.retry_count,
            initial_seconds=INITIAL_RETRY_DELAY_SECONDS,
            max_seconds=MAX_RETRY_DELAY_SECONDS,
            jitter=0.5,
        )
        self.retry_count += 1
        delay_seconds = max(backoff_seconds, min_seconds)
        return delay_seconds if now + delay_seconds < self.deadline else None


class ApiTransport:
    """Sends requests to the API.

    With `blocking`, the coroutines perform synchronous I/O and never suspend, so they need no event loop.
    """

    def __init__(
        self,
        url: str,
        token: str,
        retry_timeout_seconds: float,
        *,
        blocking: bool,
        on_behalf_of: str | None = None,
        tenant: str | None = None,
    ) -> None:
        self.url = url
        self.retry_timeout_seconds = retry_timeout_seconds
        self._on_behalf_of = on_behalf_of
        self._http = (httpx.Client if blocking else httpx.AsyncClient)(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"} | ({TENANT_HEADER: tenant} if tenant else {}),
            # Each long poll occupies a connection, so a connection limit would starve other requests.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2),
            # A proxy can't reach the local loopback interface, and must not receive the token.
            trust_env=httpx.URL(url).host not in LOOPBACK_HOSTS,
            # Plain HTTP needs no CA certificates, which are slow to load. An empty context trusts no certificate.
            verify=httpx.URL(url).scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    async def fetch_model[M: BaseModel](self, model_type: type[M], request: ApiRequest) -> M:
        response = await self.send_request(request)
        try:
            return model_type.model_validate_json(response.content)
        except ValidationError as error:
            message = f"{self.url} did not return a Recibo API response ({describe_error(error)}). Check the URL."
            raise ApiError(message, response.status_code) from None

    async def send_request(self, request: ApiRequest, *, stream: bool = False) -> httpx.Response:
        """Return a successful response, or raise `ApiError`.

        A request is retried only if it is idempotent or the API cannot have processed it.
        """
        retries, may_have_been_accepted = RetrySchedule(self.retry_timeout_seconds), False
        while True:
            try:
                response = await self._send_once(request, stream)
            except httpx.RequestError as error:
                failure, retry_after_seconds = self.create_unreachable_error(error), 0.0
                is_unprocessed = isinstance(error, UNSENT_REQUEST_ERRORS)
            else:
                if response.is_success:
                    return response
                failure = self._create_response_error(response)
                retry_after_seconds = parse_retry_after(response.headers.get("Retry-After", "")) or 0
                is_unprocessed = response.status_code == 429
                if not is_unprocessed and response.status_code not in GATEWAY_ERROR_STATUSES:
                    raise failure
            may_have_been_accepted |= not is_unprocessed and request.method != "GET"
            delay_seconds = (
                retries.compute_next_delay(retry_after_seconds) if is_unprocessed or request.is_idempotent else None
            )
            if delay_seconds is None:
                raise (
                    failure.with_message(f"{failure} {_describe_unknown_outcome(request)}")
                    if may_have_been_accepted
                    else failure
                )
            await self.sleep(delay_seconds)

    async def _send_once(self, request: ApiRequest, stream: bool) -> httpx.Response:
        headers = {
            "Content-Type": "application/json" if request.body else None,
            "Prefer": f"wait={request.wait_seconds}" if request.wait_seconds else None,
            **request.headers,
        }
        http_request = self._http.build_request(
            request.method,
            request.path,
            params=_drop_none_values({"on_behalf_of": self._on_behalf_of, **request.query}),
            headers=_drop_none_values(headers),
            content=request.body,
            timeout=httpx.Timeout(request.wait_seconds + RESPONSE_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
        )
        if isinstance(self._http, httpx.Client):
            response = self._http.send(http_request, stream=stream)
            if not response.is_success:
                response.read()
        else:
            response = await self._http.send(http_request, stream=stream)
            if not response.is_success:
                await response.aread()
        return response

    async def iterate_chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        """Yield the chunks of a streamed response body, and then close the response."""
        if isinstance(self._http, httpx.Client):
            try:
                for chunk in response.iter_bytes():
                    yield chunk
            finally:
                response.close()
        else:
            try:
                async for chunk in response.aiter_bytes():
                    yield chunk
            finally:
                await response.aclose()

    async def sleep(self, seconds: float) -> None:
        if isinstance(self._http, httpx.Client):
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def close(self) -> None:
        if isinstance(self._http, httpx.Client):
            self._http.close()
        else:
            await self._http.aclose()

    def create_unreachable_error(self, error: httpx.RequestError) -> ApiError:
        reason = str(error).rstrip(".") or type(error).__name__
        return ApiError(f"Can't reach the API at {self.url}: {reason}. Check the URL, and that the mesh is running.")

    def _create_response_error(self, response: httpx.Response) -> ApiError:
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            detail = (
                f"{self.url} returned {response.status_code} {response.reason_phrase} without a Recibo error body. "
                "Check the URL, and any proxy in front of the API."
            )
            return ApiError(detail, response.status_code)
        return ApiError(
            problem.detail,
            response.status_code,
            code=problem.code,
            summary=problem.summary,
            execution_id=problem.execution_id,
            schema=problem.json_schema,
            fields=problem.fields,
        )


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _describe_unknown_outcome(request: ApiRequest) -> str:
    if key := request.headers.get("Idempotency-Key"):
        return f"The request may have been accepted: repeating it is safe with the key '{key}'."
    return "The request may have been accepted: check whether it took effect before you repeat it."
