"""Decides which workspace defines the schedules and sinks while ledgers of several releases run.

The active release is the newest one that has a live ledger, ordered by when each was first seen. A restart of an old
ledger therefore changes nothing, and a rollback takes effect once the newer release's ledgers have stopped.
"""

from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import hash_parts
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.schedules import save_schedules
from recibo_platform.engine.schema_registry import save_sinks
from recibo_platform.observability.logging import log


class ReleaseElection:
    def __init__(self, database: Database, workspace: Workspace, lease_seconds: float) -> None:
        self.is_active = False
        """Whether this release was active at the last call of `renew_lease`."""
        self._database = database
        self._workspace = workspace
        self._digest = hash_parts(workspace.model_dump_json(exclude_defaults=True))
        self._lease_seconds = lease_seconds

    async def renew_lease(self) -> None:
        """Mark this release as live, and activate it if no newer one is."""
        await queries.releases.renew_release(self._database, digest=self._digest, lease_seconds=self._lease_seconds)
        (status,) = await queries.releases.get_release_status(
            self._database, digest=self._digest, lease_seconds=self._lease_seconds
        )
        self.is_active = status.active or (status.is_eligible and await self._activate_release())

    async def _activate_release(self) -> bool:
        async with self._database.transaction() as session:
            await queries.releases.lock_releases(session)
            (status,) = await queries.releases.get_release_status(
                session, digest=self._digest, lease_seconds=self._lease_seconds
            )
            if not status.is_eligible:
                return False
            await queries.releases.activate_release(session, digest=self._digest)
            await save_schedules(session, self._workspace)
            await save_sinks(session, self._workspace, replace=True)
        log.info("release activated", schedules=list(self._workspace.schedules), sinks=list(self._workspace.sinks))
        return True
