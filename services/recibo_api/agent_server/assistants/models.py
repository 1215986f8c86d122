"""The request bodies and the response of the assistants' routes."""

from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import Field
from pydantic_core import from_json

from recibo_api.agent_server.catalog_fields import PageRequest, Text
from recibo_api.agent_server.routing import RequestBody
from recibo_contracts.serialization.exact_json import parse_json
from recibo_platform.database.queries.assistants import AssistantMatchRow, AssistantRow

_SortField = Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"]
_SelectField = Literal[_SortField, "description", "config", "context", "metadata", "version"]


class AssistantCreate(RequestBody):
    graph_id: Text
    assistant_id: UUID | None = None
    config: dict[str, Any] = {}  # noqa: RUF012
    context: dict[str, Any] = {}  # noqa: RUF012
    metadata: dict[str, Any] = {}  # noqa: RUF012
    name: Text = "Untitled"
    description: Text | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class AssistantUpdate(RequestBody):
    graph_id: Text | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}  # noqa: RUF012
    name: Text | None = None
    description: Text | None = None


class AssistantSearch(PageRequest):
    graph_id: Text | None = None
    name: Text = ""
    sort_by: _SortField = "created_at"
    select: list[_SelectField] | None = None


class VersionSelection(RequestBody):
    version: Annotated[int, Field(ge=1, lt=2**31)]


def format_assistant(row: AssistantRow | AssistantMatchRow) -> dict[str, Any]:
    """Return the SDK's `Assistant`."""
    return {
        "assistant_id": row.assistant_id,
        "graph_id": row.graph_id,
        "name": row.name,
        "description": row.description,
        **(parse_json(row.settings) if row.settings else {"config": {}, "context": {}}),
        "metadata": from_json(row.metadata),
        "version": row.version,
        "created_at": row.created_at,
        "updated_at": row.updated_at,
    }
