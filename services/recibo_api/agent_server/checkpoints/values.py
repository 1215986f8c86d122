"""Reads the values of threads, for the objects and responses that contain them."""

from collections.abc import Sequence
from typing import Any

from recibo_api.agent_server.checkpoints.loader import load_checkpoints, select_state
from recibo_api.dependencies import ApiDependencies
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_platform.database import queries


async def get_thread_values(
    dependencies: ApiDependencies, conversation_id: str, execution_id: str | None = None
) -> Any:
    """Return the thread's current values as JSON, or those at the head of the execution `execution_id`."""
    return (await list_thread_values(dependencies, [conversation_id], execution_id)).get(conversation_id, {})


async def list_thread_values(
    dependencies: ApiDependencies, conversation_ids: Sequence[str], execution_id: str | None = None
) -> dict[str, Any]:
    """Return the current values by conversation id. A thread without a checkpoint is omitted."""
    session, values = BudgetedSession(dependencies.database), {}
    for head in await queries.branches.list_thread_heads(
        session, conversation_ids=list(conversation_ids), last_id=execution_id, excluded_id=None
    ):
        for checkpoint in await load_checkpoints(session, head.conversation_id, checkpoint_id=head.checkpoint_id):
            values[head.conversation_id] = select_state(checkpoint.channel_values)
    return values
