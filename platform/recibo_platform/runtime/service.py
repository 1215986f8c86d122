"""The lifecycle that all services share: start-up, health probes and graceful shutdown."""

import asyncio
import contextlib
import errno
import gc
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any

import uvicorn
import uvloop
lazy from prometheus_client import generate_latest

from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.settings import Settings
from recibo_platform.observability import tracing
from recibo_platform.observability.logging import configure_logging, log
from recibo_platform.runtime import http_connections
from recibo_platform.runtime.allocator import configure_allocator
from recibo_platform.runtime.event_loop import run_until_complete
from recibo_platform.runtime.garbage_collection import limit_collection_rate

type AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]
_PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
_CONTENT_TYPE_HEADER = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")


class Service:
    """The state of a running service. SIGTERM and SIGINT set `stop_event`, and `exit_stack` unwinds at shutdown."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self.settings = settings
        self.stop_event = asyncio.Event()
        self.exit_stack = contextlib.AsyncExitStack()
        self._listener = listener

    def start_background_task(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Run `coroutine` as a task that is cancelled when `exit_stack` unwinds."""
        self.exit_stack.callback(asyncio.create_task(coroutine).cancel)

    @contextlib.asynccontextmanager
    async def serve_http(
        self,
        is_ready: Callable[[], Awaitable[bool]],
        app: AsgiApp | None = None,
        update_metrics: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[None]:
        """Serve HTTP for the duration of the `async with` block.

        Args:
            is_ready: The readiness check for `/readyz`.
            app: Handles every path other than `/healthz`, `/readyz` and `/metrics`.
            update_metrics: Updates gauges before each scrape of `/metrics`.
        """

        async def handle_probe(path: str) -> tuple[int, bytes]:
            if path == "/metrics":
                return await _render_metrics(update_metrics)
            if path == "/readyz" and (self.stop_event.is_set() or not await is_ready()):
                return 503, b"not ready\n"
            return (200, b"ok\n") if path in _PROBE_PATHS else (404, b"not found\n")

        async def route_request(scope: Any, receive: Any, send: Any) -> None:
            if app and scope["path"] not in _PROBE_PATHS:
                return await app(scope, receive, send)
            status, body = await handle_probe(scope["path"])
            await send({"type": "http.response.start", "status": status, "headers": [_CONTENT_TYPE_HEADER]})
            await send({"type": "http.response.body", "body": body})
            return None

        config = uvicorn.Config(
            route_request,
            interface="asgi3",
            http=http_connections.LimitedHttpProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=http_connections.KEEP_ALIVE_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=int(self.settings.shutdown_grace),
        )
        server = _ServerWithoutSignalHandlers(config)
        http_connections.limit_unsent_bytes(self._listener)
        task = asyncio.create_task(server.serve([self._listener]))
        self.start_background_task(http_connections.close_stalled_connections(server.server_state.connections))
        # Objects that were created at start-up are never freed, so the garbage collector can skip them.
        gc.freeze()
        self.start_background_task(limit_collection_rate())
        log.info("ready", port=self._listener.getsockname()[1])
        try:
            yield
        finally:
            server.should_exit = True
            await task


async def _render_metrics(update_metrics: Callable[[], Awaitable[None]] | None) -> tuple[int, bytes]:
    try:
        if update_metrics:
            await update_metrics()
    # Fail the scrape, because stale gauge values would be recorded as current.
    except Unavailable as error:
        return 503, f"{error}\n".encode()
    return 200, generate_latest()


class _ServerWithoutSignalHandlers(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # `run_service` handles signals, so that the service controls the shutdown order.
        yield


def run_service(name: str, settings: Settings, main: Callable[[Service], Awaitable[None]], port: int = 0) -> None:
    """Configure logging, tracing and signal handlers, and run `main` on a uvloop event loop.

    Args:
        name: The service name in logs and traces.
        settings: The service's settings.
        main: The service's entry point, which must return after `Service.stop_event` is set.
        port: The port to use if `settings.port` is None. 0 selects any free port.

    Raises:
        SetupError: The listening socket cannot be bound.
    """
    configure_logging(settings, name)
    configure_allocator()
    port = port if settings.port is None else settings.port
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        variable = "RECIBO_PORT" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "RECIBO_HOST"
        raise SetupError(f"Can't listen on {settings.host}:{port}: {cause}. Set {variable}.") from None

    async def run() -> None:
        service = Service(settings, listener)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, service.stop_event.set)
        async with service.exit_stack:
            await main(service)

    sys.setswitchinterval(0.002)
    configure_allocator()
    with (
        listener,
        tracing.configure_tracing(f"recibo-{name}"),
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        run_until_complete(runner.get_loop(), run())
    log.info("stopped")
