"""An attempt's HTTP client for a remote: one origin, no redirects or retries, bounded responses, masked errors."""

import contextlib
import functools
import json
import os
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import quote, unquote, unquote_plus

import httpx

from recibo._internal.retry_after import parse_retry_after
from recibo.adapters._tracing import get_trace_headers
from recibo.errors import InvalidOutput, NotApplied
from recibo.handlers import Context
from recibo_contracts import limits
from recibo_contracts.config.remotes import A2aFields, format_redacted_url, validate_url
from recibo_contracts.errors import ReciboError, describe_error
from recibo_contracts.redaction import mask_values

_MIN_CONNECT_TIMEOUT_SECONDS = 0.5
_MAX_CONNECT_TIMEOUT_SECONDS = 10.0
_MIN_RETRY_AFTER_SECONDS = 1.0
_MAX_ERROR_BODY_BYTES = 64 * 1024
_MAX_QUOTED_CHARS = 300
_MIN_PATH_SECRET_CHARS = 8
"""The minimum length of a masked URL path segment. Masking a shorter one, such as `pay`, would garble messages."""

_get_ssl_context = functools.cache(httpx.create_ssl_context)


class ConnectionFailedError(ReciboError):
    """No byte of the request was sent."""


class IncompleteResponseError(ReciboError):
    """The request may have been sent, but no complete response arrived."""


class HttpStatusError(ReciboError):
    """The remote responded with a status other than 2xx."""

    def __init__(self, message: str, response: httpx.Response) -> None:
        super().__init__(message)
        self.status = response.status_code
        delay_seconds = parse_retry_after(response.headers.get("Retry-After", ""))
        self.retry_after = None if delay_seconds is None else max(delay_seconds, _MIN_RETRY_AFTER_SECONDS)


class RemoteEndpoint:
    """A remote's URL and credentials. The constructor raises `NotApplied` if they are missing or invalid."""

    def __init__(self, description: str, url: str | None, url_variable: str | None, entry: A2aFields) -> None:
        self.name = f"{description} at {format_redacted_url(url, url_variable)}"
        raw_url = url or self._read_variable(url_variable or "")
        try:
            self.url = httpx.URL(validate_url(raw_url))
        except ValueError, httpx.InvalidURL:
            reason = "is not an ASCII URL that starts with http:// or https://, with no user or password"
            raise NotApplied(f"The address of {description[0].lower()}{self.name[1:]} {reason}.", retry=False) from None
        self._headers = {header: self._read_variable(name) for header, name in entry.headers_env.items()}
        secrets = {raw_url, *self._headers.values(), *_extract_url_secrets(self.url)}
        # Also mask the credentials that follow a scheme such as `Basic`.
        secrets |= {value.partition(" ")[2] for value in self._headers.values()}
        if entry.token_env:
            secrets.add(token := self._read_variable(entry.token_env))
            self._headers["Authorization"] = f"Bearer {token}"
        escaped = {
            escaped_secret
            for secret in secrets
            for escaped_secret in (json.dumps(secret)[1:-1], quote(secret, safe=""))
        }
        self._secrets = secrets | escaped | {secret.replace("/", "\\/") for secret in secrets}

    def _read_variable(self, name: str) -> str:
        if not (value := os.environ.get(name, "").strip()):
            raise NotApplied(f"{self.name} needs the variable {name}, which is not set for its worker.", retry=False)
        if not (value.isascii() and value.isprintable()):
            raise NotApplied(f"{self.name} needs one line of ASCII in the variable {name}.", retry=False)
        return value

    def sanitize_text(self, remote_text: str) -> str:
        """Mask and truncate text from the remote, which may echo the secrets in the request."""
        text = " ".join(mask_values(remote_text, self._secrets).split())
        return text if len(text) <= _MAX_QUOTED_CHARS else text[: _MAX_QUOTED_CHARS - 1] + "…"

    def create_client(self, ctx: Context, headers: Mapping[str, str]) -> httpx.AsyncClient:
        """Return a client for one attempt, which sends `headers`, the call's ids and the credentials.

        Attempts share no connections, because a connection that the server closed while idle would leave an effect in
        doubt.
        """
        id_headers = {
            "Recibo-Conversation-Id": quote(ctx.conversation_id, safe=""),
            "Recibo-Execution-Id": ctx.execution_id,
            "Recibo-Delegation-Id": ctx.delegation_id,
            "Recibo-Attempt": str(ctx.attempt),
            "Recibo-Deadline": ctx.deadline.isoformat(timespec="milliseconds"),
        }
        # The connect timeout expires before the attempt's deadline, while it is still certain that nothing was sent.
        remaining_seconds = (ctx.deadline - datetime.now(UTC)).total_seconds()
        connect_timeout = min(max(remaining_seconds / 2, _MIN_CONNECT_TIMEOUT_SECONDS), _MAX_CONNECT_TIMEOUT_SECONDS)
        return httpx.AsyncClient(
            transport=_SingleOriginTransport(self),
            headers={"Accept-Encoding": "identity", **headers, **id_headers, **get_trace_headers(), **self._headers},
            timeout=httpx.Timeout(None, connect=connect_timeout),
            follow_redirects=False,
            trust_env=False,
        )


