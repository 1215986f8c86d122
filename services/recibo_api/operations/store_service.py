"""Reads and writes the Store for the API. Callers authorize each operation."""

import contextlib
from typing import Any

import psycopg
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp

from recibo_api.operations.project_operations import request_operation
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_contracts.ids import hash_parts
from recibo_contracts.messages import SCHEMA_VERSION
from recibo_contracts.project_messages import EmbeddingRequest
from recibo_contracts.tenants import qualify_namespace
from recibo_platform.audit.actions import record_action
from recibo_platform.config.settings import Settings
from recibo_platform.database import langgraph_store
from recibo_platform.database.connection import UNAVAILABLE_ERRORS, describe_database_error
from recibo_platform.database.item_embeddings import QueryEmbedding
from recibo_platform.database.store_reader import StoreReader
from recibo_platform.engine.calls.call_service import CallService

_AUDIT_SUBJECT = "store:items"


class StoreService:
    def __init__(self, settings: Settings, call_service: CallService) -> None:
        self._database = call_service.database
        self._bus = call_service.bus
        self._row_locks = call_service.row_locks
        self._reader = StoreReader(settings, self._database)

    async def close(self) -> None:
        await self._reader.close()

    async def read(self, principal: Principal, op: GetOp | SearchOp | ListNamespacesOp) -> Any:
        query = None
        if isinstance(op, SearchOp) and op.query:
            stored_prefix = qualify_namespace(principal.tenant, op.namespace_prefix)
            request = EmbeddingRequest(v=SCHEMA_VERSION, namespace=stored_prefix, query=op.query)
            if result := await request_operation(self._bus, "embed", request):
                query = QueryEmbedding(*result)
        try:
            return await self._reader.read(op, principal.tenant, query)
        except psycopg.DataError as error:
            raise InvalidPayload(f"PostgreSQL can't run this Store search: {describe_database_error(error)}.") from None
        except UNAVAILABLE_ERRORS as error:
            raise Unavailable(f"PostgreSQL is not available: {describe_database_error(error)}") from None

    async def write_item(self, principal: Principal, op: PutOp, *, is_audited: bool) -> None:
        """Write an item, or delete it if `op.value` is None."""
        namespace = qualify_namespace(principal.tenant, op.namespace)
        prefix, value = ".".join(namespace), None if op.value is None else dict(op.value)

        async def run_transaction() -> None:
            async with self._database.transaction() as session:
                await langgraph_store.write_item(session, None, prefix, op.key, value, op.ttl, op.index, principal)
                if is_audited:
                    action = "delete_store_item" if value is None else "put_store_item"
                    payloads = {"namespace": prefix.encode(), "key": op.key.encode()}
                    await record_action(session, action, principal, _AUDIT_SUBJECT, payloads=payloads)

        await self._row_locks.run_request(hash_parts(prefix, op.key), run_transaction)
        if value is not None:
            with contextlib.suppress(Unavailable):  # The next search of the namespace embeds the item.
                request = EmbeddingRequest(v=SCHEMA_VERSION, namespace=namespace, key=op.key)
                await request_operation(self._bus, "embed", request)
