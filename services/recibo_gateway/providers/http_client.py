"""The HTTP client for all providers. It converts transport failures and error statuses to `EngineError`."""

import urllib.request
from collections.abc import AsyncGenerator, Mapping
from urllib.parse import urlsplit

import aiohttp

from recibo_contracts import limits
from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.error_classification import classify_response
from recibo_gateway.providers.errors import EngineError
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_RESPONSE_BYTES, request_memory

_RESPONSE_COPY_COUNT = 4
"""The body, its parsed value, the journal entry and the driver's buffer."""
DEFAULT_BASE_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
}


class ProviderHttpClient:
    def __init__(self, engine: Engine, session: aiohttp.ClientSession) -> None:
        self.url = (engine.base_url or DEFAULT_BASE_URLS[engine.provider]).rstrip("/")
        self._key_variable = engine.api_key_variable
        self._session = session
        self._url_parts = urlsplit(self.url)
        bypasses_proxy = urllib.request.proxy_bypass(self._url_parts.netloc)
        self._proxy = None if bypasses_proxy else urllib.request.getproxies().get(self._url_parts.scheme)

    async def post(self, url: str, headers: Mapping[str, str], data: bytes) -> AsyncGenerator[bytes]:
        """Yield the chunks of a 200 response's body as they arrive. Raise `EngineError` for any other outcome."""
        try:
            # A redirect would send the API key and the data to a host that the workspace does not configure.
            async with self._session.post(
                url, data=data, headers=headers, allow_redirects=False, proxy=self._proxy
            ) as response:
                size_bytes, error_body = 0, bytearray()
                async for chunk in response.content.iter_any():
                    size_bytes += len(chunk)
                    check_response_size(size_bytes)
                    if size_bytes - len(chunk) <= MAX_UNBUDGETED_RESPONSE_BYTES < size_bytes:
                        await _reserve_response_memory(response)
                    if response.status == 200:
                        yield chunk
                    else:
                        error_body += chunk
                if response.status != 200:
                    retry_after = response.headers.get("Retry-After")
                    raise classify_response(response.status, bytes(error_body), retry_after, self._key_variable)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            cause = getattr(error, "strerror", None) or "no response"
            raise EngineError(f"cannot connect to {self._url_parts.netloc}: {cause}", transient=True) from None
        except aiohttp.ClientError as error:
            raise EngineError(
                f"the connection was lost ({type(error).__name__})", billed=True, transient=True
            ) from None


def check_response_size(size_bytes: int) -> None:
    if size_bytes > limits.MAX_PAYLOAD_BYTES:
        raise EngineError(f"the response exceeds {limits.MAX_PAYLOAD_BYTES // limits.MIB} MiB", billed=True)


async def _reserve_response_memory(response: aiohttp.ClientResponse) -> None:
    """Wait for the memory of a large response. A stream reserves none, because it would hold it for minutes."""
    if (memory := request_memory.get()) and response.content_type != "text/event-stream":
        declared_bytes = None if "Content-Encoding" in response.headers else response.content_length
        size_bytes = min(declared_bytes or limits.MAX_PAYLOAD_BYTES, limits.MAX_PAYLOAD_BYTES)
        await memory.reserve_response(_RESPONSE_COPY_COUNT * size_bytes)