class _SingleOriginTransport(httpx.AsyncBaseTransport):
    """Sends every request to the endpoint's origin.

    The transport raises Recibo's errors, which the A2A SDK propagates unchanged. httpx's errors would contain the URL.
    """

    def __init__(self, endpoint: RemoteEndpoint) -> None:
        self._endpoint = endpoint
        self._inner = httpx.AsyncHTTPTransport(verify=_get_ssl_context(), retries=0)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        endpoint, configured_url = self._endpoint, self._endpoint.url
        # An agent card selects only the path, so it cannot direct the input or the token to another host.
        url = configured_url.copy_with(raw_path=request.url.raw_path)
        request.url = url if url.query or not configured_url.query else url.copy_with(query=configured_url.query)
        request.headers["Host"] = configured_url.netloc.decode()
        with _translate_transport_errors(endpoint):
            response = await self._inner.handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = body = _SizeLimitedStream(response.stream, endpoint)
        is_compressed = response.headers.get("Content-Encoding", "identity").lower() != "identity"
        if response.is_success and not is_compressed:
            return response
        async with contextlib.aclosing(body):
            # A small compressed response could decompress to any size.
            if response.is_success:
                raise InvalidOutput(f"{endpoint.name} compressed its response despite `Accept-Encoding: identity`.")
            body_text = (
                ""
                if is_compressed or 300 <= response.status_code < 400
                else endpoint.sanitize_text(await body.read_prefix())
            )
        raise HttpStatusError(
            f"{endpoint.name} answered {response.status_code}" + (f": {body_text}" if body_text else "."), response
        )

    async def aclose(self) -> None:
        await self._inner.aclose()


class _SizeLimitedStream(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, endpoint: RemoteEndpoint) -> None:
        self._stream = stream
        self._endpoint = endpoint

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        with _translate_transport_errors(self._endpoint):
            async for chunk in self._stream:
                if (size := size + len(chunk)) > limits.MAX_PAYLOAD_BYTES:
                    limit_mib = limits.MAX_PAYLOAD_BYTES // limits.MIB
                    raise InvalidOutput(
                        f"{self._endpoint.name} sent a response that exceeds the limit of {limit_mib} MiB."
                    )
                yield chunk

    async def read_prefix(self) -> str:
        """Return the start of the body, or "" if reading fails: a partial secret at the end could not be masked."""
        data = b""
        try:
            async for chunk in self._stream:
                if len(data := data + chunk) > _MAX_ERROR_BODY_BYTES:
                    break
        except httpx.TransportError:
            return ""
        return data.decode(errors="replace")

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextlib.contextmanager
def _translate_transport_errors(endpoint: RemoteEndpoint) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise ConnectionFailedError(
            f"{endpoint.name} can't be reached: {endpoint.sanitize_text(describe_error(error))}"
        ) from None
    except (httpx.TransportError, ssl.SSLError) as error:
        raise IncompleteResponseError(
            f"{endpoint.name} returned an incomplete response: {endpoint.sanitize_text(describe_error(error))}"
        ) from None


def _extract_url_secrets(url: httpx.URL) -> Iterator[str]:
    path, _, query = url.raw_path.decode().partition("?")
    values = [pair.partition("=")[2] or pair for pair in query.split("&")]
    parts = [part for part in (path, *path.split("/")) if len(part) >= _MIN_PATH_SECRET_CHARS]
    for part in (*parts, query, *(value for value in values if len(value) > 3)):
        yield from (part, unquote(part), unquote_plus(part))
