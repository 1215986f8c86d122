"""Sends signals, after validating each payload against the schemas of the open waits for that signal."""

from typing import Any

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.roles import STARTER_ROLES
from recibo_api.operations.bulk_actions import apply_to_executions
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import LimitExceeded, NotFound
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.exact_json import encode_exactly
from recibo_contracts.tenants import qualify_key
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.execution_filters import build_label_filters
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.schema_registry import SchemaRegistry

MAX_BROADCAST_EXECUTIONS = 1000
_PAYLOAD_CODEC: Codec[Any] = Codec(Any, "The payload")


class SignalService:
    def __init__(self, database: Database, registry: SchemaRegistry, execution_service: ExecutionService) -> None:
        self._database = database
        self._registry = registry
        self._execution_service = execution_service

    async def send_signal(
        self,
        execution_id: str,
        name: str,
        payload: Any,
        key: str | None,
        principal: Principal,
        quoted_key: str | None = None,
    ) -> None:
        """`quoted_key` is the header from which `key` was unquoted. Release 0.1.0 stored a key with its quotes."""
        data, key = encode_exactly(payload, _PAYLOAD_CODEC.encode), _compute_signal_key(principal, key)
        if (legacy_key := _compute_signal_key(principal, quoted_key)) and await queries.signals.find_signal_by_key(
            self._database, id=execution_id, name=name, key=legacy_key
        ):
            key = legacy_key
        # An invalid payload would fail the wait permanently. A signal that precedes its wait can't be validated here.
        if not await queries.signals.find_signal_by_key(self._database, id=execution_id, name=name, key=key):
            for awaited in await queries.signals.list_awaited_schemas(self._database, id=execution_id, name=name):
                (await self._registry.load_validator(awaited.digest)).validate_input(
                    payload, f"The payload of '{name}'"
                )
        await self._execution_service.send_signal(execution_id, name, data, key, principal)

    async def broadcast_signal(
        self, name: str, body: http.Broadcast, key: str | None, principal: Principal, quoted_key: str | None
    ) -> list[http.Handled]:
        scope, label_filter = get_scope(principal, STARTER_ROLES), build_label_filters(body.labels)
        recipients = await queries.signals.list_signal_recipients(
            self._database,
            label=label_filter["label"],
            labels=label_filter["labels"],
            flow=body.flow,
            name=name,
            key=_compute_signal_key(principal, key),
            legacy_key=_compute_signal_key(principal, quoted_key),
            limit=MAX_BROADCAST_EXECUTIONS + 1,
            scope=scope.to_json(),
        )
        if not recipients:
            raise NotFound("There is no unfinished execution with these labels, so nothing was sent.")
        if len(recipients) > MAX_BROADCAST_EXECUTIONS:
            raise LimitExceeded(
                f"Over {MAX_BROADCAST_EXECUTIONS:,} unfinished executions have these labels. Nothing was sent."
            )
        return await apply_to_executions(
            [row.id for row in recipients],
            lambda id: self.send_signal(id, name, body.payload, key, principal, quoted_key),
        )


def _compute_signal_key(principal: Principal, key: str | None) -> str | None:
    return key and qualify_key(principal.tenant, hash_parts(principal.name, key))
