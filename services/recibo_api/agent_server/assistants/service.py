"""Creates, versions, searches and deletes assistants."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from recibo_api.agent_server.assistants.models import (
    AssistantCreate,
    AssistantSearch,
    AssistantUpdate,
    format_assistant,
)
from recibo_api.agent_server.assistants.resolver import (
    DEFAULT_METADATA_JSON,
    find_default_assistant,
    get_canonical_id,
    load_assistant,
)
from recibo_api.agent_server.catalog_fields import PageRequest, encode_document
from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.ownership import OwnershipScope, authorize_ownership
from recibo_api.auth.access_control import require_flow_role
from recibo_api.auth.project_user import Action
from recibo_api.auth.roles import OPERATOR_ROLES, STARTER_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.run_config import check_may_set_values
from recibo_contracts.assistant_ids import compute_default_assistant_id
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Forbidden, NotFound
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.queries.assistants import AssistantMatchRow, AssistantRow
from recibo_platform.database.query import Session


class AssistantService:
    """The operations of one request by `principal`."""

    def __init__(self, dependencies: ApiDependencies, principal: Principal) -> None:
        self._database = dependencies.database
        self._workspace = dependencies.workspace
        self._row_locks = dependencies.row_locks
        self._principal = principal

    async def create_assistant(self, body: AssistantCreate) -> AssistantRow:
        assistant_id = str(body.assistant_id or uuid.uuid4())
        value: dict[str, Any] = dict(body) | {"assistant_id": assistant_id}
        scope = await self._authorize("create", value)
        self._check_flow(body.graph_id)
        check_may_set_values(self._principal, value["config"], value["context"])
        fields = value | {"assistant_id": assistant_id, "graph_id": body.graph_id}

        async def insert_assistant() -> AssistantRow:
            async with self._database.transaction() as session:
                if not find_default_assistant(self._workspace, assistant_id) and (
                    await queries.assistants.insert_assistant(
                        session,
                        tenant=scope.tenant,
                        assistant_id=assistant_id,
                        created_by=self._principal.name,
                        is_shared=self._principal.resolve_roles([body.graph_id]).has_any_role(OPERATOR_ROLES),
                    )
                ):
                    await self._add_version(session, scope, fields)
                    return await self._record_change(session, scope, "create_assistant", assistant_id)
                if body.if_exists == "raise":
                    raise Conflict(f"The assistant {assistant_id} already exists.")
                return await load_assistant(session, self._workspace, scope, assistant_id)

        return await self._row_locks.run_request(assistant_id, insert_assistant)

    async def update_assistant(self, assistant_id: str, body: AssistantUpdate) -> AssistantRow:
        """Store a new version. `metadata` is merged, and each other field that is set is replaced."""
        value: dict[str, Any] = dict(body) | {
            "assistant_id": get_canonical_id(self._workspace, assistant_id),
            "version": None,
        }
        scope = await self._authorize("update", value)
        check_may_set_values(self._principal, value["config"], value["context"])
        changes = {name: value[name] for name in ("config", "context", "name", "description")}
        changes["graph_id"] = body.graph_id

        async def add_version(session: Session, row: AssistantRow) -> AssistantRow:
            fields = format_assistant(row) | {name: change for name, change in changes.items() if change is not None}
            fields["metadata"] |= value["metadata"] or {}
            self._check_flow(fields["graph_id"])
            await self._add_version(session, scope, fields)
            return await self._record_change(session, scope, "update_assistant", row.assistant_id)

        return await self._change_assistant(scope, assistant_id, add_version)

    async def set_current_version(self, assistant_id: str, version: int) -> AssistantRow:
        value = {"assistant_id": get_canonical_id(self._workspace, assistant_id), "version": version, "metadata": {}}
        scope = await self._authorize("update", value)

        async def set_version(session: Session, row: AssistantRow) -> AssistantRow:
            if not (versions := await _list_versions(session, scope, row, PageRequest(), version)):
                raise NotFound(f"The assistant {row.assistant_id} has no version {version}.")
            self._check_flow(versions[0].graph_id)
            await queries.assistants.set_assistant_version(
                session, tenant=scope.tenant, assistant_id=row.assistant_id, version=version
            )
            return await self._record_change(session, scope, "set_assistant_version", row.assistant_id)

        return await self._change_assistant(scope, assistant_id, set_version)

    async def delete_assistant(self, assistant_id: str, delete_dependents: Callable[[str], Awaitable[None]]) -> None:
        """Delete the assistant after `delete_dependents`, so that a request that fails midway can be repeated."""
        scope = await self._authorize("delete", {"assistant_id": get_canonical_id(self._workspace, assistant_id)})
        await delete_dependents((await self._load_for_change(self._database, scope, assistant_id)).assistant_id)

        async def delete_row(session: Session, row: AssistantRow) -> AssistantRow:
            await self._record_change(session, scope, "delete_assistant", row.assistant_id)
            await queries.assistants.delete_assistant(session, tenant=scope.tenant, assistant_id=row.assistant_id)
            return row

        await self._change_assistant(scope, assistant_id, delete_row)

    async def list_versions(self, assistant_id: str, page: PageRequest) -> list[AssistantRow]:
        value = {"assistant_id": get_canonical_id(self._workspace, assistant_id), "metadata": {}}
        scope = await self._authorize("read", value)
        row = await load_assistant(self._database, self._workspace, scope, assistant_id)
        if row.settings is None:
            return [row][page.offset :] if page.metadata.items() <= format_assistant(row)["metadata"].items() else []
        return await _list_versions(self._database, scope, row, page)

    async def search_assistants(self, body: AssistantSearch) -> list[AssistantMatchRow]:
        value: dict[str, Any] = {name: getattr(body, name) for name in ("graph_id", "metadata", "limit", "offset")}
        scope = await self._authorize("search", value)
        return await queries.assistants.search_assistants(
            self._database,
            **scope.build_search_arguments(value["metadata"]),
            default_metadata=DEFAULT_METADATA_JSON,
            default_ids=[compute_default_assistant_id(flow) for flow in self._workspace.flows],
            default_flows=list(self._workspace.flows),
            sort_by=body.sort_by,
            graph_id=value["graph_id"],
            name=body.name,
            is_ascending=body.sort_order == "asc",
            limit=body.limit,
            offset=body.offset,
        )

    async def _authorize(self, action: Action, value: dict[str, Any]) -> OwnershipScope:
        return await authorize_ownership(self._principal, "assistants", action, value)

    def _check_flow(self, flow: str) -> None:
        if flow not in self._workspace.flows:
            raise NotFound(f"There is no graph {flow[:100]!r}.")
        require_flow_role(self._principal, STARTER_ROLES, flow)

    async def _load_for_change(self, session: Session, scope: OwnershipScope, assistant_id: str) -> AssistantRow:
        row = await load_assistant(session, self._workspace, scope, assistant_id)
        if row.settings is None:
            raise Conflict(f"The default assistant of '{row.graph_id}' can't be changed. Create another assistant.")
        if not scope.can_change(row):
            raise Forbidden(f"Only its creator or an operator may change the assistant {row.assistant_id}.")
        return row

    async def _change_assistant(
        self,
        scope: OwnershipScope,
        assistant_id: str,
        apply_change: Callable[[Session, AssistantRow], Awaitable[AssistantRow]],
    ) -> AssistantRow:
        canonical_id = get_canonical_id(self._workspace, assistant_id)

        async def run_transaction() -> AssistantRow:
            async with self._database.transaction() as session:
                await queries.assistants.lock_assistant(session, tenant=scope.tenant, assistant_id=canonical_id)
                return await apply_change(session, await self._load_for_change(session, scope, canonical_id))

        return await self._row_locks.run_request(canonical_id, run_transaction)

    async def _add_version(self, session: Session, scope: OwnershipScope, fields: dict[str, Any]) -> None:
        settings = {"config": fields["config"] or {}, "context": fields["context"] or {}}
        await queries.assistants.add_assistant_version(
            session,
            tenant=scope.tenant,
            assistant_id=fields["assistant_id"],
            graph_id=fields["graph_id"],
            name=fields["name"],
            description=fields["description"],
            metadata=encode_metadata(fields["metadata"]),
            settings=encode_document(settings, "`config` and `context`"),
        )

    async def _record_change(
        self, session: Session, scope: OwnershipScope, action: str, assistant_id: str
    ) -> AssistantRow:
        """Add `action` to the audit log, and return the assistant's current version."""
        (row,) = await queries.assistants.get_assistant(session, tenant=scope.tenant, assistant_id=assistant_id)
        detail = {"flow": row.graph_id, "version": row.version}
        await record_action(session, action, self._principal, f"assistant:{assistant_id}", detail)
        return row


async def _list_versions(
    session: Session, scope: OwnershipScope, row: AssistantRow, page: PageRequest, version: int | None = None
) -> list[AssistantRow]:
    return await queries.assistants.list_assistant_versions(
        session,
        tenant=scope.tenant,
        assistant_id=row.assistant_id,
        filters=[encode_metadata(page.metadata), scope.grant.filter_json],
        version=version,
        limit=page.limit,
        offset=page.offset,
    )
