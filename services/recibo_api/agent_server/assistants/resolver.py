"""Resolves an assistant's id or a graph's id to a flow, a config and a context."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from recibo_api.agent_server.assistants.models import format_assistant
from recibo_api.agent_server.catalog_fields import parse_uuid
from recibo_api.agent_server.ownership import OwnershipScope, authorize_ownership
from recibo_contracts.assistant_ids import compute_default_assistant_id
from recibo_contracts.calls.models import ALL_FLOWS, Principal
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import NotFound
from recibo_platform.database import queries
from recibo_platform.database.queries.assistants import AssistantRow
from recibo_platform.database.query import Session

DEFAULT_METADATA_JSON = '{"created_by": "system"}'
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class ResolvedAssistant:
    assistant_id: str
    flow: str
    config: dict[str, Any]
    context: dict[str, Any]
    metadata: dict[str, Any]
    version: int


def find_default_assistant(workspace: Workspace, assistant_id: str) -> AssistantRow | None:
    """Return the default assistant that has the id or the graph id `assistant_id`. It is constant, and not stored."""
    if assistant_id in workspace.flows:
        flow: str | None = assistant_id
    else:
        canonical_id = parse_uuid(assistant_id)
        flow = next((name for name in workspace.flows if compute_default_assistant_id(name) == canonical_id), None)
    if flow is None:
        return None
    return AssistantRow(
        compute_default_assistant_id(flow), flow, flow, None, DEFAULT_METADATA_JSON, None, 1, _EPOCH, _EPOCH, "", True
    )


async def load_assistant(
    session: Session, workspace: Workspace, scope: OwnershipScope, assistant_id: str
) -> AssistantRow:
    """Return the assistant, or raise `NotFound` if `scope` can't read it."""
    if default := find_default_assistant(workspace, assistant_id):
        # It has no owner and no settings, so the metadata filter of an `Auth` handler doesn't apply.
        if {ALL_FLOWS, default.graph_id} & set(scope.readable_flows):
            return default
    elif canonical_id := parse_uuid(assistant_id):
        for row in await queries.assistants.get_assistant(session, tenant=scope.tenant, assistant_id=canonical_id):
            if scope.can_read(row, is_shared=row.is_shared):
                return row
    raise NotFound(f"There is no assistant or graph {assistant_id[:100]!r}.")


async def read_assistant(
    session: Session, workspace: Workspace, principal: Principal, assistant_id: str
) -> AssistantRow:
    """Authorize the action `read`, and return the assistant."""
    value = {"assistant_id": get_canonical_id(workspace, assistant_id), "metadata": {}}
    scope = await authorize_ownership(principal, "assistants", "read", value)
    return await load_assistant(session, workspace, scope, assistant_id)


def get_canonical_id(workspace: Workspace, assistant_id: str) -> str:
    """Return the UUID that `assistant_id` stands for, so that an `Auth` handler sees one spelling of each id."""
    if assistant_id in workspace.flows:
        return compute_default_assistant_id(assistant_id)
    if canonical_id := parse_uuid(assistant_id):
        return canonical_id
    raise NotFound(f"There is no assistant or graph {assistant_id[:100]!r}.")


async def resolve_assistant(
    session: Session, workspace: Workspace, principal: Principal, assistant_id: str
) -> ResolvedAssistant:
    """Return the current version of the assistant for a run. A default assistant needs no statement and no handler.

    The caller checks that `principal` may start the flow.

    Raises:
        NotFound: There is no such assistant or graph, or `principal` can't read the assistant.
    """
    row = find_default_assistant(workspace, assistant_id) or await read_assistant(
        session, workspace, principal, assistant_id
    )
    fields = format_assistant(row)
    return ResolvedAssistant(
        row.assistant_id, row.graph_id, fields["config"], fields["context"], fields["metadata"], row.version
    )
