"""The client of the auth service, and the mapping from a project's user to a principal."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel, ValidationError
lazy import aiohttp

from recibo.langchain._project_config import LangGraphProject
from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.roles import CUSTODIAN_ROLES, ERASER_ROLES, READER_ROLES, STARTER_ROLE
from recibo_api.error_handlers import HandlerDenial
from recibo_contracts import auth_messages
from recibo_contracts.auth_messages import Action, AuthenticateRequest, AuthorizeRequest, AuthResponse, Denial, Resource
from recibo_contracts.calls.models import ALL_ROLES, INTEGRATION_ROLE
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Unavailable, describe_error
from recibo_contracts.ids import Label
from recibo_contracts.run_config import AuthUser
from recibo_contracts.serialization.exact_json import parse_json
from recibo_contracts.tenants import Tenant
from recibo_platform.config.project_flows import list_public_flows
from recibo_platform.observability.logging import log

NAME_PREFIX = "auth:"
"""The start of the name of every principal that the project's `Auth` authenticates."""
_BUILT_IN_ROLES = frozenset({*READER_ROLES, *ERASER_ROLES, *CUSTODIAN_ROLES, INTEGRATION_ROLE, ALL_ROLES})
_REQUEST_TIMEOUT_SECONDS = auth_messages.HANDLER_TIMEOUT_SECONDS + 1


class _PrincipalFields(BaseModel):
    """The fields of a user that determine its principal."""

    name: Label
    recibo_roles: list[Label] | None = None
    recibo_reviewer_roles: list[Label] | None = None
    recibo_tenant: Tenant | None = None


class HandlerClient:
    def __init__(self, session: aiohttp.ClientSession, url: str, starter_grants: tuple[str, ...]) -> None:
        self._starter_grants = starter_grants
        self._session = session
        self._url = url.rstrip("/")
        self._has_responded = False

    async def has_started(self) -> bool:
        """Return whether the service has ever been ready. A later outage must not make the API unready for tokens."""
        if not self._has_responded:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.get(f"{self._url}/readyz") as response:
                    self._has_responded = response.ok
        return self._has_responded

    async def authenticate(self, request: AuthenticateRequest) -> ProjectUser:
        """Return the caller's principal, or raise `HandlerDenial` or `Unavailable`."""
        user = (await self._send(auth_messages.AUTHENTICATE_PATH, request)).user
        assert user is not None
        try:
            fields = _PrincipalFields.model_validate(user.attributes | {"name": NAME_PREFIX + user.identity})
        except ValidationError as error:
            raise _report_invalid_user(describe_error(error)) from None
        reviewer_roles = tuple(fields.recibo_reviewer_roles or ())
        roles = (*(fields.recibo_roles or ()), *reviewer_roles)
        if any(role.partition(":")[0] in _BUILT_IN_ROLES for role in roles):  # Such a role would bypass the filters.
            raise _report_invalid_user("recibo_roles and recibo_reviewer_roles must not contain a built-in role")
        return ProjectUser(
            name=fields.name,
            roles=(*self._starter_grants, *roles),
            reviewer_roles=reviewer_roles,
            tenant=fields.recibo_tenant,
            user=user,
            run_handler=self.run_handler,
        )

    async def run_handler(
        self, user: AuthUser, resource: Resource, action: Action, value: dict[str, Any]
    ) -> dict[str, Any] | None:
        request = AuthorizeRequest(user=user, resource=resource, action=action, value=value)
        response = await self._send(auth_messages.AUTHORIZE_PATH, request)
        for name, member in response.changed_members.items():
            value[name] = tuple(member) if name in ("namespace", "suffix") and isinstance(member, list) else member
        return response.metadata_filter

    async def _send(self, path: str, request: auth_messages.AuthMessage) -> AuthResponse:
        try:
            async with self._session.post(self._url + path, data=request.encode(), raise_for_status=True) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"The auth service did not respond ({type(error).__name__}). See its log.") from None
        response = AuthResponse.model_validate(parse_json(body))
        if response.denial:
            raise HandlerDenial(response.denial)
        return response


def _report_invalid_user(reason: str) -> HandlerDenial:
    log.error("the authenticate handler returned an invalid user", reason=reason)
    return HandlerDenial(Denial(status=500, detail="The authenticated user is not valid. The API's log has the cause."))


@contextlib.asynccontextmanager
async def open_handler_client(
    url: str, project: LangGraphProject | None, workspace: Workspace
) -> AsyncIterator[HandlerClient]:
    flows = list_public_flows(project, workspace)
    is_limited = len(flows) < len(workspace.flows)
    starter_grants = tuple(f"{STARTER_ROLE}:{flow}" for flow in flows) if is_limited else (STARTER_ROLE,)
    # Without a connection limit, slow handlers delay only their own requests.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=_REQUEST_TIMEOUT_SECONDS)
    ) as session:
        yield HandlerClient(session, url, starter_grants)
