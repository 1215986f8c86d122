"""A response of server-sent events that needs little memory while it is idle.

The responses of Starlette and sse-starlette keep anyio task groups, with up to five tasks, for each connection.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any

from fastapi import Response
from fastapi.sse import KEEPALIVE_COMMENT
from starlette.types import Receive, Scope, Send

from recibo_platform.runtime.periodic_task import spawn_task

DEFERRED_RESPONSES_SCOPE_KEY = "deferred_responses"
"""The ASGI scope's key for a list that receives the response. The middleware that provides the list sends the response
after the application has returned, which frees the application's coroutines and exit stacks."""
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class EventStreamResponse(Response):
    """Sends each of `items`, as encoded by `encode_item`, until they end or the client disconnects.

    If `keep_alive_seconds` is set, a comment is also sent at that interval.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        items: AsyncGenerator[Any],
        encode_item: Callable[[Any], bytes] = bytes,
        keep_alive_seconds: float | None = None,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(_HEADERS)
        self._items = items
        self._encode_item = encode_item
        self._keep_alive_seconds = keep_alive_seconds
        self._is_sending = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (deferred_responses := scope.get(DEFERRED_RESPONSES_SCOPE_KEY)) is None:
            await self.send_stream(receive, send)
        else:
            deferred_responses.append(self)

    async def send_stream(self, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        tasks = sender, listener = spawn_task(self._send_items(send)), spawn_task(_wait_for_disconnect(receive))
        try:
            while not (sender.done() or listener.done()):
                done, _ = await asyncio.wait(tasks, timeout=self._keep_alive_seconds, return_when="FIRST_COMPLETED")
                # A large event is sent in parts, and a comment between them would corrupt it.
                if not (done or self._is_sending or sender.done()):
                    await _send_body(send, KEEPALIVE_COMMENT)
        finally:
            listener.cancel()
            sender.cancel()
        await asyncio.wait([sender])
        if not sender.cancelled():
            sender.result()
            await send({"type": "http.response.body", "body": b""})

    async def _send_items(self, send: Send) -> None:
        async with contextlib.aclosing(self._items):
            async for item in self._items:
                self._is_sending = True
                await _send_body(send, self._encode_item(item))
                self._is_sending = False
                del item  # The next item may not arrive for hours.


async def _send_body(send: Send, body: bytes) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": True})


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
