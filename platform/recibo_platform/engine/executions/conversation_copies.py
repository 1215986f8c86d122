"""Copies the current branch of a conversation to a new conversation."""

import dataclasses

from pydantic_core import from_json

from recibo_contracts.errors import Conflict
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.branches import find_thread_head
from recibo_platform.engine.executions.execution_service import ExecutionRequest, ExecutionService, InitialColumns
from recibo_platform.engine.executions.failed_turns import load_failed_turns
from recibo_platform.engine.executions.timeline import lock_with_version, record_event
from recibo_platform.engine.executions.version_migration import fetch_checkpoint_position

_COPY_COLUMNS: InitialColumns = {"turn": 0, "status": "running", "runnable": False}
_MAX_TURN_NUMBER = 2**31 - 1


async def copy_conversation(
    session: Session, executions: ExecutionService, source_conversation_id: str, request: ExecutionRequest
) -> None:
    """In the transaction `session`, store `request` as a completed turn that has the source's current state.

    Raises:
        Conflict: The source has pending work, which both conversations would perform, or an unreported effect.
    """
    await queries.executions.lock_conversation(session, conversation_id=source_conversation_id)
    head = await find_thread_head(session, source_conversation_id)
    turns = await queries.views.list_turns(
        session, conversation_id=source_conversation_id, before=_MAX_TURN_NUMBER, limit=1, max_input_bytes=0
    )
    if not turns:
        return
    source = await lock_with_version(session, head.execution_id) if head else None
    if head is None or turns[0].id != head.execution_id:
        calls = (await load_failed_turns(session, turns[0].id, includes_all=True)).outstanding_calls
        if any(source is None or call.row.turn > (source.turn or 0) for call in calls):
            raise Conflict("A run that was rolled back has applied an effect that the state omits. Start a run first.")
    if head is None or source is None:
        return
    position = await fetch_checkpoint_position(session, head.execution_id, source_conversation_id, head.checkpoint_id)
    if head.status != "completed" or (position and position.pending):
        raise Conflict("The thread has pending tasks, whose effects a copy would repeat. Let a run finish first.")
    if from_json(source.heads).keys() - {""}:
        raise Conflict("The thread has a subgraph with checkpointer=True, whose state can't be copied.")
    request = dataclasses.replace(request, flow=source.flow, labels=from_json(source.labels))
    await executions.insert_executions(session, [request], _COPY_COLUMNS)
    await queries.versions.copy_checkpoint_history(
        session,
        thread_id=source_conversation_id,
        checkpoint_id=head.checkpoint_id,
        fork_id=request.id,
        fork_thread_id=request.stored_conversation_id,
        step_offset=0,
    )
    await queries.branches.complete_copy(
        session,
        id=request.id,
        checkpoint_id=head.checkpoint_id,
        fingerprint=source.fingerprint,
        source_id=head.execution_id,
        output=b"null",
    )
    await record_event(session, request.id, "execution.completed", {})
