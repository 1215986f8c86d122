"""Routes for the caller's identity, and for the workspace's sinks and dead letters."""

from fastapi import Response

from recibo_api.auth.roles import AnyPrincipal, GlobalOperator, GlobalViewer
from recibo_api.routers.common import ApiRequest, NumericCursor, PageLimit, build_json_response, create_router
from recibo_contracts import http
from recibo_contracts.http import summaries

router = create_router()


@router.get("/me", operation_id="get_caller", response_model=summaries.Caller)
async def get_caller(request: ApiRequest, principal: AnyPrincipal) -> Response:
    """Return the token's principal and the workspace's name."""
    approver = request.dependencies.decision_service.resolve_approver(principal)
    caller = summaries.Caller(
        name=principal.name,
        display_name=principal.display_name,
        tenant=principal.tenant,
        roles=principal.roles,
        workspace=request.dependencies.workspace_name,
        approves_as=approver.name,
    )
    return build_json_response(caller)


@router.get("/sinks", operation_id="list_sinks", response_model=http.Page[http.SinkStatus])
async def list_sinks(request: ApiRequest, _: GlobalViewer) -> Response:
    return build_json_response(http.Page(items=await request.dependencies.workspace_reader.list_sinks()))


@router.get("/set-aside", operation_id="list_set_aside", response_model=http.Page[http.SetAside])
async def list_dead_letters(
    request: ApiRequest, _: GlobalOperator, cursor: NumericCursor = None, limit: PageLimit = 100
) -> Response:
    """List the messages that couldn't be decoded or were rejected, newest first."""
    page = await request.dependencies.read_models.list_dead_letters(int(cursor) if cursor else None, limit)
    return build_json_response(page)
