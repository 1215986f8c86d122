"""Creates, updates, searches and deletes crons."""

import uuid
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from recibo_api.agent_server.assistants.resolver import ResolvedAssistant, get_canonical_id, resolve_assistant
from recibo_api.agent_server.catalog_fields import encode_document, parse_uuid
from recibo_api.agent_server.crons.models import CronCreate, CronIdentity, CronSearch, CronUpdate, get_next_firing
from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.ownership import OwnershipScope, authorize_ownership
from recibo_api.agent_server.runs.models import RunRequest
from recibo_api.agent_server.threads.resolver import Thread, resolve_thread
from recibo_api.auth.access_control import require_flow_role
from recibo_api.auth.project_user import Action
from recibo_api.auth.roles import STARTER_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.run_config import check_may_set_values
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Forbidden, InvalidPayload, NotFound, describe_error
from recibo_contracts.serialization.exact_json import parse_json
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.queries.crons import CronRow
from recibo_platform.database.query import Session

_PAYLOAD_DESCRIPTION = "a cron's `input`, `config` and `context`"


class CronService:
    """The operations of one request by `principal`."""

    def __init__(self, dependencies: ApiDependencies, principal: Principal) -> None:
        self._dependencies = dependencies
        self._database = dependencies.database
        self._principal = principal

    async def create_cron(self, thread_id: str | None, body: CronCreate) -> CronRow:
        cron_id, is_enabled = str(uuid.uuid4()), body.enabled is not False
        assistant_id = get_canonical_id(self._dependencies.workspace, body.assistant_id)
        value = {"cron_id": cron_id, "thread_id": thread_id, "user_id": self._principal.name, "end_time": body.end_time}
        scope, payload, metadata = await self._authorize_write(
            "create", value, body, body.get_payload() | {"assistant_id": assistant_id}
        )
        assistant, thread = await self._validate_run(thread_id, payload)
        next_at = await self._compute_next_firing(body.schedule, body.timezone, body.end_time, is_enabled)

        async def insert_row(session: Session) -> CronRow:
            await queries.crons.insert_cron(
                session,
                cron_id=cron_id,
                tenant=scope.tenant,
                assistant_id=assistant.assistant_id,
                graph_id=assistant.flow,
                thread_id=thread_id,
                conversation_id=thread.conversation_id if thread else None,
                schedule=body.schedule,
                timezone=body.timezone,
                end_time=body.end_time,
                is_enabled=is_enabled,
                metadata=encode_metadata(metadata),
                payload=encode_document(payload, _PAYLOAD_DESCRIPTION),
                identity=self._encode_identity(),
                created_by=self._principal.name,
                next_at=next_at,
            )
            return (await queries.crons.get_cron(session, cron_id=cron_id, tenant=scope.tenant))[0]

        return await self._run_audited("create_cron", cron_id, insert_row)

    async def read_cron(self, cron_id: str) -> CronRow:
        return await self._load_cron(await self._authorize("read", {"cron_id": _parse_id(cron_id)}), cron_id)

    async def update_cron(self, cron_id: str, body: CronUpdate) -> CronRow:
        """Update the fields that `body` sets. `metadata` is merged.

        A caller that changes what the runs do becomes their principal, so that nobody can act in another's name.
        """
        value = {"cron_id": _parse_id(cron_id)}
        scope, changes, metadata = await self._authorize_write("update", value, body, body.get_payload())
        row = await self._load_for_change(scope, cron_id)
        payload = parse_json(row.payload) | changes | {"assistant_id": row.assistant_id}
        # The metadata reaches the graph too. The payload's changes are the body's, whatever a handler has added.
        if replaces_identity := bool(body.get_payload() or body.metadata):
            await self._validate_run(row.thread_id, payload)
        schedule, timezone = body.schedule or row.schedule, body.timezone or row.timezone
        end_time = body.end_time if "end_time" in body.model_fields_set else row.end_time
        is_enabled = row.is_enabled if body.enabled is None else body.enabled
        next_at = await self._compute_next_firing(schedule, timezone, end_time, is_enabled)

        async def update_row(session: Session) -> CronRow:
            if not await queries.crons.update_cron(
                session,
                cron_id=row.cron_id,
                expected_updated_at=row.updated_at,
                schedule=schedule,
                timezone=timezone,
                end_time=end_time,
                is_enabled=is_enabled,
                metadata=encode_metadata(from_json(row.metadata) | metadata),
                payload=encode_document(payload, _PAYLOAD_DESCRIPTION),
                identity=self._encode_identity() if replaces_identity else None,
                created_by=self._principal.name if replaces_identity else row.created_by,
                next_at=next_at,
            ):
                raise Conflict(f"The cron {row.cron_id} is firing, or has just changed. Send the request again.")
            return (await queries.crons.get_cron(session, cron_id=row.cron_id, tenant=scope.tenant))[0]

        return await self._run_audited("update_cron", row.cron_id, update_row)

    async def delete_cron(self, cron_id: str) -> None:
        row = await self._load_for_change(await self._authorize("delete", {"cron_id": _parse_id(cron_id)}), cron_id)

        async def delete_row(session: Session) -> CronRow:
            await queries.crons.delete_cron(session, cron_id=row.cron_id)
            return row

        await self._run_audited("delete_cron", row.cron_id, delete_row)

    async def search_crons(self, body: CronSearch) -> list[CronRow]:
        assistant_id = body.assistant_id and get_canonical_id(self._dependencies.workspace, body.assistant_id)
        value: dict[str, Any] = {name: getattr(body, name) for name in ("thread_id", "metadata", "limit", "offset")}
        scope = await self._authorize("search", value := value | {"assistant_id": assistant_id})
        return await queries.crons.search_crons(
            self._database,
            **scope.build_search_arguments(value["metadata"]),
            sort_by=body.sort_by,
            assistant_id=assistant_id or None,
            thread_id=value["thread_id"],
            created_by=body.user_id,
            is_enabled=body.enabled,
            is_ascending=body.sort_order == "asc",
            limit=body.limit,
            offset=body.offset,
        )

    async def _authorize(self, action: Action, value: dict[str, Any]) -> OwnershipScope:
        return await authorize_ownership(self._principal, "crons", action, value)

    async def _authorize_write(
        self, action: Action, value: dict[str, Any], body: CronUpdate, payload: dict[str, Any]
    ) -> tuple[OwnershipScope, dict[str, Any], dict[str, Any]]:
        """Return the scope, and the payload and the metadata as the project's handler has left them.

        A handler may set metadata in `value["metadata"]` or in `value["payload"]["metadata"]`.
        """
        original = body.metadata or {}
        value |= {"schedule": body.schedule, "metadata": dict(original)}
        value["payload"] = payload | {"metadata": dict(original)}
        scope = await self._authorize(action, value)
        changes = {key: item for key, item in (value["metadata"] or {}).items() if (key, item) not in original.items()}
        metadata = (value["payload"].pop("metadata", None) or {}) | changes
        return scope, value["payload"], metadata

    async def _validate_run(
        self, thread_id: str | None, payload: dict[str, Any]
    ) -> tuple[ResolvedAssistant, Thread | None]:
        """Raise now the errors that each firing would raise."""
        try:
            run = RunRequest.model_validate(payload)
        except ValidationError as error:
            raise InvalidPayload(describe_error(error)) from None
        dependencies, principal = self._dependencies, self._principal
        assistant = await resolve_assistant(self._database, dependencies.workspace, principal, run.assistant_id)
        require_flow_role(principal, STARTER_ROLES, assistant.flow)
        check_may_set_values(principal, run.config, run.context)
        if run.input is not None and (flow := dependencies.flow_cache.get_flow(assistant.flow)):
            validator = await dependencies.registry.load_validator(flow.input_schema)
            validator.validate_input(run.input, f"The input of '{assistant.flow}'")
        return assistant, await resolve_thread(dependencies, principal, thread_id, "update") if thread_id else None

    async def _compute_next_firing(
        self, schedule: str, timezone: str | None, end_time: datetime | None, is_enabled: bool
    ) -> float | None:
        (clock,) = await queries.schedules.get_current_time(self._database)
        return get_next_firing(schedule, timezone, end_time, clock.now) if is_enabled else None

    def _encode_identity(self) -> bytes:
        return CronIdentity.from_principal(self._principal).model_dump_json().encode()

    async def _load_cron(self, scope: OwnershipScope, cron_id: str) -> CronRow:
        for row in await queries.crons.get_cron(self._database, cron_id=_parse_id(cron_id), tenant=scope.tenant):
            if scope.can_read(row):
                return row
        raise _build_missing_error(cron_id)

    async def _load_for_change(self, scope: OwnershipScope, cron_id: str) -> CronRow:
        if not scope.can_change(row := await self._load_cron(scope, cron_id)):
            raise Forbidden(f"Only its creator or an operator may change the cron {row.cron_id}.")
        return row

    async def _run_audited(self, action: str, cron_id: str, write: Callable[[Session], Awaitable[CronRow]]) -> CronRow:
        async def run_transaction() -> CronRow:
            async with self._database.transaction() as session:
                row = await write(session)
                detail = {"flow": row.graph_id, "schedule": row.schedule, "enabled": row.is_enabled}
                await record_action(session, action, self._principal, f"cron:{cron_id}", detail)
                return row

        return await self._dependencies.row_locks.run_request(cron_id, run_transaction)


def _parse_id(cron_id: str) -> str:
    if canonical_id := parse_uuid(cron_id):
        return canonical_id
    raise _build_missing_error(cron_id)


def _build_missing_error(cron_id: str) -> NotFound:
    return NotFound(f"There is no cron {cron_id[:100]!r}.")
