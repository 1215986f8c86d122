"""Routes for open questions and approvals. Each question names the roles that may read and answer it."""

from fastapi import Response

from recibo_api.auth.roles import AnyPrincipal, get_effective_principal
from recibo_api.auth.thread_access import filter_questions
from recibo_api.inbox.outcomes import load_outcomes
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    PageLimit,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_contracts import http
from recibo_contracts.errors import NotFound
from recibo_contracts.http import inbox, summaries
from recibo_contracts.ids import CallId, ExecutionId

router = create_router()


@router.get(
    "/questions",
    operation_id="list_questions",
    response_model=http.Page[http.Question],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_questions(
    request: ApiRequest,
    principal: AnyPrincipal,
    execution_id: ExecutionId | None = None,
    cursor: CallId | None = None,
    limit: PageLimit = 100,
) -> Response:
    """List the open approvals and questions that the caller may read."""
    scope = request.get_read_scope(principal)
    page = await request.dependencies.read_models.list_questions(execution_id, cursor, limit, scope)
    return build_json_response(await filter_questions(request.dependencies.database, principal, page))


@router.get(
    "/questions/{id}",
    operation_id="get_question",
    response_model=summaries.QuestionInFull,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_question(request: ApiRequest, principal: AnyPrincipal, id: CallId) -> Response:
    """Return an open approval or question with its vote history. Any role that it names may read it."""
    question = await request.dependencies.summary_reader.find_open_question(id, request.get_read_scope(principal))
    if question is None:
        raise NotFound(f"There is no open question {id} for {principal.name}.")
    return build_json_response(question)


@router.get(
    "/questions/{id}/outcome",
    operation_id="get_outcome",
    response_model=inbox.QuestionOutcome,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_outcome(request: ApiRequest, principal: AnyPrincipal, id: CallId) -> Response:
    """Return who decided an approval or a question, or that it expired or was cancelled, and its effect's state."""
    outcomes = await load_outcomes(request.dependencies.database, request.get_read_principal(principal), [id])
    if id not in outcomes:
        raise NotFound(f"There is no question {id}.")
    return build_json_response(outcomes[id])


@router.post("/questions/{id}/answer", operation_id="answer", response_model=http.CallRecord)
async def answer_question(request: ApiRequest, principal: AnyPrincipal, id: CallId, body: http.Answer) -> Response:
    respondent = get_effective_principal(principal, request.apply_on_behalf_of(body))
    await request.dependencies.decision_service.answer_question(id, body.answer, respondent)
    return build_json_response(await request.dependencies.execution_reader.get_call(id))
