"""Deletes obsolete payload chunks, undeclared sinks, and expired conversations and threads."""

from recibo_contracts.config.workspace import Workspace
from recibo_platform.config.project_storage import ThreadTtlSettings
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine import thread_expiry
from recibo_platform.engine.retention import prune_conversations
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask


class CleanupJobs:
    def __init__(self, database: Database, workspace: Workspace, ttl: ThreadTtlSettings) -> None:
        self._database = database
        self._workspace = workspace
        default_ttl_seconds = ttl.default_ttl * 60 if ttl.default_ttl and ttl.strategy == "delete" else None
        self._retention_seconds = workspace.retention or default_ttl_seconds
        self.loops = [
            PeriodicTask("threads", self.expire_threads, max(ttl.sweep_interval_minutes * 60, 1)),
            PeriodicTask("chunks", lambda: queries.calls.delete_obsolete_chunks(database), 5),
            PeriodicTask(
                "sinks", lambda: queries.sinks.delete_undeclared_sinks(database, names=list(workspace.sinks)), 600
            ),
        ]
        if retention := self._retention_seconds:
            # A time to live keeps some old executions forever, and each pass reads all of those.
            interval_seconds = min(max(retention / 10, 1), 300 if workspace.retention else 3600)
            self.loops.append(PeriodicTask("retention", self.apply_retention, interval_seconds))

    async def expire_threads(self) -> None:
        await thread_expiry.expire_threads(self._database, has_retention=bool(self._workspace.retention))

    async def apply_retention(self) -> None:
        if not (retention := self._retention_seconds):
            return
        cursor: str | None = ""
        pruned_count = 0
        while cursor is not None:
            count, cursor = await prune_conversations(
                self._database, retention, cursor, is_thread_ttl=not self._workspace.retention
            )
            pruned_count += count
        await thread_expiry.delete_unused_threads(self._database, retention)
        if pruned_count:
            log.info("pruned", executions=pruned_count)
