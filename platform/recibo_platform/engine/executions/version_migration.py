"""Moves an execution to its flow's current version."""

import functools
import re
from collections.abc import Mapping

from pydantic import TypeAdapter
from pydantic_core import from_json

from recibo_contracts import execution_states
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict
from recibo_contracts.graph_compatibility import GraphSignature, find_incompatibility, get_triggered_node
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.queries.deploy_checks import CheckpointProgressRow
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.executions.timeline import lock_with_version, record_event

GRAPH_SIGNATURE_ADAPTER: TypeAdapter[GraphSignature] = TypeAdapter(GraphSignature)
parse_signature = functools.lru_cache(maxsize=64)(GRAPH_SIGNATURE_ADAPTER.validate_json)
# LangGraph's prefixes for the path of a node's task and of a Send's task.
_NODE_TASK_PREFIX = "~__pregel_pull, "
_SEND_TASK_PATTERN = re.compile(r"~__pregel_push, \d")


async def fetch_checkpoint_positions(
    session: Session, checkpoints: Mapping[str, tuple[str, str | None]]
) -> dict[str, CheckpointProgressRow]:
    """Return the progress at each checkpoint, by execution id.

    `checkpoints` maps an execution's id to its conversation id and a checkpoint id. An execution is omitted if another
    execution wrote that checkpoint.
    """
    rows = await queries.deploy_checks.list_checkpoint_progress(
        session,
        thread_ids=[thread_id for thread_id, _ in checkpoints.values()],
        checkpoint_ids=[checkpoint_id or "" for _, checkpoint_id in checkpoints.values()],
    )
    return {
        position.execution_id: position
        for position in rows
        if position.execution_id in checkpoints and checkpoints[position.execution_id][1] == position.checkpoint_id
    }


async def fetch_checkpoint_position(
    session: Session, execution_id: str, conversation_id: str, checkpoint_id: str | None
) -> CheckpointProgressRow | None:
    """Return the progress at a checkpoint, or None unless the execution `execution_id` wrote that checkpoint."""
    return (await fetch_checkpoint_positions(session, {execution_id: (conversation_id, checkpoint_id)})).get(
        execution_id
    )


def find_incompatibility_at(
    position: CheckpointProgressRow | None, old_signature: str | None, new_signature: str | None
) -> str | None:
    """Return why an execution at `position` cannot continue on the new graph, or None if it can."""
    if position is None:
        return None
    assert (
        old_signature is not None and new_signature is not None
    )  # An execution that has a checkpoint has a registered graph.
    return find_incompatibility(
        parse_signature(old_signature),
        parse_signature(new_signature),
        {*position.pending, *position.written},
        {*position.executed_nodes, *_list_finished_nodes(position)},
    )


def _list_finished_nodes(position: CheckpointProgressRow) -> set[str]:
    """Return the nodes that have finished since the checkpoint. A Send's path does not identify its node."""
    if any(_SEND_TASK_PATTERN.match(path) for path in position.written):
        return set(map(get_triggered_node, position.pending))
    return {path.removeprefix(_NODE_TASK_PREFIX) for path in position.written if path.startswith(_NODE_TASK_PREFIX)}


async def move_to_current_version(
    call_service: CallService, executions: ExecutionService, execution_id: str, principal: Principal
) -> None:
    """Move an execution to its flow's current graph, or raise `Conflict` if it cannot continue on that graph."""
    async with call_service.database.transaction() as session:
        execution = await lock_with_version(session, execution_id)
        if not execution_states.accepts_trigger("move", execution.status) or execution.turn is None:
            raise Conflict(
                f"Cannot move execution {execution_id}: it has completed, was cancelled or is a single call, "
                "so it has no graph left to run."
            )
        if execution.fingerprint in ("", execution.current_fingerprint):
            return
        position = await fetch_checkpoint_position(
            session, execution_id, execution.conversation_id, from_json(execution.heads).get("")
        )
        if incompatibility := find_incompatibility_at(position, execution.signature, execution.current_signature):
            raise Conflict(
                f"Execution {execution_id} can't move to version {execution.current_version}: {incompatibility}."
            )
        assert execution.current_fingerprint is not None  # The flow of a started execution is registered.
        await queries.versions.set_execution_version(
            session, id=execution_id, fingerprint=execution.current_fingerprint
        )
        await record_event(
            session, execution_id, "execution.moved", {"by": principal.name, "version": execution.current_version}
        )
        await record_action(session, "move", principal, execution_id, {"version": execution.current_version})
    await executions.evict_execution(execution_id, execution.owner)
    await call_service.bus.publish_notification("runnable")
