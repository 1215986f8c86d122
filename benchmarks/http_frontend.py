"""An HTTP frontend for the compared systems that don't provide one."""

import os
from collections.abc import Awaitable, Callable

import uvicorn
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.garbage_collection import tune_garbage_collector
from benchmarks.standard import Order, Receipt


async def serve_flow(flow: Callable[[Order], Awaitable[Receipt]]) -> None:
    async def run_flow(request: Request) -> Response:
        order = Order.model_validate(from_json(await request.body())["input"]["order"])
        return Response(to_json({"output": {"receipt": await flow(order)}}))

    app = Starlette(routes=[Route("/", run_flow, methods=["POST"]), Route("/readyz", lambda _: Response())])
    tune_garbage_collector()
    await uvicorn.Server(uvicorn.Config(app, port=int(os.environ["PORT"]), log_level="warning", ws="none")).serve()
