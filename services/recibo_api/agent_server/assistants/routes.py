"""The routes under /assistants."""

from typing import Annotated, Any

from fastapi import Query, Response

from recibo_api.agent_server.assistants.models import (
    AssistantCreate,
    AssistantSearch,
    AssistantUpdate,
    VersionSelection,
    format_assistant,
)
from recibo_api.agent_server.assistants.resolver import read_assistant
from recibo_api.agent_server.assistants.service import AssistantService
from recibo_api.agent_server.catalog_fields import PageRequest, build_page_response
from recibo_api.agent_server.routing import build_response, create_router
from recibo_api.auth.roles import Reader, Starter
from recibo_api.operations.project_operations import request_operation
from recibo_api.routers.common import ApiRequest
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import NotFound
from recibo_contracts.messages import SCHEMA_VERSION
from recibo_contracts.project_messages import GraphDescriptionRequest

router = create_router()

_Xray = Annotated[str, Query(pattern=r"(?i)^(true|false|[0-9]{1,3})$")]


@router.post("/assistants")
async def create_assistant(request: ApiRequest, principal: Starter, body: AssistantCreate) -> Response:
    row = await AssistantService(request.dependencies, principal).create_assistant(body)
    return build_response(format_assistant(row))


@router.post("/assistants/search")
async def search_assistants(request: ApiRequest, principal: Reader, body: AssistantSearch) -> Response:
    rows = await AssistantService(request.dependencies, principal).search_assistants(body)
    total_count = rows[0].total_count if rows else 0
    return build_page_response([format_assistant(row) for row in rows], body.select, body.offset, total_count)


@router.post("/assistants/count")
async def count_assistants(request: ApiRequest, principal: Reader, body: AssistantSearch) -> Response:
    first_match = body.model_copy(update={"limit": 1, "offset": 0})
    rows = await AssistantService(request.dependencies, principal).search_assistants(first_match)
    return build_response(rows[0].total_count if rows else 0)


@router.get("/assistants/{assistant_id}")
async def get_assistant(request: ApiRequest, principal: Reader, assistant_id: str) -> Response:
    dependencies = request.dependencies
    row = await read_assistant(dependencies.database, dependencies.workspace, principal, assistant_id)
    return build_response(format_assistant(row))


@router.patch("/assistants/{assistant_id}")
async def update_assistant(
    request: ApiRequest, principal: Starter, assistant_id: str, body: AssistantUpdate
) -> Response:
    row = await AssistantService(request.dependencies, principal).update_assistant(assistant_id, body)
    return build_response(format_assistant(row))


@router.post("/assistants/{assistant_id}/versions")
async def list_versions(request: ApiRequest, principal: Reader, assistant_id: str, body: PageRequest) -> Response:
    rows = await AssistantService(request.dependencies, principal).list_versions(assistant_id, body)
    return build_response([format_assistant(row) for row in rows])


@router.post("/assistants/{assistant_id}/latest")
async def set_current_version(
    request: ApiRequest, principal: Starter, assistant_id: str, body: VersionSelection
) -> Response:
    row = await AssistantService(request.dependencies, principal).set_current_version(assistant_id, body.version)
    return build_response(format_assistant(row))


@router.get("/assistants/{assistant_id}/graph")
async def get_graph(request: ApiRequest, principal: Reader, assistant_id: str, xray: _Xray = "false") -> Response:
    depth = int(xray) if xray.isdigit() else xray.lower() == "true"
    return await _describe_graph(request, principal, assistant_id, kind="graph", xray=depth)


@router.get("/assistants/{assistant_id}/schemas")
async def get_schemas(request: ApiRequest, principal: Reader, assistant_id: str) -> Response:
    return await _describe_graph(request, principal, assistant_id, kind="schemas")


@router.get("/assistants/{assistant_id}/subgraphs")
async def list_subgraphs(request: ApiRequest, principal: Reader, assistant_id: str, recurse: bool = False) -> Response:
    return await _describe_graph(request, principal, assistant_id, kind="subgraphs", recurse=recurse)


@router.get("/assistants/{assistant_id}/subgraphs/{namespace}")
async def get_subgraph(
    request: ApiRequest, principal: Reader, assistant_id: str, namespace: str, recurse: bool = False
) -> Response:
    return await _describe_graph(
        request, principal, assistant_id, kind="subgraphs", namespace=namespace, recurse=recurse
    )


async def _describe_graph(request: ApiRequest, principal: Principal, assistant_id: str, **options: Any) -> Response:
    dependencies = request.dependencies
    flow = (await read_assistant(dependencies.database, dependencies.workspace, principal, assistant_id)).graph_id
    if flow not in dependencies.workspace.flows:
        raise NotFound(f"The graph '{flow}' of the assistant {assistant_id} no longer exists.")
    message = GraphDescriptionRequest(v=SCHEMA_VERSION, flow=flow, **options)
    return build_response(await request_operation(dependencies.call_service.bus, "describe_graph", message))
