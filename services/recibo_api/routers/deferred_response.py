"""A response that waits for its content after the handler has returned, and has thereby freed the request's body."""

from collections.abc import Awaitable, Callable

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from recibo_api.routers.common import build_json_response
from recibo_platform.runtime.request_memory import request_memory


class DeferredResponse(Response):
    def __init__(self, read_content: Callable[[], Awaitable[BaseModel]], status: int) -> None:
        """`read_content` must not refer to the request's body."""
        super().__init__(status_code=status)
        self._read_content = read_content

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if memory := request_memory.get():
            memory.release_body()
        await build_json_response(await self._read_content(), self.status_code)(scope, receive, send)
