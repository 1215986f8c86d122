"""Resolves a thread's id to its conversation, under the caller's access scope and the project's `Auth` handlers."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic_core import from_json

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.assistant_ids import compute_default_assistant_id
from recibo_contracts.calls.models import ALL_FLOWS, Principal
from recibo_contracts.errors import Forbidden, NotFound
from recibo_contracts.tenants import qualify_conversation_id, split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope, check_conversation_access

type ThreadAction = Literal["read", "update", "delete", "create_run"]


@dataclass(frozen=True, slots=True)
class Thread:
    thread_id: str
    """The id that clients use."""
    conversation_id: str
    """The stored id, in `executions` and in the checkpoint tables. It may differ from `thread_id`."""
    flow: str | None
    """None until the thread has an execution."""
    metadata: dict[str, Any]
    requested_by: str
    requested_via: str | None
    created_at: datetime
    updated_at: datetime
    is_stateless: bool = False
    """Whether it exists only for a stateless run. Such a thread is reachable only through that run."""
    has_row: bool = True
    has_executions: bool = False

    @property
    def tenant(self) -> str | None:
        return split_conversation_id(self.conversation_id)[0]

    @property
    def caller_conversation_id(self) -> str:
        """The conversation's id in `/v1`."""
        return split_conversation_id(self.conversation_id)[1]


def build_missing_thread_error(thread_id: str) -> NotFound:
    return NotFound(f"There is no thread {thread_id!r}.")


def build_flow_metadata(flow: str) -> dict[str, Any]:
    """Return the metadata of a conversation that was started through another API."""
    return {"graph_id": flow, "assistant_id": compute_default_assistant_id(flow)}


async def resolve_thread(
    dependencies: ApiDependencies,
    principal: Principal,
    thread_id: str,
    action: ThreadAction = "read",
    value: dict[str, Any] | None = None,
) -> Thread:
    """Return the thread on which `principal` requests `action`. `value` is passed to the `Auth` handler.

    Raises:
        NotFound: The thread doesn't exist, was deleted, or is outside the principal's scope.
        Forbidden: The principal may only read the thread.
    """
    grant = await authorize_thread_action(principal, thread_id, action, {} if value is None else value)
    return await get_granted_thread(dependencies, principal, thread_id, grant)


async def authorize_thread_action(
    principal: Principal, thread_id: str | None, action: ThreadAction, value: dict[str, Any]
) -> Grant:
    value["thread_id"] = thread_id
    return await authorize(principal, "threads", action, value)


async def get_granted_thread(
    dependencies: ApiDependencies, principal: Principal, thread_id: str, grant: Grant
) -> Thread:
    thread = await find_thread(dependencies, principal.tenant, thread_id)
    if thread is None:
        raise build_missing_thread_error(thread_id)
    await check_thread_access(dependencies, principal, thread, grant)
    return thread


async def find_thread(dependencies: ApiDependencies, tenant: str | None, thread_id: str) -> Thread | None:
    """Return the thread without any access check."""
    stored_id = qualify_conversation_id(tenant, thread_id)
    (row,) = await queries.threads.get_thread(dependencies.database, thread_id=stored_id)
    if row.is_deleted or not (row.requested_by and row.created_at and row.updated_at):
        return None
    return Thread(
        thread_id,
        row.conversation_id,
        row.flow,
        from_json(row.metadata) if row.metadata else build_flow_metadata(row.flow or ""),
        row.requested_by,
        row.requested_via,
        row.created_at,
        row.updated_at,
        row.is_stateless,
        row.metadata is not None,
        row.has_executions,
    )


async def check_thread_access(
    dependencies: ApiDependencies, principal: Principal, thread: Thread, grant: Grant
) -> None:
    if thread.is_stateless and thread.requested_by == principal.name:  # It has no metadata that a filter could match.
        return
    # A grant that is limited to flows can't include a thread that has no flow yet, but its creator needs to use it.
    is_own_new_thread = thread.flow is None and thread.requested_by == principal.name and bool(grant.scope.flows)
    if grant.matches(thread.metadata) and (
        is_own_new_thread or await _includes_thread(dependencies, grant.scope, thread)
    ):
        return
    if not grant.is_from_handler and await _includes_thread(dependencies, get_scope(principal), thread):
        raise Forbidden(
            f"Changing this thread needs the role starter or operator for its flow, which {principal.name} lacks."
        )
    raise build_missing_thread_error(thread.thread_id)


async def _includes_thread(dependencies: ApiDependencies, scope: AccessScope, thread: Thread) -> bool:
    if scope.includes_flow(thread.tenant, *filter(None, [thread.flow])):
        return True
    if scope.requester == thread.requested_by and (thread.flow is None or ALL_FLOWS in scope.requester_flows):
        return True
    try:
        await check_conversation_access(dependencies.database, scope, thread.conversation_id)
    except NotFound:
        return False
    return True
