"""Routes for the inbox: what waits for the caller, and the caller's past decisions."""

from typing import Annotated

from fastapi import Query, Response

from recibo_api.auth.roles import AnyPrincipal, Reader
from recibo_api.inbox.attention import list_attention_items
from recibo_api.inbox.open_questions import CURSOR_PATTERN, InboxFilter
from recibo_api.inbox.outcomes import list_past_decisions
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_api.routers.label_query import parse_label_query
from recibo_contracts import http
from recibo_contracts.http import inbox
from recibo_contracts.ids import ExecutionId, Label

router = create_router()

_ON_BEHALF_OF = document_parameters(ON_BEHALF_OF_QUERY)
SearchText = Annotated[
    str | None,
    Query(
        max_length=500,
        pattern=r"^[^\x00]*$",
        description="Words that must all occur in the id, flow, requester, labels or payloads.",
    ),
]
InboxLimit = Annotated[int, Query(ge=1, le=200)]


@router.get("/inbox", operation_id="list_inbox", response_model=inbox.Inbox, openapi_extra=_ON_BEHALF_OF)
async def list_inbox(
    request: ApiRequest,
    principal: AnyPrincipal,
    waiting_for: inbox.WaitingFor | None = None,
    search: SearchText = None,
    flow: Label | None = None,
    name: Label | None = None,
    kind: inbox.QuestionKind | None = None,
    label: Annotated[list[str] | None, Query(description="`NAME=VALUE`. Repeat it for several.")] = None,
    sort: inbox.InboxOrder = "oldest",
    cursor: Annotated[str | None, Query(pattern=CURSOR_PATTERN)] = None,
    limit: InboxLimit = 25,
) -> Response:
    """Search, sort and count the open approvals and questions that the caller may read."""
    dependencies, reader = request.dependencies, request.get_read_principal(principal)
    inbox_filter = InboxFilter(search, flow, name, kind, parse_label_query(label), waiting_for)
    voter = dependencies.decision_service.resolve_approver(reader)
    return build_json_response(
        await dependencies.inbox_reader.list_items(reader, voter, inbox_filter, sort, cursor, limit)
    )


@router.get(
    "/inbox/attention", operation_id="list_attention", response_model=inbox.AttentionList, openapi_extra=_ON_BEHALF_OF
)
async def list_attention(
    request: ApiRequest,
    principal: Reader,
    search: SearchText = None,
    execution_id: ExecutionId | None = None,
    cursor: ExecutionId | None = None,
    limit: InboxLimit = 25,
) -> Response:
    """List the executions that need attention, oldest first, each with its calls that are in doubt or have an alert."""
    page = await list_attention_items(
        request.dependencies.database,
        request.dependencies.read_models,
        request.get_read_scope(principal),
        search=search,
        execution_id=execution_id,
        cursor=cursor,
        limit=limit,
    )
    return build_json_response(page)


@router.get(
    "/inbox/decisions",
    operation_id="list_decisions",
    response_model=http.Page[inbox.PastDecision],
    openapi_extra=_ON_BEHALF_OF,
)
async def list_decisions(
    request: ApiRequest,
    principal: AnyPrincipal,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None,
    limit: InboxLimit = 25,
) -> Response:
    """List the caller's votes and answers, newest first, each with its current outcome."""
    dependencies, reader = request.dependencies, request.get_read_principal(principal)
    voter = dependencies.decision_service.resolve_approver(reader)
    return build_json_response(await list_past_decisions(dependencies.database, reader, voter, cursor, limit))
