"""Lets LangChain middleware that has only `wrap_model_call` or `wrap_tool_call` run in an asynchronous graph."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from recibo._internal.runtime_protocol import enclosing_runtime
from recibo._internal.sync_bridge import blocking

type MiddlewareHandler = Callable[[Any], Awaitable[Any]]


def enable_sync_middleware() -> None:
    """Replace `AgentMiddleware`'s default async hooks, which raise `NotImplementedError`, if LangChain is imported."""
    base = getattr(sys.modules.get("langchain.agents.middleware.types"), "AgentMiddleware", None)
    if base is not None and not hasattr(base, "recibo_run_hook"):
        # `create_agent` keeps bound methods, so only a change to the functions reaches agents that already exist.
        base.awrap_model_call.__code__ = _awrap_model_call.__code__
        base.awrap_tool_call.__code__ = _awrap_tool_call.__code__
        base.recibo_run_hook = _run_hook


# The next two functions run with LangChain's globals, so they can use only their parameters.
async def _awrap_model_call(self: Any, request: Any, handler: MiddlewareHandler) -> Any:
    return await self.recibo_run_hook(self.wrap_model_call, request, handler)


async def _awrap_tool_call(self: Any, request: Any, handler: MiddlewareHandler) -> Any:
    return await self.recibo_run_hook(self.wrap_tool_call, request, handler)


async def _run_hook(_middleware: Any, hook: Callable[..., Any], request: Any, handler: MiddlewareHandler) -> Any:
    """Run `hook` in a thread, and each of its calls of `handler` on the event loop.

    The thread waits for as long as the handler does. The default executor of Recibo's event loops starts a thread
    whenever none is idle, so hooks that wait can't starve the tools that they wait for.
    """
    loop, is_cancelled = asyncio.get_running_loop(), threading.Event()
    handler_tasks: set[asyncio.Task[Any] | None] = set()

    async def await_handler(request: Any) -> Any:
        if is_cancelled.is_set():
            raise asyncio.CancelledError
        handler_tasks.add(asyncio.current_task())
        return await handler(request)

    def call_handler(request: Any) -> Any:
        if enclosing_runtime.get() is not None:
            return blocking(await_handler(request))
        try:
            return asyncio.run_coroutine_threadsafe(await_handler(request), loop).result()
        finally:
            if is_cancelled.is_set():  # Unlike a concurrent future's error, `except Exception` does not catch this.
                raise asyncio.CancelledError

    try:
        return await asyncio.to_thread(hook, request, call_handler)
    except asyncio.CancelledError:
        is_cancelled.set()
        for task in filter(None, handler_tasks):
            task.cancel()
        raise
