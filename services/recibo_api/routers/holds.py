"""Routes that place, list and release legal holds."""

from fastapi import Response

from recibo_api.auth.roles import Custodian, HoldReader
from recibo_api.routers.common import ApiRequest, build_json_response, create_router
from recibo_contracts import http
from recibo_contracts.calls.models import ALL_FLOWS
from recibo_contracts.ids import Name
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.engine import legal_holds

router = create_router()


@router.post(
    "/holds",
    operation_id="place_hold",
    response_model=http.Hold,
    status_code=201,
    responses={200: {"model": http.Hold, "description": "A repeat of an earlier request."}},
)
async def place_hold(request: ApiRequest, principal: Custodian, body: http.PlaceHold) -> Response:
    """Prevent erasure and retention from removing the selected executions, and those that are related to them."""
    dependencies = request.dependencies
    hold, is_created = await dependencies.row_locks.run_request(
        "holds", lambda: legal_holds.place_hold(dependencies.database, body, principal)
    )
    if hold.labels:
        scope = AccessScope(tenant=hold.tenant, flows=frozenset({ALL_FLOWS}))
        matches = await dependencies.read_models.list_executions(http.Selection(labels=hold.labels), None, 1, scope)
        hold = hold.model_copy(update={"has_matches": bool(matches.items)})
    return build_json_response(hold, 201 if is_created else 200)


@router.get("/holds", operation_id="list_holds", response_model=http.Page[http.Hold])
async def list_holds(request: ApiRequest, principal: HoldReader) -> Response:
    return build_json_response(http.Page(items=await legal_holds.list_holds(request.dependencies.database, principal)))


@router.post("/holds/{name}/release", operation_id="release_hold", response_model=http.Hold)
async def release_hold(request: ApiRequest, principal: Custodian, name: Name) -> Response:
    dependencies = request.dependencies
    hold = await dependencies.row_locks.run_request(
        "holds", lambda: legal_holds.release_hold(dependencies.database, name, principal)
    )
    return build_json_response(hold)
