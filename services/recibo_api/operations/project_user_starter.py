"""Runs the project's `threads.create` and `threads.create_run` handlers for a start through /v1, A2A or MCP."""

import dataclasses
from typing import Any, override

from pydantic_core import from_json, to_json

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.thread_access import build_run_value
from recibo_api.operations.execution_starter import ExecutionStarter, RequestMetadata
from recibo_api.operations.run_config import resolve_run_config
from recibo_contracts import http
from recibo_contracts.assistant_ids import compute_default_assistant_id
from recibo_contracts.errors import Forbidden, NotFound
from recibo_contracts.ids import generate_execution_id
from recibo_contracts.reserved_labels import build_user_label
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import check_conversation_access


class ProjectUserStarter(ExecutionStarter):
    """For any other caller, and for a request that an Agent Server route has authorized, it adds nothing."""

    @override
    async def start_execution(
        self,
        flow: str,
        body: http.Start,
        metadata: RequestMetadata,
        wait_seconds: float = 0,
        execution_id: str | None = None,
    ) -> tuple[http.Execution, bool]:
        principal = metadata.principal
        if not isinstance(principal, ProjectUser) or metadata.scope or flow not in self._workspace.flows:
            return await super().start_execution(flow, body, metadata, wait_seconds, execution_id)
        execution_id = execution_id or generate_execution_id()
        thread_id, assistant_id = body.conversation_id or execution_id, compute_default_assistant_id(flow)
        thread_metadata = None
        if (await self._get_thread(principal, thread_id)).is_new:
            thread_value: dict[str, Any] = {"thread_id": thread_id, "metadata": {}, "if_exists": "raise"}
            await authorize(principal, "threads", "create", thread_value)
            thread_metadata = thread_value["metadata"] or {}
        value = build_run_value(thread_id, assistant_id, body.input)
        grant = await authorize(principal, "threads", "create_run", value)
        if thread_metadata is not None:
            thread_metadata = (
                (value["metadata"] or {}) | thread_metadata | {"graph_id": flow, "assistant_id": assistant_id}
            )
            if not grant.matches(thread_metadata):
                raise Forbidden("The metadata of a new thread would not match the filter of threads.create_run.")
        if body.conversation_id:
            await self._claim_thread(principal, grant, thread_id, thread_metadata)
        arguments = value["kwargs"]
        run_config = resolve_run_config(
            principal, config=arguments.get("config"), context=arguments.get("context"), metadata=value["metadata"]
        )
        execution, is_created = await super().start_execution(
            flow,
            body.model_copy(
                update={"input": arguments.get("input"), "labels": body.labels | build_user_label(principal.name)}
            ),
            dataclasses.replace(metadata, run_config=run_config, scope=grant.scope),
            execution_id=execution_id,
        )
        if not body.conversation_id:  # A rejected or repeated request must leave no empty thread.
            assert thread_metadata is not None
            await self._insert_thread(principal, execution.conversation_id, thread_metadata)
            await self._claim_thread(principal, grant, execution.conversation_id, None)
        if wait_seconds:
            execution = await self._reader.get_execution(execution.execution_id, wait_seconds)
        return execution, is_created

    @override
    async def start_call(
        self, name: str, body: http.StartCall, metadata: RequestMetadata, wait_seconds: float = 0
    ) -> tuple[http.CallRecord, bool]:
        if isinstance(metadata.principal, ProjectUser):
            raise Forbidden("No `Auth` handler covers a direct call to a specialist, so it needs a Recibo token.")
        return await super().start_call(name, body, metadata, wait_seconds)

    async def _get_thread(self, principal: ProjectUser, thread_id: str) -> queries.thread_access.ConversationThreadRow:
        (row,) = await queries.thread_access.get_conversation_thread(
            self._call_service.database, conversation_id=qualify_conversation_id(principal.tenant, thread_id)
        )
        return row

    async def _insert_thread(self, principal: ProjectUser, thread_id: str, metadata: dict[str, Any]) -> bool:
        """Return whether the thread was inserted."""
        stored_id = qualify_conversation_id(principal.tenant, thread_id)
        rows = await self._call_service.row_locks.run_request(
            stored_id,
            lambda: queries.threads.insert_thread(
                self._call_service.database,
                conversation_id=stored_id,
                thread_id=stored_id,
                tenant=principal.tenant,
                created_by=principal.name,
                created_via=None,
                metadata=to_json(metadata).decode(),
            ),
        )
        return bool(rows)

    async def _claim_thread(
        self, principal: ProjectUser, grant: Grant, thread_id: str, new_metadata: dict[str, Any] | None
    ) -> None:
        """Insert the thread if it is new, and raise `NotFound` unless `grant` covers the stored thread.

        `grant` must cover `new_metadata`. The thread is read again, because another caller may have created it
        while the handlers ran.
        """
        thread = await self._get_thread(principal, thread_id)
        if new_metadata is not None and thread.is_new:
            if await self._insert_thread(principal, thread_id, new_metadata):
                return
            thread = await self._get_thread(principal, thread_id)
        if thread.is_deleted or not grant.matches(from_json(thread.metadata)):
            raise NotFound(f"There is no conversation {thread_id!r}.")
        if not grant.is_from_handler and thread.created_by != principal.name:
            stored_id = qualify_conversation_id(principal.tenant, thread_id)
            await check_conversation_access(self._call_service.database, get_scope(principal), stored_id)
