"""The routes with which a client checks the server and detects its features."""

import functools
from importlib import metadata

from fastapi import APIRouter, Response

from recibo_api.agent_server.routing import build_response, create_router
from recibo_api.auth.roles import AnyPrincipal

_FLAGS = {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True}

public_router = APIRouter(include_in_schema=False)
router = create_router()


@public_router.get("/ok")
async def check_liveness() -> Response:
    return build_response({"ok": True})


@router.get("/info")
async def get_server_info(_: AnyPrincipal) -> Response:
    return build_response({**_read_versions(), "flags": _FLAGS})


@functools.cache
def _read_versions() -> dict[str, str]:
    return {"version": metadata.version("recibo"), "langgraph_py_version": metadata.version("langgraph")}
