"""Routes that start, read and control one execution."""

import functools
from typing import Annotated

from fastapi import Query, Response
from pydantic import AwareDatetime

from recibo_api.auth.access_control import authorize_execution
from recibo_api.auth.roles import STARTER_ROLES, Operator, Reader, Starter, get_effective_principal
from recibo_api.auth.thread_access import filter_executions
from recibo_api.readers.summary_reader import MAX_EVENT_NUMBER
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    PREFER_HEADER,
    ApiRequest,
    IdempotencyKeyHeader,
    NumericCursor,
    PageLimit,
    build_json_response,
    create_router,
    document_parameters,
    get_creation_route_options,
)
from recibo_api.routers.deferred_response import DeferredResponse
from recibo_api.routers.label_query import LabelQuery, parse_label_query
from recibo_contracts import http
from recibo_contracts.events import Event, EventType
from recibo_contracts.http import summaries
from recibo_contracts.http.executions import ExecutionIds, ShortId
from recibo_contracts.ids import ExecutionId, Label, Name
from recibo_contracts.tenants import Tenant
from recibo_platform.engine.executions.version_migration import move_to_current_version
from recibo_platform.engine.waits import add_waits

router = create_router()


@router.post("/flows/{flow}/executions", operation_id="start", **get_creation_route_options(http.Execution))
async def start_execution(
    request: ApiRequest, principal: Starter, flow: str, body: http.Start, key: IdempotencyKeyHeader = None
) -> Response:
    """Start an execution. The response is sent only after the execution is committed."""
    execution, is_created = await request.dependencies.execution_starter.start_execution(
        flow, request.apply_on_behalf_of(body), request.build_metadata(principal, key), request.start_wait_seconds
    )
    status = 201 if is_created else 200
    if request.has_deferred_wait and execution.status not in http.ENDED:
        reader = request.dependencies.execution_reader
        return DeferredResponse(functools.partial(reader.wait_for_end, execution, request.wait_seconds), status)
    return build_json_response(execution, status)


@router.get(
    "/executions/{id}",
    operation_id="get_execution",
    response_model=http.Execution,
    openapi_extra=document_parameters(PREFER_HEADER, ON_BEHALF_OF_QUERY),
)
async def get_execution(request: ApiRequest, principal: Reader, id: ExecutionId) -> Response:
    scope = request.get_read_scope(principal)
    return build_json_response(
        await request.dependencies.execution_reader.get_execution(id, request.wait_seconds, scope)
    )


