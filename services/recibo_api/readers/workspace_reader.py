"""Reads the status of the workspace's flows, capabilities and sinks."""

from recibo_api.auth.access_control import get_scope, list_visible_flows
from recibo_api.readers.flow_cache import FlowCache
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import suggest_name
from recibo_platform.database import queries
from recibo_platform.database.connection import Database


class WorkspaceReader:
    def __init__(self, database: Database, workspace: Workspace, flow_cache: FlowCache) -> None:
        self._database = database
        self._workspace = workspace
        self._flow_cache = flow_cache

    async def list_flows(self, principal: Principal) -> list[http.Flow]:
        """Return the flows that `principal` may see, with the counts of the executions that it may read."""
        await self._flow_cache.refresh_flows()
        versions = await queries.versions.list_flow_versions(self._database, scope=get_scope(principal).to_json())
        return [
            http.Flow(
                name=name,
                versions=tuple(http.FlowVersion(**row._asdict()) for row in versions if row.flow == name),
                input_schema=await self._flow_cache.get_input_schema(name),
            )
            for name in list_visible_flows(principal, self._workspace.flows)
        ]

    async def list_sinks(self) -> list[http.SinkStatus]:
        return [http.SinkStatus(**row._asdict()) for row in await queries.sinks.list_sink_statuses(self._database)]

    async def list_capabilities(self) -> list[http.CapabilityStatus]:
        return await self._read_capabilities(list(self._workspace.workers))

    async def get_capability(self, name: str) -> http.CapabilityStatus:
        self.check_capability_exists(name)
        return (await self._read_capabilities([name]))[0]

    def check_capability_exists(self, name: str) -> None:
        """Raise `NotFound` if the workspace has no specialist or effect with this name."""
        if name not in (names := list(self._workspace.workers)):
            raise NotFound(f"There is no specialist or effect '{name}'. {suggest_name(name, names)}")

    async def _read_capabilities(self, names: list[str]) -> list[http.CapabilityStatus]:
        return [
            http.CapabilityStatus(
                name=row.name,
                kind="effect" if row.name in self._workspace.effects else "delegation",
                workers=row.workers,
                queued=row.queued,
                running=row.running,
                load=row.queued + row.running,
                overdue=row.overdue,
                stalled_workers=row.stalled_workers,
            )
            for row in await queries.health.list_capability_loads(self._database, names=names)
        ]
