"""Determines which nodes of an unfinished step have finished, from the writes that their tasks have stored."""

from dataclasses import dataclass, field

from recibo_api.agent_server.checkpoints.loader import load_checkpoints
from recibo_api.agent_server.state.tasks import list_pending_tasks
from recibo_contracts.graph_compatibility import GraphSignature
from recibo_platform.database import queries
from recibo_platform.database.query import Session

_HANDLER_PATH_SEPARATOR = ", node_error_handler"
"""In the path of an error handler's task, this follows the path of the task that failed."""


@dataclass(frozen=True)
class HeadTasks:
    finished_nodes: set[str] = field(default_factory=set)
    """The nodes all of whose tasks have finished, by themselves or through an error handler."""
    handled_nodes: set[str] = field(default_factory=set)
    """The nodes with a task whose exception was passed to an error handler."""


async def read_head_tasks(
    session: Session, conversation_id: str, checkpoint_id: str, signature: GraphSignature
) -> HeadTasks:
    rows = await queries.debugging.list_finished_tasks(
        session, conversation_id=conversation_id, checkpoint_id=checkpoint_id
    )
    if not rows:
        return HeadTasks()
    recovered_paths = {
        row.task_path.partition(_HANDLER_PATH_SEPARATOR)[0] for row in rows if _HANDLER_PATH_SEPARATOR in row.task_path
    }
    finished_ids = {row.task_id for row in rows if not row.has_failed or row.task_path in recovered_paths}
    failed_ids = {row.task_id for row in rows if row.has_failed}
    tasks = [
        task
        for head in await load_checkpoints(session, conversation_id, checkpoint_id=checkpoint_id, includes_state=False)
        for task in list_pending_tasks(head.content, head.metadata["step"], "", head.channel_values, signature)
    ]
    return HeadTasks(
        finished_nodes={task.name for task in tasks} - {task.name for task in tasks if task.id not in finished_ids},
        handled_nodes={task.name for task in tasks if task.id in failed_ids},
    )
