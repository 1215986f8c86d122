"""Routes that query calls and costs across executions."""

from datetime import date
from typing import Annotated

from fastapi import Query, Response
from pydantic import AwareDatetime
from pydantic_core import to_json

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.roles import VIEWER_ROLES, Reader, Viewer
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    PageLimit,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_api.routers.label_query import LabelQuery, parse_label_query
from recibo_api.streaming.call_export import EXPORT_MEDIA_TYPES, create_export_response
from recibo_contracts.calls.models import CallKind, CallState
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.http import Page
from recibo_contracts.http.search import (
    BusinessKey,
    CallSelection,
    CallSummary,
    Cost,
    CostGroup,
    CostGrouping,
    CostSelection,
    ExportFormat,
)
from recibo_contracts.ids import ExecutionId, Label
from recibo_contracts.tenants import Tenant
from recibo_platform.engine.search import costs
from recibo_platform.engine.search.call_search import CallSearch
from recibo_platform.engine.search.call_summaries import encode_summary

router = create_router()


@router.get(
    "/calls",
    operation_id="search_calls",
    response_model=Page[CallSummary],
    responses={200: {"content": {media_type: {} for media_type in EXPORT_MEDIA_TYPES.values()}}},
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def search_calls(
    request: ApiRequest,
    principal: Reader,
    name: Label | None = None,
    kind: CallKind | None = None,
    state: CallState | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    label: LabelQuery = None,
    tenant: Tenant | None = None,
    business_key: BusinessKey | None = None,
    idempotency_key: Label | None = None,
    approver: Label | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9a-f]{28}(-[0-9a-f]{20})?$")] = None,
    limit: PageLimit = 100,
    format: Annotated[ExportFormat | None, Query(description="Stream every match instead of a page.")] = None,
) -> Response:
    """List calls, the newest execution's first. A page that has `next` may be short or empty."""
    selection = CallSelection(
        name=name,
        kind=kind,
        state=state,
        since=since,
        until=until,
        labels=parse_label_query(label),
        tenant=tenant,
        business_key=business_key,
        idempotency_key=idempotency_key,
        approver=approver,
    )
    search = CallSearch(BudgetedSession(request.dependencies.database), selection, request.get_read_scope(principal))
    if format:
        return await create_export_response(search, cursor, format)
    calls, cursor = await search.fetch_page(cursor, limit)
    body = b'{"items":[%b],"next":%b}' % (b",".join(map(encode_summary, calls)), to_json(cursor))
    return Response(body, media_type="application/json")


@router.get("/cost", operation_id="list_costs", response_model=Page[CostGroup])
async def list_costs(
    request: ApiRequest,
    principal: Viewer,
    by: CostGrouping = "flow",
    flow: Label | None = None,
    tenant: Tenant | None = None,
    label: LabelQuery = None,
    since: date | None = None,
    until: date | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^k[^\x00]*$")] = None,
    limit: PageLimit = 100,
) -> Response:
    """Sum model requests by `flow`, `capability`, `engine`, `tenant`, `day` or `label:NAME`, in the keys' order."""
    if "on_behalf_of" in request.query_params:
        raise InvalidPayload("Cost totals have no requester, so they can't be read with `on_behalf_of`.")
    selection = CostSelection(
        by=by, flow=flow, tenant=tenant, labels=parse_label_query(label), since=since, until=until
    )
    scope = get_scope(principal, VIEWER_ROLES)
    return build_json_response(
        await costs.list_cost_groups(request.dependencies.database, selection, scope, cursor, limit)
    )


@router.get(
    "/executions/{id}/cost",
    operation_id="get_execution_cost",
    response_model=Cost,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_execution_cost(request: ApiRequest, principal: Reader, id: ExecutionId) -> Response:
    """Sum the model requests of an execution and its descendants."""
    await request.check_read_access(principal, id)
    await request.dependencies.execution_reader.check_execution_exists(id)
    return build_json_response(await costs.get_execution_cost(request.dependencies.database, id))
