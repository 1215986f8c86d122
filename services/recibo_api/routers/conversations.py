"""Routes that list and read conversations."""

from typing import Annotated

from fastapi import Query, Response

from recibo_api.auth.roles import Reader
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    NumericCursor,
    PageLimit,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_contracts import http
from recibo_contracts.ids import ExecutionId, Label
from recibo_contracts.tenants import Tenant, qualify_conversation_id
from recibo_platform.database.access_scope import check_conversation_access
from recibo_platform.engine.waits import add_waits

router = create_router()


@router.get(
    "/conversations",
    operation_id="list_conversations",
    response_model=http.Page[http.Execution],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_conversations(
    request: ApiRequest,
    principal: Reader,
    flow: Label | None = None,
    tenant: Tenant | None = None,
    cursor: ExecutionId | None = None,
    limit: PageLimit = 50,
) -> Response:
    """List the latest execution of each conversation that a caller named, newest first."""
    selection, scope = http.Selection(flow=flow, tenant=tenant), request.get_read_scope(principal)
    page = await request.dependencies.read_models.list_latest_turns(selection, cursor, limit, scope)
    return build_json_response(await add_waits(request.dependencies.database, page))


@router.get(
    "/conversations/{id:path}",
    operation_id="get_conversation",
    response_model=http.Conversation,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_conversation(
    request: ApiRequest,
    principal: Reader,
    id: Label,
    at: Annotated[ExecutionId | None, Query(description="Return the state as of the end of this execution.")] = None,
    cursor: NumericCursor = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> Response:
    """Return the conversation's state, and a page of its executions with their inputs."""
    stored_id = qualify_conversation_id(principal.tenant, id)
    await check_conversation_access(request.dependencies.database, request.get_read_scope(principal), stored_id)
    before_turn = int(cursor) if cursor else None
    return build_json_response(
        await request.dependencies.conversation_reader.get_conversation(stored_id, at, before_turn, limit)
    )
