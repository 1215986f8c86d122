"""Role checks. Every route declares the roles that may call it, and they are checked before its body is read.

A handler declares them by annotating a parameter with `Reader`, `Viewer`, `Starter`, `Operator` or `AnyPrincipal`.
These admit grants that are limited to a tenant or to flows, so the handler must also apply the principal's scope.
`GlobalReader`, `GlobalViewer` and `GlobalOperator` are for data that belongs to no tenant or flow.
"""

import typing
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.routing import BaseRoute

from recibo_api.auth.middleware import PUBLIC_PATHS, get_principal
from recibo_contracts.calls.models import ALL_FLOWS, INTEGRATION_ROLE, Principal, expand_grants
from recibo_contracts.errors import Forbidden
from recibo_contracts.http import OnBehalfOfBody

STARTER_ROLE = "starter"
VIEWER_ROLES = ("viewer", "auditor", "operator")
READER_ROLES = ("viewer", "auditor", STARTER_ROLE, "operator")
STARTER_ROLES = (STARTER_ROLE, "operator")
OPERATOR_ROLES = ("operator",)
ERASER_ROLES = ("eraser",)
CUSTODIAN_ROLES = ("custodian",)
THREAD_EDITOR_ROLES = ("thread-editor", *OPERATOR_ROLES)
THREAD_RESPONDER_ROLES = ("thread-responder", *THREAD_EDITOR_ROLES)


def require_role(principal: Principal, roles: tuple[str, ...]) -> None:
    """Raise `Forbidden` unless `principal` has one of `roles` for at least one flow."""
    if not principal.has_any_grant(roles):
        raise Forbidden(f"This needs the role {' or '.join(roles)}, which {principal.name} lacks.")


def require_role_for_all_flows(principal: Principal, roles: tuple[str, ...]) -> None:
    """Raise `Forbidden` unless `principal` has one of `roles` for every flow. It may be limited to a tenant."""
    require_role(principal, roles)
    if not principal.has_any_role(roles):
        raise Forbidden(f"This needs the role {' or '.join(roles)} for every flow, which {principal.name} lacks.")


def require_global_role(principal: Principal, roles: tuple[str, ...]) -> None:
    """Raise `Forbidden` unless `principal` has one of `roles` for every flow and every tenant."""
    require_role(principal, roles)
    if principal.tenant is not None or not principal.has_any_role(roles):
        raise Forbidden(
            f"This covers the whole workspace, so it needs the role {' or '.join(roles)} with no limit to a tenant "
            f"or to flows, which {principal.name} lacks."
        )


def get_effective_principal(principal: Principal, body: OnBehalfOfBody) -> Principal:
    """Return the principal that `body.on_behalf_of` names, or `principal` if the field is not set.

    The result has the integration's own tenant and roles, so an integration gains no access by naming a principal.
    If the role `integration` is limited to flows, so is every role of the result.
    """
    if body.on_behalf_of is None:
        return principal
    flows, roles = principal.get_granted_flows((INTEGRATION_ROLE,)), principal.roles
    if not flows:
        raise Forbidden(f"Using `on_behalf_of` needs the role {INTEGRATION_ROLE}, which {principal.name} lacks.")
    if ALL_FLOWS not in flows:
        roles = tuple(f"{role}:{flow}" for flow in sorted(flows) for role in expand_grants(roles, (flow,)))
    return Principal(name=body.on_behalf_of, roles=roles, via=principal.name, tenant=principal.tenant)


@dataclass(frozen=True)
class RoleRequirement:
    """A dependency that supplies the authenticated principal and declares the roles that `AuthorizedRoute` checks."""

    roles: tuple[str, ...] | None
    is_global: bool = False
    needs_all_flows: bool = False

    async def __call__(self, request: Request) -> Principal:
        return get_principal(request)


Reader = Annotated[Principal, Depends(RoleRequirement(READER_ROLES))]
Viewer = Annotated[Principal, Depends(RoleRequirement(VIEWER_ROLES))]
Starter = Annotated[Principal, Depends(RoleRequirement(STARTER_ROLES))]
Operator = Annotated[Principal, Depends(RoleRequirement(OPERATOR_ROLES))]
GlobalReader = Annotated[Principal, Depends(RoleRequirement(READER_ROLES, is_global=True))]
GlobalViewer = Annotated[Principal, Depends(RoleRequirement(VIEWER_ROLES, is_global=True))]
GlobalOperator = Annotated[Principal, Depends(RoleRequirement(OPERATOR_ROLES, is_global=True))]
Eraser = Annotated[Principal, Depends(RoleRequirement(ERASER_ROLES))]
Custodian = Annotated[Principal, Depends(RoleRequirement(CUSTODIAN_ROLES, needs_all_flows=True))]
HoldReader = Annotated[
    Principal, Depends(RoleRequirement((*CUSTODIAN_ROLES, *ERASER_ROLES, "auditor"), needs_all_flows=True))
]
AnyPrincipal = Annotated[Principal, Depends(RoleRequirement(None))]
"""For a route whose roles depend on the object or the RPC method, such as the roles that a question names."""


class MissingRoleError(TypeError):
    """A route does not declare which roles may call it."""


class AuthorizedRoute(APIRoute):
    """A route that checks its handler's `RoleRequirement`, and cannot be created for a handler that has none.

    FastAPI reads and parses the body before it resolves dependencies, so the check can't run inside the dependency.
    """

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Any]], **options: Any) -> None:
        requirements = _find_role_requirements(endpoint)
        if len(requirements) != 1:
            raise MissingRoleError(
                f"The handler {endpoint.__name__} of {path} declares {len(requirements)} role requirements. "
                "Annotate exactly one parameter with Reader, Viewer, Starter, Operator or AnyPrincipal."
            )
        self.roles = requirements[0].roles
        self._check_roles = require_global_role if requirements[0].is_global else require_role
        if requirements[0].needs_all_flows:
            self._check_roles = require_role_for_all_flows
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        roles, handle_request = self.roles, self.build_request_handler()

        async def handle_if_authorized(request: Request) -> Response:
            if roles is not None:
                self._check_roles(get_principal(request), roles)
            return await handle_request(request)

        return handle_if_authorized

    def build_request_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the function that handles a request after its role check."""
        return super().get_route_handler()


def _find_role_requirements(endpoint: Callable[..., Any]) -> list[RoleRequirement]:
    return [
        dependency
        for annotation in typing.get_type_hints(endpoint, include_extras=True).values()
        for metadata in getattr(annotation, "__metadata__", ())
        if isinstance(dependency := getattr(metadata, "dependency", None), RoleRequirement)
    ]


def check_routes_require_roles(routes: Sequence[BaseRoute]) -> None:
    """Raise `MissingRoleError` if one of `routes` is neither an `AuthorizedRoute` nor public."""
    for route in iter_route_contexts(routes):
        if not isinstance(route.original_route, AuthorizedRoute) and route.path not in PUBLIC_PATHS:
            raise MissingRoleError(
                f"The route {route.path} has no role check. Declare it on a router from create_router()."
            )
