"""Authorizes an action on a thread, an assistant, a cron or the Store, with the project's `Auth` handlers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.project_user import Action, ProjectUser, Resource
from recibo_api.auth.roles import READER_ROLES, STARTER_ROLES, require_role
from recibo_contracts.calls.models import ALL_FLOWS, Principal
from recibo_platform.database.access_scope import AccessScope

_READ_ACTIONS = ("read", "search", "get", "list_namespaces")


@dataclass(frozen=True, slots=True)
class Grant:
    """The objects on which an action is allowed: those that are in `scope` and whose metadata matches the filter."""

    scope: AccessScope
    metadata_filter: Mapping[str, Any] = field(default_factory=dict)
    """Each value is a scalar that the metadata must equal, or a list of scalars that its list must contain."""
    is_from_handler: bool = False

    @property
    def filter_json(self) -> str:
        """The right operand of PostgreSQL's `metadata @> filter`."""
        return json.dumps(self.metadata_filter)

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        """Return what `metadata @> filter` returns in PostgreSQL."""
        return all(key in metadata and _contains(metadata[key], value) for key, value in self.metadata_filter.items())


def _contains(actual: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return isinstance(actual, list) and all(any(_contains(item, value) for item in actual) for value in expected)
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)


async def authorize(
    principal: Principal,
    resource: Resource,
    action: Action,
    value: dict[str, Any],
    *,
    roles: tuple[str, ...] | None = None,
) -> Grant:
    """Return the objects on which `principal` may perform `action`, or raise the error to respond with.

    Args:
        principal: The caller. Handlers run only for a `ProjectUser`.
        resource: The kind of object.
        action: The action, as `langgraph_sdk.auth.types` names it.
        value: The handler's `value`. The handler may change it, and the route must use the changed members.
        roles: The roles of which the caller needs one, unless a handler decides.
    """
    if isinstance(principal, ProjectUser):
        metadata_filter = await principal.run_handler(principal.user, resource, action, value)
        if metadata_filter is not None:
            scope = AccessScope(tenant=principal.tenant, flows=frozenset({ALL_FLOWS}))
            return Grant(scope, metadata_filter, is_from_handler=True)
    if roles is not None:
        require_role(principal, roles)
    return Grant(get_scope(principal, roles or (READER_ROLES if action in _READ_ACTIONS else STARTER_ROLES)))
