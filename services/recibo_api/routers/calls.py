"""Routes that read and resolve one call."""

from fastapi import Response

from recibo_api.auth.access_control import authorize_call, check_call_access
from recibo_api.auth.roles import OPERATOR_ROLES, AnyPrincipal, Operator
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    PREFER_HEADER,
    ApiRequest,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_contracts import http
from recibo_contracts.ids import CallId

router = create_router()


@router.get(
    "/calls/{id}",
    operation_id="get_call",
    response_model=http.CallRecord,
    openapi_extra=document_parameters(PREFER_HEADER, ON_BEHALF_OF_QUERY),
)
async def get_call(request: ApiRequest, principal: AnyPrincipal, id: CallId) -> Response:
    """Return a receipt. A role that an approval or a question names may read it, also after the decision."""
    await check_call_access(request.dependencies.database, request.get_read_scope(principal), id)
    return build_json_response(await request.dependencies.execution_reader.get_call(id, request.wait_seconds))


@router.post("/calls/{id}/resolve", operation_id="resolve", response_model=http.CallRecord)
async def resolve_call(request: ApiRequest, principal: Operator, id: CallId, body: http.Resolution) -> Response:
    """Record the outcome of an effect in doubt. An effect that was not applied is retried if it has attempts left."""
    await authorize_call(request.dependencies.database, principal, id, OPERATOR_ROLES)
    await request.dependencies.decision_service.resolve_call(id, body, principal)
    return build_json_response(await request.dependencies.execution_reader.get_call(id))


@router.post("/calls/{id}/release-key", operation_id="release_key", response_model=http.CallRecord)
async def release_key(request: ApiRequest, principal: Operator, id: CallId) -> Response:
    """Release the business key of an undone effect. `id` is that effect's call, or one that conflicted with it."""
    await authorize_call(request.dependencies.database, principal, id, OPERATOR_ROLES)
    await request.dependencies.decision_service.release_key(id, principal)
    return build_json_response(await request.dependencies.execution_reader.get_call(id))
