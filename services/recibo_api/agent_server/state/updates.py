"""Runs `update_state` and a new thread's `supersteps` as a turn of the conversation, which an orchestrator applies."""

import contextlib
from collections.abc import Sequence
from typing import Any

from recibo_api.agent_server.labels import build_thread_labels
from recibo_api.agent_server.state import edits
from recibo_api.agent_server.state.models import Superstep, parse_command
from recibo_api.agent_server.threads.resolver import Thread
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_api.operations.project_operations import request_operation
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload, ReciboError, Unavailable
from recibo_contracts.ids import generate_execution_id
from recibo_contracts.messages import SCHEMA_VERSION, CallerContext
from recibo_contracts.project_messages import UpdateValidationRequest
from recibo_contracts.run_config import RunConfig
from recibo_contracts.serialization.exact_json import parse_json
from recibo_contracts.turn_options import StateUpdate, StateUpdates, TurnOptions
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.branches import Ancestry, find_thread_head

UPDATE_TIMEOUT_SECONDS = 30


def parse_supersteps(supersteps: Sequence[Superstep]) -> StateUpdates:
    return StateUpdates(
        supersteps=tuple(
            tuple(
                StateUpdate(
                    values=update.values,
                    command=parse_command(update.command.get("update"), update.command.get("goto"))
                    if update.command
                    else None,
                    as_node=update.as_node,
                )
                for update in superstep.updates
            )
            for superstep in supersteps
        )
    )


async def apply_updates(
    dependencies: ApiDependencies,
    principal: Principal,
    thread: Thread,
    updates: StateUpdates,
    checkpoint_id: str | None = None,
) -> str:
    """Apply `updates` to the checkpoint `checkpoint_id` or to the thread's head, and return the new checkpoint's id.

    An execution that waits for an answer is replaced, if a dry run accepts `updates`. Raise `Conflict` if any other
    is unfinished.
    """
    database, flow = dependencies.database, thread.flow or thread.metadata.get("graph_id")
    if not isinstance(flow, str):
        raise InvalidPayload(f"The thread {thread.thread_id!r} has no graph. Set `graph_id` in its metadata.")
    grant = await edits.authorize_edit(principal, thread, flow)
    flat_updates = [update for superstep in updates.supersteps for update in superstep]
    node_names = [name for update in flat_updates if update.command for name in edits.list_goto_nodes(update.command)]
    await edits.validate_node_names(database, flow, [*node_names, *filter(None, (u.as_node for u in flat_updates))])
    if checkpoint_id:
        ancestry = await Ancestry.load(database, thread.conversation_id, checkpoint_id)
        await ancestry.check_can_branch(database, thread.conversation_id)
    waiting = await edits.find_waiting_execution(database, thread.conversation_id)
    unfinished_turns = await queries.executions.list_unfinished_turns(database, conversation_id=thread.conversation_id)
    if busy_id := next((turn.id for turn in unfinished_turns if not (waiting and turn.id == waiting.id)), None):
        raise Conflict(f"The thread is busy with execution {busy_id}. Wait until it ends, or cancel it.")
    if waiting:
        edits.check_can_skip_questions(principal, flow, waiting)
        await edits.check_can_replace(database, waiting)

    execution_id = generate_execution_id()
    config = RunConfig(
        configurable=await _load_configurable(database, thread),
        turn=TurnOptions(kind="update", checkpoint_id=checkpoint_id, is_edit=True),
    )
    body = http.Start(input=updates.model_dump(), conversation_id=thread.caller_conversation_id).model_copy(
        update={"labels": build_thread_labels(thread.requested_by, thread.metadata)}
    )
    await dependencies.execution_starter.start_execution(
        flow, body, RequestMetadata(principal, None, None, config, grant.scope), execution_id=execution_id
    )
    if waiting:
        request = UpdateValidationRequest(
            v=SCHEMA_VERSION,
            flow=flow,
            execution_id=execution_id,
            conversation_id=thread.conversation_id,
            checkpoint_id=checkpoint_id or waiting.checkpoint_id,
            caller=principal.name,
        )
        await _replace_if_valid(dependencies, principal, waiting, request)
    return await _wait_for_update(dependencies, principal, thread, execution_id)


async def _replace_if_valid(
    dependencies: ApiDependencies,
    principal: Principal,
    waiting: edits.WaitingExecution,
    request: UpdateValidationRequest,
) -> None:
    """Cancel `waiting` if the dry run of the update that is queued behind it succeeds, or else cancel that update."""
    try:
        if message := await request_operation(dependencies.call_service.bus, "validate_update", request):
            raise InvalidPayload(f"The update was not applied: {message}")
        await edits.check_can_replace(dependencies.database, waiting)  # It may have resumed during the dry run.
    except ReciboError:
        try:
            await dependencies.execution_service.cancel_execution(request.execution_id, principal, is_rollback=True)
        except Conflict:  # `waiting` has ended and the update has run, so the update's own outcome applies.
            return
        raise
    await edits.end_replaced_execution(dependencies, principal, waiting, request.execution_id)


async def _load_configurable(session: Session, thread: Thread) -> dict[str, Any]:
    """Return the values of the thread's latest run, which a factory, an edge or a context schema may need."""
    head = await find_thread_head(session, thread.conversation_id)
    for row in await queries.runs.get_context(session, execution_id=head.execution_id) if head else ():
        context = CallerContext.model_validate(parse_json(row.context or b"{}"))
        return (context.config.configurable if context.config else {}) | context.fields
    return {}


async def _wait_for_update(
    dependencies: ApiDependencies, principal: Principal, thread: Thread, execution_id: str
) -> str:
    execution = await dependencies.execution_reader.get_execution(execution_id, UPDATE_TIMEOUT_SECONDS)
    if execution.status not in http.ENDED:
        with contextlib.suppress(Conflict):  # It has just ended.
            await dependencies.execution_service.cancel_execution(execution_id, principal, is_rollback=True)
            raise Unavailable(f"No orchestrator applied the update within {UPDATE_TIMEOUT_SECONDS} s. Send it again.")
        execution = await dependencies.execution_reader.get_execution(execution_id)
    if execution.error:
        raise InvalidPayload(f"The update was not applied: {execution.error.message}")
    head = await find_thread_head(dependencies.database, thread.conversation_id, last_id=execution_id)
    assert head is not None  # A completed update has written a checkpoint.
    return head.checkpoint_id
