"""The executions and questions that a request may access. The API derives the scope from the caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic_core import to_json

from recibo_contracts.calls.models import ALL_FLOWS, expand_grants
from recibo_contracts.errors import NotFound
from recibo_contracts.tenants import split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session


class HasFlows(Protocol):
    """An execution or a question, as a row or as a response."""

    @property
    def tenant(self) -> str | None: ...
    @property
    def flow(self) -> str: ...
    @property
    def ancestor_flows(self) -> Sequence[str] | None: ...


class HasRequester(HasFlows, Protocol):
    """An execution, as a row or as a response."""

    @property
    def requested_by(self) -> str: ...
    @property
    def requested_via(self) -> str | None: ...


def list_flows(execution: HasFlows) -> tuple[str, ...]:
    """Return the flows whose grants apply to `execution`: its own and its ancestors'."""
    return (execution.flow, *(execution.ancestor_flows or ()))


@dataclass(frozen=True, slots=True)
class AccessScope:
    """The default value includes nothing. In a set of flows, `ALL_FLOWS` matches every flow."""

    tenant: str | None = None
    """Excludes everything that does not belong to this tenant. `None` excludes nothing."""
    flows: frozenset[str] = frozenset()
    """Includes every execution of these flows, with its descendants and questions."""
    requester: str | None = None
    """Includes the executions of `requester_flows` whose `requested_by` or `requested_via` is this name.

    A name is unique only within a tenant, so their tenant must equal `tenant`, even if that is `None`.
    """
    requester_flows: frozenset[str] = frozenset({ALL_FLOWS})
    question_grants: tuple[str, ...] = ()
    """Includes the approvals and questions that name the role of one of these grants, but not their executions."""

    @property
    def is_unrestricted(self) -> bool:
        return self.tenant is None and ALL_FLOWS in self.flows

    def includes_flow(self, tenant: str | None, *flows: str) -> bool:
        """Return whether the scope includes everything in `tenant` that belongs to one of `flows`."""
        return self.tenant in (None, tenant) and not self.flows.isdisjoint((ALL_FLOWS, *flows))

    def includes_execution(self, execution: HasRequester) -> bool:
        """The SQL function `recibo.is_in_scope` makes the same decision."""
        flows = list_flows(execution)
        return self.includes_flow(execution.tenant, *flows) or (
            self.requester is not None
            and self.requester in (execution.requested_by, execution.requested_via)
            and self.tenant == execution.tenant
            and not self.requester_flows.isdisjoint((ALL_FLOWS, *flows))
        )

    def includes_question(self, execution: HasFlows, roles: tuple[str, ...]) -> bool:
        """Return whether `question_grants` includes a question of `execution` that names `roles`."""
        granted_roles = expand_grants(self.question_grants, list_flows(execution))
        return self.tenant in (None, execution.tenant) and any(role in granted_roles for role in roles)

    def to_json(self) -> str | None:
        """Return the `scope` argument of `recibo.is_in_scope`, which is `None` for an unrestricted scope."""
        return None if self.is_unrestricted else to_json(self).decode()


UNRESTRICTED = AccessScope(flows=frozenset({ALL_FLOWS}))


async def check_conversation_access(
    session: Session, scope: AccessScope, conversation_id: str, *, allow_new: bool = False
) -> None:
    """Raise `NotFound` unless `scope` includes one of the executions with the stored `conversation_id`.

    Single calls count too, because a declared agent keeps its memory under the conversation's id. `allow_new` accepts
    a conversation with no execution. It requires the conversation's lock, or another caller could start it meanwhile.
    """
    if scope.is_unrestricted:
        return
    (row,) = await queries.access.get_conversation_access(
        session, conversation_id=conversation_id, scope=scope.to_json()
    )
    if not (row.is_included or (allow_new and row.is_new)):
        raise NotFound(f"There is no conversation {split_conversation_id(conversation_id)[1]!r}.")
