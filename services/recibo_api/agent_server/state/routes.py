"""The routes of a thread's state and history."""

from typing import Annotated

from fastapi import Query, Response

from recibo_api.agent_server.routing import build_response, create_router
from recibo_api.agent_server.state.copies import copy_thread
from recibo_api.agent_server.state.encoding import encode_states
from recibo_api.agent_server.state.models import (
    CheckpointLocation,
    HistoryRequest,
    StateRequest,
    UpdateRequest,
    get_root_checkpoint_id,
)
from recibo_api.agent_server.state.reader import StateReader, ThreadState, build_checkpoint_location
from recibo_api.agent_server.state.updates import apply_updates
from recibo_api.agent_server.threads.resolver import resolve_thread
from recibo_api.agent_server.threads.views import load_thread_views
from recibo_api.auth.roles import Reader, Starter
from recibo_api.routers.common import ApiRequest
from recibo_contracts.ids import Label
from recibo_contracts.turn_options import StateUpdate, StateUpdates

router = create_router()

SelectQuery = Annotated[list[str] | None, Query()]


def _select_fields(state: ThreadState, names: list[str] | None) -> ThreadState:
    return {name: value for name, value in state.items() if name in names} if names else state


@router.get("/threads/{thread_id}/state")
async def get_current_state(
    request: ApiRequest, principal: Reader, thread_id: Label, subgraphs: bool = False, select: SelectQuery = None
) -> Response:
    reader = StateReader(request.dependencies, await resolve_thread(request.dependencies, principal, thread_id))
    return build_response(_select_fields(await reader.get_state(includes_subgraphs=subgraphs), select))


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def get_state_by_id(
    request: ApiRequest,
    principal: Reader,
    thread_id: Label,
    checkpoint_id: Label,
    subgraphs: bool = False,
    select: SelectQuery = None,
) -> Response:
    reader = StateReader(request.dependencies, await resolve_thread(request.dependencies, principal, thread_id))
    return build_response(
        _select_fields(await reader.get_state("", checkpoint_id, includes_subgraphs=subgraphs), select)
    )


@router.post("/threads/{thread_id}/state/checkpoint")
async def get_state_by_location(
    request: ApiRequest, principal: Reader, thread_id: Label, body: StateRequest
) -> Response:
    reader = StateReader(request.dependencies, await resolve_thread(request.dependencies, principal, thread_id))
    state = await reader.get_state(body.checkpoint.checkpoint_ns, body.checkpoint.id, includes_subgraphs=body.subgraphs)
    return build_response(_select_fields(state, body.select))


@router.post("/threads/{thread_id}/history")
async def list_history(request: ApiRequest, principal: Reader, thread_id: Label, body: HistoryRequest) -> Response:
    reader = StateReader(request.dependencies, await resolve_thread(request.dependencies, principal, thread_id))
    states = await reader.list_states(
        body.checkpoint.checkpoint_ns,
        checkpoint_id=body.checkpoint.id,
        before=body.before.id if isinstance(body.before, CheckpointLocation) else body.before,
        metadata_filter=body.metadata,
        limit=body.limit,
        includes_values=not body.select or "values" in body.select,
    )
    return Response(
        encode_states(_select_fields(state, body.select) for state in states), media_type="application/json"
    )


@router.post("/threads/{thread_id}/state")
async def update_state(request: ApiRequest, principal: Starter, thread_id: Label, body: UpdateRequest) -> Response:
    thread = await resolve_thread(request.dependencies, principal, thread_id, "update", {"metadata": {}})
    updates = StateUpdates(supersteps=((StateUpdate(values=body.values, as_node=body.as_node),),))
    base_id = get_root_checkpoint_id(body.checkpoint, body.checkpoint_id)
    checkpoint_id = await apply_updates(request.dependencies, principal, thread, updates, base_id)
    location = build_checkpoint_location(thread, checkpoint_id)
    # The Python clients read `checkpoint`, and the JavaScript client reads `configurable`.
    return build_response({"checkpoint": location, "configurable": location})


@router.post("/threads/{thread_id}/copy")
async def create_copy(request: ApiRequest, principal: Starter, thread_id: Label) -> Response:
    source = await resolve_thread(request.dependencies, principal, thread_id)
    copy = await copy_thread(request.dependencies, principal, source)
    return build_response((await load_thread_views(request.dependencies, [copy]))[0])
