"""The principal of a user whom the project's `langgraph_sdk.Auth` authenticated."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, override

from pydantic import Field

from recibo_contracts.auth_messages import Action as Action
from recibo_contracts.auth_messages import Resource as Resource
from recibo_contracts.calls.models import Principal
from recibo_contracts.run_config import AuthUser

HandlerRunner = Callable[[AuthUser, Resource, Action, dict[str, Any]], Awaitable[dict[str, Any] | None]]
"""Runs the matching `Auth.on` handler, which may change the last argument. Returns its filter.

The result is None if no handler matches.
"""


class ProjectUser(Principal):
    user: Annotated[AuthUser, Field(exclude=True, repr=False)]
    run_handler: Annotated[HandlerRunner, Field(exclude=True, repr=False)]
    reviewer_roles: Annotated[tuple[str, ...], Field(exclude=True)] = ()
    """Those of `roles` that give access to the approvals and questions of other users' executions."""

    @override
    def __hash__(self) -> int:
        """`get_scope` caches by principal, and `user` is not hashable."""
        return hash((self.name, self.roles, self.tenant))
