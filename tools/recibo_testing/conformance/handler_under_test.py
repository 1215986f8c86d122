"""The conformance worker's handler: loads the specialist under test, eagerly or lazily, and logs its connections."""

import asyncio
import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import uvloop

from recibo import Context, SpecialistPort, specialist
from recibo._internal.callbacks import await_if_needed
from recibo_testing.conformance.probe import DIRECTORY_VARIABLE, Finding, Inquiry, probe

WORKSPACE_DIRECTORY = Path(os.environ[DIRECTORY_VARIABLE])
SETTINGS = json.loads((WORKSPACE_DIRECTORY / "handler_settings.json").read_text())


def _record_connection(host: object, port: object) -> None:
    host = host.decode() if isinstance(host, bytes) else host
    with (WORKSPACE_DIRECTORY / "connections.log").open("a") as log:
        log.write(f"{host}:{port}\n")
    if host not in ("127.0.0.1", "localhost", "::1"):
        raise ConnectionRefusedError(f"The conformance suite blocked a connection to {host}: only loopback is allowed.")


def _handle_audit_event(event: str, details: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        _record_connection(*details[:2])
    elif event in ("socket.connect", "socket.sendto") and isinstance(details[1], tuple):
        _record_connection(*details[1][:2])


def _wrap_with_connection_log(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(loop: object, *args: Any, **options: Any) -> Any:
        host, port = (*args, None, None)[:2] if method.__name__ == "getaddrinfo" else (*args, None, None)[1:3]
        if host := options.get("host", host):
            _record_connection(host, options.get("port", port))
        return method(loop, *args, **options)

    return wrapper


# uvloop resolves and connects in C, where audit hooks don't see it.
sys.addaudithook(_handle_audit_event)
for _name in ("getaddrinfo", "create_connection"):
    setattr(uvloop.Loop, _name, _wrap_with_connection_log(getattr(uvloop.Loop, _name)))


@cache
def _load_specialist() -> SpecialistPort[Inquiry, Finding]:
    if SETTINGS["framework"] and not SETTINGS["import_after_tracer"]:
        importlib.import_module(SETTINGS["framework"])
    sys.path.insert(0, str(Path(SETTINGS["file"]).parent))
    port: SpecialistPort[Inquiry, Finding] = runpy.run_path(SETTINGS["file"])[SETTINGS["attribute"]]
    return port


_load_lock = asyncio.Lock()


@specialist(probe)
async def _lazy_handler(inquiry: Inquiry, ctx: Context) -> Any:
    async with _load_lock:
        port = await asyncio.to_thread(_load_specialist)
    return await await_if_needed(await asyncio.to_thread(port.handle, inquiry, ctx))


# A worker imports its handler before it sets up tracing, so the reverse order defers the import to the first call.
handler = _lazy_handler if SETTINGS["import_after_tracer"] else _load_specialist()
