"""An in-memory copy of the flows that orchestrators have registered."""

from typing import Any

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.connection import Database


class FlowCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._flows: dict[str, queries.registry.FlowRow] = {}

    async def refresh_flows(self) -> None:
        self._flows = {row.name: row for row in await queries.registry.list_flows(self._database)}

    def get_flow(self, name: str) -> queries.registry.FlowRow | None:
        return self._flows.get(name)

    async def get_input_schema(self, name: str) -> Any:
        """Return the JSON Schema of the flow's input, or None if the flow is not in the cache."""
        flow = self._flows.get(name)
        rows = await queries.registry.get_schema(self._database, digest=flow.input_schema) if flow else []
        return from_json(rows[0].schema) if rows else None
