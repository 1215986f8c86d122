"""Authenticates a request that has no valid Recibo token, with the project's `@auth.authenticate` handler."""

import contextlib
from collections.abc import Sequence

from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from recibo_api.auth.authenticator import AuthenticationError, Authenticator
from recibo_api.auth.handler_client import HandlerClient
from recibo_api.auth.project_user import ProjectUser
from recibo_contracts.auth_messages import AuthenticateRequest


class ProjectAuthenticator:
    def __init__(self, client: HandlerClient, authenticator: Authenticator, routes: Sequence[BaseRoute]) -> None:
        self._client = client
        self._authenticator = authenticator
        self._routes = routes

    async def authenticate_request(self, scope: Scope) -> ProjectUser:
        """Return the caller's principal, or raise `HandlerDenial` or `Unavailable`."""
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        request = AuthenticateRequest(
            method=scope["method"],
            scheme=scope["scheme"],
            path=scope["path"],
            path_params=self._match_path_params(scope),
            client=scope.get("client"),
            query_string=scope["query_string"].decode("latin-1"),
            headers=[header for header in headers if not await self._is_recibo_api_key(*header)],
        )
        return await self._client.authenticate(request)

    async def _is_recibo_api_key(self, name: str, value: str) -> bool:
        """A proxy may add its own API key to a user's request, and the project's code must not receive that key."""
        with contextlib.suppress(AuthenticationError):
            return name == "x-api-key" and bool(await self._authenticator.authenticate_token(value.strip()))
        return False

    def _match_path_params(self, scope: Scope) -> dict[str, str]:
        for route in self._routes:
            match, route_scope = route.matches(dict(scope))
            if match is Match.FULL:
                return {name: str(value) for name, value in route_scope["path_params"].items()}
        return {}
