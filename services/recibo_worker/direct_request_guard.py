"""Refuses the model requests that a specialist's handler sends to any address other than the gateway's.

Every model client sends its requests with one of a few HTTP libraries, so the check is installed in those libraries.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic_core import from_json

from recibo import Context, NonRetryable
from recibo.handlers import Handler
from recibo_contracts.errors import UsageError
from recibo_worker.import_hooks import register_import_callback
lazy from recibo.adapters.run import get_current_run

_MODEL_IN_PATH = re.compile(r":(generateContent|streamGenerateContent|embedContent|batchEmbedContents)$")
_MODEL_IN_BODY_PATH = re.compile(r"/(completions|responses|messages|embeddings|embed|chat|generate|rerank)$")
_PROMPT_FIELDS = {"messages", "input", "prompt", "texts", "documents"}


class _HttpRequest(NamedTuple):
    method: str
    url: str
    authorization: object
    body: object


type _RequestReader = Callable[..., _HttpRequest]
"""Takes the client and the arguments of a library's send method."""


def _read_httpx_request(client: object, request: Any, **_: Any) -> _HttpRequest:
    # `request.content` raises for a streamed upload, which is never a model request.
    body = getattr(request, "_content", None)
    return _HttpRequest(request.method, str(request.url), request.headers.get("Authorization"), body)


def _read_requests_request(client: object, request: Any, **_: Any) -> _HttpRequest:
    return _HttpRequest(request.method, request.url, request.headers.get("Authorization"), request.body)


def _read_aiohttp_request(client: Any, method: str, str_or_url: object, **options: Any) -> _HttpRequest:
    headers = options.get("headers")
    authorization = isinstance(headers, Mapping) and headers.get("Authorization")
    body = options.get("json") or options.get("data")
    return _HttpRequest(method, str(str_or_url), authorization or client.headers.get("Authorization"), body)


_SEND_METHODS: dict[str, tuple[tuple[str, ...], str, _RequestReader]] = {
    "httpx": (("Client", "AsyncClient"), "send", _read_httpx_request),
    "httpx2": (("Client", "AsyncClient"), "send", _read_httpx_request),
    "requests": (("Session",), "send", _read_requests_request),
    "aiohttp": (("ClientSession",), "_request", _read_aiohttp_request),
}
"""The class names, the method name and the request reader of each library."""


class _GuardedAttempt:
    """A context manager that checks the requests of the current context, and of its tasks and threads.

    It raises the error of a refused request again on exit, because clients wrap that error in a connection error, and
    frameworks discard it.
    """

    def __init__(self, specialist: str, ctx: Context) -> None:
        self._specialist = specialist
        self._ctx = ctx
        self._error: NonRetryable | None = None

    def __enter__(self) -> None:
        self._token = _current_attempt.set(self)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _current_attempt.reset(self._token)
        if self._error and (error_type is None or issubclass(error_type, Exception)):
            raise self._error from None

    def check_request(self, request: _HttpRequest) -> None:
        address = urlsplit(request.url)
        if request.method.upper() != "POST" or self._is_for_gateway(request):
            return
        if not _is_model_request(address.path, request.body):
            return
        self._error = NonRetryable(
            f"'{self._specialist}' tried to send a model request to {address.netloc.rpartition('@')[2]}, which would "
            "bypass the gateway and its budgets. Configure the client from `ctx.model`, or set "
            "`allow_direct_requests: true` in the specialist's entry in recibo.yaml."
        )
        # An adapter's run ends immediately, so that its framework does not continue without the response.
        with contextlib.suppress(UsageError):
            get_current_run().fail_attempt(self._error)
        raise self._error

    def _is_for_gateway(self, request: _HttpRequest) -> bool:
        """Return whether `request` has the gateway's URL, or the attempt's token, which only a gateway accepts."""
        try:
            model = self._ctx.model
        except UsageError:
            return False
        return request.authorization == f"Bearer {model.api_key}" or request.url.startswith(f"{model.base_url}/")


_current_attempt: ContextVar[_GuardedAttempt | None] = ContextVar("recibo_guarded_attempt", default=None)


def guard_handler(specialist: str, handle: Handler[Any, Any]) -> Handler[Any, Any]:
    """Return a handler that calls `handle`, and raises `NonRetryable` if `handle` tried to send a direct request."""
    _install_checks()

    async def handle_async(input: Any, ctx: Context) -> Any:
        with _GuardedAttempt(specialist, ctx):
            return await handle(input, ctx)

    def handle_sync(input: Any, ctx: Context) -> Any:
        with _GuardedAttempt(specialist, ctx):
            result = handle(input, ctx)
        return await_result(result, ctx) if inspect.isawaitable(result) else result

    async def await_result(result: Awaitable[Any], ctx: Context) -> Any:
        with _GuardedAttempt(specialist, ctx):
            return await result

    return functools.wraps(handle)(handle_async if inspect.iscoroutinefunction(handle) else handle_sync)


def _is_model_request(path: str, body: object) -> bool:
    if _MODEL_IN_PATH.search(path):
        return True
    if not _MODEL_IN_BODY_PATH.search(path):
        return False
    if isinstance(body, str | bytes):
        with contextlib.suppress(ValueError):
            body = from_json(body)
    return isinstance(body, dict) and "model" in body and not _PROMPT_FIELDS.isdisjoint(body)


@functools.cache
def _install_checks() -> None:
    for library in _SEND_METHODS:
        register_import_callback(library, functools.partial(_patch_library, library))


def _patch_library(library: str, module: ModuleType) -> None:
    class_names, method_name, read_request = _SEND_METHODS[library]
    for class_name in class_names:
        client_class = getattr(module, class_name)
        setattr(client_class, method_name, _wrap_send_method(getattr(client_class, method_name), read_request))


def _wrap_send_method(send: Callable[..., Any], read_request: _RequestReader) -> Callable[..., Any]:
    @functools.wraps(send)
    def send_if_allowed(client: object, /, *args: Any, **options: Any) -> Any:
        if attempt := _current_attempt.get():
            attempt.check_request(read_request(client, *args, **options))
        return send(client, *args, **options)

    return inspect.markcoroutinefunction(send_if_allowed) if inspect.iscoroutinefunction(send) else send_if_allowed
