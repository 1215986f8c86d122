"""Makes owned executions runnable by any orchestrator."""

from collections.abc import Iterable

from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, commit_batch

type Ownership = tuple[str, str]
"""An execution's id and fencing token."""


async def release_executions(database: Database, ownerships: Iterable[Ownership]) -> None:
    """Release executions that are in no process's memory. One whose token has changed is skipped."""
    if commits := [ExecutionCommit(id, token, stop_reason="released") for id, token in ownerships]:
        await commit_batch(database, commits)
