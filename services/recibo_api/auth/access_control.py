"""Decides what a caller may access. Its roles select the operations, and its scope selects the objects.

An object outside the scope raises the same `NotFound` as an object that doesn't exist.
"""

import functools
from collections.abc import Iterable

from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.roles import READER_ROLES, STARTER_ROLE, VIEWER_ROLES
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import ALL_FLOWS, Principal
from recibo_contracts.errors import Forbidden, NotFound
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope, list_flows
from recibo_platform.database.queries.access import OwnershipRow
from recibo_platform.database.query import Session
from recibo_platform.engine.calls import call_service


@functools.lru_cache(maxsize=1024)
def get_scope(principal: Principal, roles: tuple[str, ...] = READER_ROLES) -> AccessScope:
    """Return the objects on which `principal` may perform an operation that needs one of `roles`.

    Every protocol makes that decision here. For an integration, pass the principal that it names.
    """
    flows = principal.get_granted_flows(tuple(role for role in roles if role != STARTER_ROLE))
    starter_flows = principal.get_granted_flows((STARTER_ROLE,)) if STARTER_ROLE in roles else frozenset()
    # A starter acts on its own executions, and on those that another of its roles lets it read.
    flows |= _intersect_flows(starter_flows, principal.get_granted_flows(VIEWER_ROLES))
    grants = principal.reviewer_roles if isinstance(principal, ProjectUser) else principal.roles
    # A question that names the role `starter` is for its own execution's starter, not for every starter.
    question_grants = tuple(grant for grant in grants if grant.partition(":")[0] != STARTER_ROLE)
    return AccessScope(
        tenant=principal.tenant,
        flows=flows,
        requester=principal.name if starter_flows else None,
        requester_flows=starter_flows,
        question_grants=question_grants if roles == READER_ROLES else (),
    )


def _intersect_flows(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    if ALL_FLOWS in first:
        return second
    return first if ALL_FLOWS in second else first & second


def list_visible_flows(principal: Principal, flows: Iterable[str]) -> list[str]:
    """Return those of `flows` whose names and schemas `principal` may read."""
    granted_flows = principal.get_granted_flows(READER_ROLES)
    return [flow for flow in flows if ALL_FLOWS in granted_flows or flow in granted_flows]


def is_limited_to_other_flows(principal: Principal, flow: str, workspace_flows: Iterable[str]) -> bool:
    """Return whether each grant of `principal` is limited to one of `workspace_flows` other than `flow`."""
    suffixes = tuple(f":{name}" for name in workspace_flows if name != flow)
    return bool(principal.roles) and all(grant.endswith(suffixes) for grant in principal.roles)


def require_flow_role(principal: Principal, roles: tuple[str, ...], flow: str) -> Principal:
    """Return `principal` with its roles for `flow`. Raise `Forbidden` unless one of them is in `roles`."""
    principal = principal.resolve_roles((flow,))
    if not principal.has_any_role(roles):
        raise _create_role_error(principal, roles, flow)
    return principal


def _create_role_error(principal: Principal, roles: tuple[str, ...], flow: str) -> Forbidden:
    return Forbidden(f"This needs the role {' or '.join(roles)} for the flow '{flow}', which {principal.name} lacks.")


async def check_execution_access(database: Session, scope: AccessScope, execution_id: str) -> None:
    if not scope.is_unrestricted and not _includes(scope, await _get_ownership(database, execution_id)):
        raise NotFound(f"There is no execution {execution_id}.")


async def authorize_execution(
    database: Session, principal: Principal, execution_id: str, roles: tuple[str, ...]
) -> None:
    """Check an operation that needs one of `roles`. Raise `Forbidden` if `principal` may only read the execution."""
    if (scope := get_scope(principal, roles)).is_unrestricted:
        return
    if not _includes(scope, ownership := await _get_ownership(database, execution_id)):
        if ownership and _includes(get_scope(principal), ownership):
            raise _create_role_error(principal, roles, ownership.flow)
        raise NotFound(f"There is no execution {execution_id}.")


async def check_call_access(database: Session, scope: AccessScope, call_id: str, noun: str = "call") -> None:
    """A call is accessible through its execution, or through a role that its approval or question names."""
    if scope.is_unrestricted or _includes(scope, await _get_ownership(database, get_execution_id(call_id))):
        return
    if not await includes_any_question(database, scope, [call_id]):
        raise NotFound(f"There is no {noun} {call_id}.")


async def authorize_call(database: Session, principal: Principal, call_id: str, roles: tuple[str, ...]) -> None:
    """Like `authorize_execution`, for an operation on a call."""
    if (scope := get_scope(principal, roles)).is_unrestricted:
        return
    if not _includes(scope, ownership := await _get_ownership(database, get_execution_id(call_id))):
        await check_call_access(database, get_scope(principal), call_id)
        raise _create_role_error(principal, roles, ownership.flow if ownership else "")


async def authorize_answer(database: Session, principal: Principal, question_id: str) -> Principal:
    """Return `principal` with its roles for the question's flow. Raise `NotFound` if it may not read the question."""
    await check_call_access(database, get_scope(principal), question_id, "question")
    if not any(":" in grant for grant in principal.roles):
        return principal
    ownership = await _get_ownership(database, get_execution_id(question_id))
    return principal.resolve_roles(list_flows(ownership) if ownership else ())


async def includes_any_question(database: Session, scope: AccessScope, call_ids: list[str]) -> bool:
    """Return whether one of these calls is an approval or a question, open or not, for one of the scope's grants."""
    # `call_service.load_calls` rejects a server that is not verified for writes, such as a standby.
    for row in await queries.calls.load_calls(database, ids=call_ids, ids_with_input=[], max_inline_bytes=0):
        call = call_service.StoredCall.from_row(row)
        if call.receipt.kind == "question" or call.receipt.needs_approval:
            ownership = await _get_ownership(database, get_execution_id(call.receipt.id))
            if ownership and scope.includes_question(ownership, state_machine.get_answer_roles(call)):
                return True
    return False


async def _get_ownership(database: Session, execution_id: str) -> OwnershipRow | None:
    return next(iter(await queries.access.get_execution_ownership(database, id=execution_id)), None)


def _includes(scope: AccessScope, ownership: OwnershipRow | None) -> bool:
    return ownership is not None and scope.includes_execution(ownership)
