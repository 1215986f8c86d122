"""Routes that describe specialists and effects, and that call a specialist directly."""

import functools
from typing import Annotated

from fastapi import Query, Response

from recibo_api.auth.roles import GlobalReader, Reader, Starter
from recibo_api.routers.common import (
    ApiRequest,
    IdempotencyKeyHeader,
    build_json_response,
    create_router,
    get_creation_route_options,
)
from recibo_api.routers.deferred_response import DeferredResponse
from recibo_contracts import http
from recibo_contracts.http import summaries

router = create_router()


@router.post("/capabilities/{name}/calls", operation_id="start_call", **get_creation_route_options(http.CallRecord))
async def start_call(
    request: ApiRequest, principal: Starter, name: str, body: http.StartCall, key: IdempotencyKeyHeader = None
) -> Response:
    """Start one delegation, which is recorded in the ledger and has no graph. Effects can't be called directly."""
    call, is_created = await request.dependencies.execution_starter.start_call(
        name, request.apply_on_behalf_of(body), request.build_metadata(principal, key), request.start_wait_seconds
    )
    status = 201 if is_created else 200
    if request.has_deferred_wait:
        reader = request.dependencies.execution_reader
        return DeferredResponse(functools.partial(reader.get_call, call.id, request.wait_seconds), status)
    return build_json_response(call, status)


@router.get("/capabilities", operation_id="list_capabilities", response_model=http.Page[http.CapabilityStatus])
async def list_capabilities(request: ApiRequest, _: GlobalReader) -> Response:
    return build_json_response(http.Page(items=await request.dependencies.workspace_reader.list_capabilities()))


@router.get("/capabilities/{name}", operation_id="get_capability", response_model=http.CapabilityStatus)
async def get_capability(request: ApiRequest, _: GlobalReader, name: str) -> Response:
    return build_json_response(await request.dependencies.workspace_reader.get_capability(name))


@router.get("/capabilities/{name}/schemas", operation_id="get_schemas", response_model=summaries.Schemas)
async def get_schemas(request: ApiRequest, _: Reader, name: str) -> Response:
    """Return the JSON Schemas that the capability's workers last registered."""
    request.dependencies.workspace_reader.check_capability_exists(name)
    return build_json_response(await request.dependencies.summary_reader.get_capability_schemas(name))


@router.get("/capabilities/{name}/history", operation_id="get_history", response_model=summaries.History)
async def get_history(
    request: ApiRequest,
    _: GlobalReader,
    name: str,
    minutes: Annotated[int, Query(ge=1, le=summaries.MAX_HISTORY_MINUTES)] = 60,
) -> Response:
    """Return the capability's statistics for the last `minutes`, in at most 60 periods."""
    request.dependencies.workspace_reader.check_capability_exists(name)
    return build_json_response(await request.dependencies.summary_reader.get_capability_history(name, minutes))
