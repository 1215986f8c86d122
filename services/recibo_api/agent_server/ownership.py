"""Decides which assistants and crons a caller may read or change, within its tenant."""

from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

from pydantic_core import from_json

from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.auth.project_user import Action, Resource
from recibo_api.auth.roles import OPERATOR_ROLES, READER_ROLES, STARTER_ROLES, VIEWER_ROLES
from recibo_contracts.calls.models import ALL_FLOWS, Principal


class OwnedObject(Protocol):
    @property
    def graph_id(self) -> str: ...
    @property
    def created_by(self) -> str: ...
    @property
    def metadata(self) -> str: ...


class SearchArguments(TypedDict):
    """The parameters by which `search_assistants` and `search_crons` select what the caller may read."""

    tenant: str
    readable_flows: list[str]
    requester: str
    unrestricted_flows: list[str]
    filters: list[str]


@dataclass(frozen=True, slots=True)
class OwnershipScope:
    """The objects on which an action is allowed. A creator acts on its own, and a privileged role on all."""

    principal: Principal
    grant: Grant

    @property
    def tenant(self) -> str:
        """The stored form of the caller's tenant."""
        return self.principal.tenant or ""

    @property
    def readable_flows(self) -> list[str]:
        return list(self.principal.get_granted_flows(READER_ROLES))

    @property
    def unrestricted_flows(self) -> list[str]:
        """The flows of which the caller also reads the objects that others created."""
        return self._list_privileged_flows(VIEWER_ROLES)

    def build_search_arguments(self, metadata_filter: dict[str, Any] | None) -> SearchArguments:
        return SearchArguments(
            tenant=self.tenant,
            readable_flows=self.readable_flows,
            requester=self.principal.name,
            unrestricted_flows=self.unrestricted_flows,
            filters=[encode_metadata(metadata_filter), self.grant.filter_json],
        )

    def can_read(self, stored: OwnedObject, *, is_shared: bool = False) -> bool:
        is_accessible = is_shared or self._is_creator(stored) or _includes_flow(self.unrestricted_flows, stored)
        return (
            is_accessible
            and _includes_flow(self.readable_flows, stored)
            and self.grant.matches(from_json(stored.metadata))
        )

    def can_change(self, stored: OwnedObject) -> bool:
        """Return whether the caller may change an object that it can read."""
        if self._is_creator(stored):
            return _includes_flow(list(self.principal.get_granted_flows(STARTER_ROLES)), stored)
        return _includes_flow(self._list_privileged_flows(OPERATOR_ROLES), stored)

    def _is_creator(self, stored: OwnedObject) -> bool:
        return stored.created_by == self.principal.name

    def _list_privileged_flows(self, roles: tuple[str, ...]) -> list[str]:
        return [ALL_FLOWS] if self.grant.is_from_handler else list(self.principal.get_granted_flows(roles))


def _includes_flow(flows: list[str], stored: OwnedObject) -> bool:
    return ALL_FLOWS in flows or stored.graph_id in flows


async def authorize_ownership(
    principal: Principal, resource: Resource, action: Action, value: dict[str, Any]
) -> OwnershipScope:
    """Run the project's `Auth` handler, which may change `value`, and return the scope of `action`."""
    return OwnershipScope(principal, await authorize(principal, resource, action, value))