@router.get(
    "/executions",
    operation_id="list_executions",
    response_model=http.Page[http.Execution],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_executions(
    request: ApiRequest,
    principal: Reader,
    status: http.Status | None = None,
    flow: Label | None = None,
    version: Label | None = None,
    conversation_id: Label | None = None,
    tenant: Tenant | None = None,
    label: LabelQuery = None,
    parent_id: ExecutionId | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    ids: Annotated[ExecutionIds | None, Query(alias="id")] = None,
    short_id: ShortId | None = None,
    waiting_for: Name | None = None,
    cursor: ExecutionId | None = None,
    limit: PageLimit = 50,
) -> Response:
    """List executions, newest first, without their outputs."""
    scope = request.get_read_scope(principal)
    selection = http.Selection(
        status=status,
        flow=flow,
        version=version,
        conversation_id=conversation_id,
        tenant=tenant,
        labels=parse_label_query(label),
        parent_id=parent_id,
        since=since,
        until=until,
        ids=ids,
        short_id=short_id,
        waiting_for=waiting_for,
    )
    page = await request.dependencies.read_models.list_executions(selection, cursor, limit, scope)
    database = request.dependencies.database
    return build_json_response(await add_waits(database, await filter_executions(database, principal, page)))


@router.get(
    "/executions/{id}/calls",
    operation_id="list_calls",
    response_model=http.Page[http.CallRecord],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_calls(
    request: ApiRequest, principal: Reader, id: ExecutionId, cursor: NumericCursor = None, limit: PageLimit = 100
) -> Response:
    """List the execution's receipts, oldest first."""
    await request.check_read_access(principal, id)
    page = await request.dependencies.read_models.list_calls(id, int(cursor or 0), limit)
    if not page.items:
        await request.dependencies.execution_reader.check_execution_exists(id)
    return build_json_response(page)


@router.post("/executions/{id}/cancel", operation_id="cancel", response_model=http.Execution)
async def cancel_execution(request: ApiRequest, principal: Operator, id: ExecutionId) -> Response:
    await request.check_operator_access(principal, id)
    await request.dependencies.execution_service.cancel_execution(id, principal)
    return build_json_response(await request.dependencies.execution_reader.get_execution(id))


@router.post("/executions/{id}/retry", operation_id="retry", response_model=http.Execution)
async def retry_execution(
    request: ApiRequest, principal: Operator, id: ExecutionId, body: http.Retry | None = None
) -> Response:
    """Resume a failed or stopped execution from its last checkpoint."""
    await request.check_operator_access(principal, id)
    options = body or http.Retry()
    await request.dependencies.execution_service.retry_execution(id, principal, options.release, options.reuse)
    return build_json_response(await request.dependencies.execution_reader.get_execution(id))


@router.post("/executions/{id}/signals/{name}", operation_id="signal", response_model=http.Execution, status_code=202)
async def send_signal(
    request: ApiRequest,
    principal: Starter,
    id: ExecutionId,
    name: Name,
    body: http.Signal | None = None,
    key: IdempotencyKeyHeader = None,
) -> Response:
    """Send a signal. The signal is stored until the execution waits for it."""
    body = request.apply_on_behalf_of(body or http.Signal())
    sender = get_effective_principal(principal, body)
    await authorize_execution(request.dependencies.database, sender, id, STARTER_ROLES)
    await request.dependencies.signal_service.send_signal(
        id, name, body.payload, key, sender, request.get_quoted_key(key)
    )
    return build_json_response(await request.dependencies.execution_reader.get_execution(id), 202)


@router.post("/executions/{id}/move", operation_id="move", response_model=http.Execution)
async def move_execution(request: ApiRequest, principal: Operator, id: ExecutionId) -> Response:
    """Move an execution to its flow's current version, unless that would drop a pending node."""
    await request.check_operator_access(principal, id)
    dependencies = request.dependencies
    await dependencies.row_locks.run_request(
        id, lambda: move_to_current_version(dependencies.call_service, dependencies.execution_service, id, principal)
    )
    return build_json_response(await dependencies.execution_reader.get_execution(id))


@router.get(
    "/executions/{id}/checkpoints",
    operation_id="list_checkpoints",
    response_model=http.Page[http.Checkpoint],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_checkpoints(
    request: ApiRequest,
    principal: Reader,
    id: ExecutionId,
    cursor: Annotated[str | None, Query(pattern=r"^-?[0-9]{1,9}$")] = None,
    limit: PageLimit = 100,
) -> Response:
    """List the checkpoints from which the execution can be forked, oldest first."""
    await request.check_read_access(principal, id)
    await request.dependencies.execution_reader.check_execution_exists(id)
    return build_json_response(await request.dependencies.read_models.list_checkpoints(id, int(cursor or -2), limit))


@router.post("/executions/{id}/fork", operation_id="fork", **get_creation_route_options(http.Execution))
async def fork_execution(
    request: ApiRequest, principal: Operator, id: ExecutionId, body: http.Fork, key: IdempotencyKeyHeader = None
) -> Response:
    """Start a new execution from one of this execution's checkpoints."""
    execution, is_created = await request.dependencies.execution_starter.fork_execution(
        id, body, request.build_metadata(principal, key), request.wait_seconds
    )
    return build_json_response(execution, 201 if is_created else 200)


@router.get(
    "/executions/{id}/input",
    operation_id="get_input",
    response_model=summaries.Input,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_input(request: ApiRequest, principal: Reader, id: ExecutionId) -> Response:
    """Return the input that the execution was started with."""
    await request.check_read_access(principal, id)
    encoded_input = await request.dependencies.summary_reader.get_encoded_input(id)
    return Response(b'{"input":%b}' % encoded_input, media_type="application/json")


@router.get(
    "/executions/{id}/call-groups",
    operation_id="list_call_groups",
    response_model=http.Page[summaries.CallGroup],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_call_groups(request: ApiRequest, principal: Reader, id: ExecutionId) -> Response:
    """Count the execution's calls by node, name and state, with their model tokens and cost."""
    await request.check_read_access(principal, id)
    groups = await request.dependencies.summary_reader.list_call_groups(id)
    if not groups:
        await request.dependencies.execution_reader.check_execution_exists(id)
    return build_json_response(http.Page(items=groups))


@router.get(
    "/executions/{id}/history",
    operation_id="list_events",
    response_model=http.Page[Event],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_events(
    request: ApiRequest,
    principal: Reader,
    id: ExecutionId,
    type: Annotated[list[EventType] | None, Query()] = None,
    cursor: NumericCursor = None,
    limit: PageLimit = 100,
) -> Response:
    """List the execution's events of these types, newest first."""
    await request.check_read_access(principal, id)
    events = await request.dependencies.summary_reader.list_latest_events(
        id, type, limit + 1, before_number=int(cursor or MAX_EVENT_NUMBER)
    )
    if not events:
        await request.dependencies.execution_reader.check_execution_exists(id)
    next_cursor = str(events[limit - 1].number) if len(events) > limit else None
    return build_json_response(http.Page(items=events[:limit], next=next_cursor))
