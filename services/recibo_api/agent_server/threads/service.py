"""Creates, updates and deletes threads. A deletion only hides the conversation, whose receipts remain."""

import uuid
from dataclasses import replace
from typing import Any, Literal

from pydantic_core import from_json

from recibo_api.agent_server.cancellation import check_may_stop, stop_executions
from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.threads.resolver import (
    Thread,
    authorize_thread_action,
    build_missing_thread_error,
    check_thread_access,
    find_thread,
    get_granted_thread,
)
from recibo_api.auth.access_control import get_scope
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.auth.roles import STARTER_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict
from recibo_contracts.ids import generate_token
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import check_conversation_access

type IfExists = Literal["raise", "do_nothing"]

_MAX_ID_PREFIX_CHARS = 200


async def authorize_creation(
    principal: Principal, thread_id: str, metadata: dict[str, Any], if_exists: IfExists = "raise"
) -> tuple[Grant, dict[str, Any]]:
    """Return the grant, and the metadata to store, which the project's `Auth` handler may have changed."""
    value: dict[str, Any] = {"thread_id": thread_id, "metadata": dict(metadata), "if_exists": if_exists}
    grant = await authorize(principal, "threads", "create", value)
    return grant, value["metadata"]


async def create_thread(
    dependencies: ApiDependencies,
    principal: Principal,
    thread_id: str | None = None,
    metadata: dict[str, Any] | None = None,
    if_exists: IfExists = "raise",
) -> Thread:
    """Return the new thread, or with `do_nothing` the existing one if `principal` may access it."""
    new_id = thread_id or str(uuid.uuid4())
    grant, metadata = await authorize_creation(principal, new_id, metadata or {}, if_exists)
    conversation_id = stored_id = qualify_conversation_id(principal.tenant, new_id)
    if thread_id is not None:
        (row,) = await queries.threads.get_thread(dependencies.database, thread_id=stored_id)
        if row.is_deleted:  # The deleted thread's conversation keeps the id.
            conversation_id = qualify_conversation_id(
                principal.tenant, f"{thread_id[:_MAX_ID_PREFIX_CHARS]}~{generate_token()}"
            )
        elif row.requested_by:
            return await _get_existing_thread(dependencies, principal, thread_id, grant, if_exists)
        elif row.has_executions:
            await check_conversation_access(dependencies.database, get_scope(principal, STARTER_ROLES), stored_id)
    thread = await insert_thread(dependencies, principal, new_id, conversation_id, metadata)
    if thread is None:
        return await _get_existing_thread(dependencies, principal, new_id, grant, if_exists)
    return thread


async def insert_thread(
    dependencies: ApiDependencies, principal: Principal, thread_id: str, conversation_id: str, metadata: dict[str, Any]
) -> Thread | None:
    """Insert a thread without any access check. Return None if its id is in use."""
    rows = await queries.threads.insert_thread(
        dependencies.database,
        conversation_id=conversation_id,
        thread_id=qualify_conversation_id(principal.tenant, thread_id),
        tenant=principal.tenant,
        created_by=principal.name,
        created_via=principal.via,
        metadata=encode_metadata(metadata),
    )
    if not rows:
        return None
    created_at = rows[0].created_at
    return Thread(thread_id, conversation_id, None, metadata, principal.name, principal.via, created_at, created_at)


async def _get_existing_thread(
    dependencies: ApiDependencies, principal: Principal, thread_id: str, grant: Grant, if_exists: IfExists
) -> Thread:
    thread = await find_thread(dependencies, principal.tenant, thread_id)
    if thread is None:
        raise build_missing_thread_error(thread_id)
    await check_thread_access(dependencies, principal, thread, grant)
    if if_exists == "raise":
        raise Conflict(f"The thread {thread_id!r} exists. Pass `if_exists=do_nothing` to use it.")
    # A handler that allows every creation must not thereby reveal other users' threads.
    await check_thread_access(
        dependencies, principal, thread, await authorize_thread_action(principal, thread_id, "read", {})
    )
    return thread


async def update_thread(
    dependencies: ApiDependencies, thread: Thread, metadata: dict[str, Any], *, is_deleted: bool = False
) -> Thread:
    """Merge the top-level keys of `metadata` into those of a resolved thread."""
    encode_metadata(thread.metadata | metadata)
    (row,) = await dependencies.row_locks.run_request(
        thread.conversation_id,
        lambda: queries.threads.update_thread(
            dependencies.database,
            conversation_id=thread.conversation_id,
            metadata=encode_metadata(metadata),
            is_deleted=is_deleted,
            tenant=thread.tenant,
            created_by=thread.requested_by,
            created_via=thread.requested_via,
            created_at=thread.created_at,
            initial_metadata=encode_metadata(thread.metadata),
        ),
    )
    return replace(thread, metadata=from_json(row.metadata), updated_at=row.updated_at, has_row=True)


async def delete_thread(dependencies: ApiDependencies, principal: Principal, thread_id: str) -> None:
    """Cancel the thread's unfinished executions, and hide it from this API."""
    grant = await authorize_thread_action(principal, thread_id, "delete", {})
    thread = await get_granted_thread(dependencies, principal, thread_id, grant)
    executions = await queries.runs.list_unfinished_executions(
        dependencies.database, conversation_id=thread.conversation_id
    )
    check_may_stop(principal, grant, executions)
    await stop_executions(dependencies, principal, executions, "interrupt")
    await update_thread(dependencies, thread, {}, is_deleted=True)
    if not thread.has_executions:
        await queries.threads.delete_empty_thread(dependencies.database, conversation_id=thread.conversation_id)
