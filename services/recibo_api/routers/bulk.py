"""Routes that act on many executions in one request."""

from fastapi import Response

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.roles import ERASER_ROLES, OPERATOR_ROLES, Eraser, Operator, Starter, get_effective_principal
from recibo_api.operations.bulk_actions import apply_to_page
from recibo_api.routers.common import (
    ApiRequest,
    IdempotencyKeyHeader,
    build_json_response,
    create_router,
)
from recibo_contracts import http
from recibo_contracts.ids import Name
from recibo_platform.audit.actions import record_action
from recibo_platform.database import langgraph_store
from recibo_platform.engine import retention
from recibo_platform.engine.executions.version_migration import move_to_current_version

router = create_router()


@router.post("/bulk/cancel", operation_id="cancel_many", response_model=http.Page[http.Handled])
async def cancel_executions(request: ApiRequest, principal: Operator, body: http.Bulk) -> Response:
    """Cancel a page of the unfinished executions that match. Repeat with `next` as the cursor."""
    dependencies = request.dependencies
    page = await apply_to_page(
        dependencies.read_models,
        get_scope(principal, OPERATOR_ROLES),
        body,
        ("unfinished",),
        lambda id: dependencies.execution_service.cancel_execution(id, principal),
    )
    return build_json_response(page)


@router.post("/bulk/retry", operation_id="retry_many", response_model=http.Page[http.Handled])
async def retry_executions(request: ApiRequest, principal: Operator, body: http.Bulk) -> Response:
    """Retry a page of the executions that match, except rejected ones. The status filter defaults to `failed`."""
    dependencies = request.dependencies
    body = body.model_copy(update={"where": body.where.model_copy(update={"status": body.where.status or "failed"})})
    page = await apply_to_page(
        dependencies.read_models,
        get_scope(principal, OPERATOR_ROLES),
        body,
        ("not_rejected",),
        lambda id: dependencies.execution_service.retry_execution(id, principal, False),
    )
    return build_json_response(page)


@router.post("/bulk/move", operation_id="move_many", response_model=http.Page[http.Handled])
async def move_executions(request: ApiRequest, principal: Operator, body: http.Bulk) -> Response:
    """Move a page of the matching executions on an earlier version. With no status filter, only unfinished ones."""
    dependencies = request.dependencies
    conditions = ("outdated",) if body.where.status else ("outdated", "unfinished")
    page = await apply_to_page(
        dependencies.read_models,
        get_scope(principal, OPERATOR_ROLES),
        body,
        conditions,
        lambda id: dependencies.row_locks.run_request(
            id,
            lambda: move_to_current_version(dependencies.call_service, dependencies.execution_service, id, principal),
        ),
    )
    return build_json_response(page)


@router.post("/bulk/erase", operation_id="erase", response_model=http.Page[http.Handled])
async def erase_executions(request: ApiRequest, principal: Eraser, body: http.Erasure) -> Response:
    """Remove a page of the executions with these labels, and their conversations, from every table."""
    database, scope = request.dependencies.database, get_scope(principal, ERASER_ROLES)

    async def erase_page() -> http.Page[http.Handled]:
        # The flow of a removed execution is unknown, so a grant for some flows doesn't cover its Store items.
        if body.cursor is None and principal.has_any_role(ERASER_ROLES):
            await langgraph_store.erase_items(database, body.labels, principal.tenant)
            await retention.erase_unused_objects(database, body.labels, principal.tenant)
        return await retention.erase_conversations(database, body.labels, body.cursor, scope, principal)

    if body.cursor is None:  # The labels' values identify the data subject, so the log has only their names.
        await record_action(database, "request_erasure", principal, "erasure", {"labels": sorted(body.labels)})
    return build_json_response(await request.dependencies.row_locks.run_request("erasure", erase_page))


@router.post("/signals/{name}", operation_id="broadcast", response_model=http.Page[http.Handled], status_code=202)
async def broadcast_signal(
    request: ApiRequest, principal: Starter, name: Name, body: http.Broadcast, key: IdempotencyKeyHeader = None
) -> Response:
    """Send a signal to every unfinished execution that has these labels and that the caller may read."""
    sender = get_effective_principal(principal, request.apply_on_behalf_of(body))
    results = await request.dependencies.signal_service.broadcast_signal(
        name, body, key, sender, request.get_quoted_key(key)
    )
    return build_json_response(http.Page(items=results), 202)
