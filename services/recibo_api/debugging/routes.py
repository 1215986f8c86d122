"""Routes that read an execution's steps and diagnostics, and a call's traceback and model exchanges."""

from typing import Annotated

from fastapi import Query, Response

from recibo_api.auth.access_control import authorize_call, authorize_execution
from recibo_api.auth.roles import VIEWER_ROLES, Reader, Viewer
from recibo_api.debugging import diagnostics
from recibo_api.debugging.state_changes import StepStateReader
from recibo_api.debugging.steps import ExecutionProgress
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    NumericCursor,
    build_json_response,
    create_router,
    document_parameters,
)
from recibo_contracts.errors import NotFound
from recibo_contracts.http import Page
from recibo_contracts.http.debugging import CallTraceback, Diagnostics, ExecutionGraph, ModelExchange, Step, StepState
from recibo_contracts.ids import CallId, ExecutionId, Label

router = create_router()

SmallPageLimit = Annotated[int, Query(ge=1, le=100)]


async def _load_progress(request: ApiRequest, execution_id: str) -> ExecutionProgress:
    return await ExecutionProgress.load(BudgetedSession(request.dependencies.database), execution_id)


@router.get(
    "/executions/{id}/graph",
    operation_id="get_graph",
    response_model=ExecutionGraph,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_graph(request: ApiRequest, principal: Reader, id: ExecutionId) -> Response:
    """Return the execution's graph, with the latest outcome of each node."""
    await request.check_read_access(principal, id)
    return build_json_response(await (await _load_progress(request, id)).build_graph())


@router.get(
    "/executions/{id}/steps",
    operation_id="list_steps",
    response_model=Page[Step],
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def list_steps(
    request: ApiRequest,
    principal: Reader,
    id: ExecutionId,
    node: Label | None = None,
    changes: bool = False,
    cursor: NumericCursor = None,
    limit: SmallPageLimit = 20,
) -> Response:
    """List the execution's steps, newest first, or only those that ran `node`."""
    await request.check_read_access(principal, id)
    progress = await _load_progress(request, id)
    steps = [
        step
        for step in reversed(await progress.list_steps())
        if (node is None or node in step.nodes) and (cursor is None or step.number < int(cursor))
    ]
    reader = StepStateReader(progress.session, progress.row.conversation_id)
    items = [
        Step(
            number=step.number,
            checkpoint_id=step.checkpoint_id,
            nodes=step.nodes,
            changes=(await reader.read_step(step)).changes if changes else None,
        )
        for step in steps[:limit]
    ]
    return build_json_response(Page(items=items, next=str(items[-1].number) if len(steps) > limit else None))


@router.get(
    "/executions/{id}/steps/{number}",
    operation_id="get_step",
    response_model=StepState,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def get_step(request: ApiRequest, principal: Reader, id: ExecutionId, number: int) -> Response:
    """Return the state after a step, and what the step changed."""
    await request.check_read_access(principal, id)
    progress = await _load_progress(request, id)
    step = next((step for step in await progress.list_steps() if step.number == number), None)
    if step is None:
        raise NotFound(f"Execution {id} has no step {number}. `recibo show {id} --steps` lists its steps.")
    return build_json_response(await StepStateReader(progress.session, progress.row.conversation_id).read_step(step))


# Source code and prompts are not the requester's own data, so the remaining routes exclude the role `starter`.


@router.get("/executions/{id}/diagnostics", operation_id="get_diagnostics", response_model=Diagnostics)
async def get_diagnostics(request: ApiRequest, principal: Viewer, id: ExecutionId) -> Response:
    """Return tracebacks, handled exceptions, the execution to retry, a fork's origin and its blocked request."""
    await authorize_execution(request.dependencies.database, principal, id, VIEWER_ROLES)
    return build_json_response(await diagnostics.read_diagnostics(await _load_progress(request, id)))


@router.get("/calls/{id}/traceback", operation_id="get_call_traceback", response_model=CallTraceback)
async def get_call_traceback(request: ApiRequest, principal: Viewer, id: CallId) -> Response:
    """Return the traceback of the latest attempt whose handler raised an exception."""
    await authorize_call(request.dependencies.database, principal, id, VIEWER_ROLES)
    if not (tracebacks := await diagnostics.list_call_tracebacks(request.dependencies.database, [id])):
        raise NotFound(f"There is no call {id}.")
    return build_json_response(tracebacks[0])


@router.get("/calls/{id}/model-exchanges", operation_id="list_model_exchanges", response_model=Page[ModelExchange])
async def list_model_exchanges(
    request: ApiRequest, principal: Viewer, id: CallId, cursor: NumericCursor = None, limit: SmallPageLimit = 20
) -> Response:
    """List the prompts and responses of the call's model requests, oldest first. `cursor` is a request's index."""
    database = request.dependencies.database
    await authorize_call(database, principal, id, VIEWER_ROLES)
    page = await diagnostics.list_model_exchanges(BudgetedSession(database), id, int(cursor or 0), limit)
    if not page.items:
        await request.dependencies.execution_reader.get_call(id)
    return build_json_response(page)
