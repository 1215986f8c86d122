"""Loads a project's `Auth` object and calls its handlers. The SDK only registers them."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langgraph_sdk import Auth
from starlette.requests import Request

from recibo.langchain._graph_user import GraphUser
from recibo.langchain._project_config import PROJECT_CONFIG_FILE, normalize_path_separators, read_project
from recibo_auth.conversion import convert_filter, convert_user, convert_value
from recibo_contracts.auth_messages import AuthenticateRequest, AuthorizeRequest, AuthResponse, Denial
from recibo_contracts.errors import SetupError
from recibo_contracts.serialization.type_hints import get_signature
from recibo_platform.config.user_imports import import_object

_ARGUMENT_GETTERS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.scope["headers"]),
    "authorization": lambda request: request.headers.get("authorization"),
}


class AuthHandlers:
    def __init__(self, auth: Auth) -> None:
        """Raise `SetupError` unless `auth` has an `authenticate` handler whose parameters can all be supplied."""
        # The SDK declares these three attributes as its interface to servers.
        authenticate = auth._authenticate_handler
        self._handlers = auth._handlers | {("*", "*"): auth._global_handlers}
        if authenticate is None:
            raise SetupError(f"The `auth` of {PROJECT_CONFIG_FILE} has no `@auth.authenticate` handler. Add one.")
        self._authenticate: Callable[..., Any] = authenticate
        parameters = get_signature(authenticate).parameters
        self._parameter_names = [name for name in parameters if name in _ARGUMENT_GETTERS]
        for name, parameter in parameters.items():
            is_required = parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR_")
            if name == "body" or (is_required and name not in _ARGUMENT_GETTERS):
                raise SetupError(
                    f"The `@auth.authenticate` handler takes `{name}`. It runs before the request's body is read, "
                    f"and can take: {', '.join(_ARGUMENT_GETTERS)}."
                )

    async def authenticate(self, message: AuthenticateRequest) -> AuthResponse:
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in message.headers]
        scope = {"type": "http", "headers": headers, "query_string": message.query_string.encode("latin-1")}
        request = Request(dict(message) | scope)
        arguments = {name: _ARGUMENT_GETTERS[name](request) for name in self._parameter_names}
        if inspect.iscoroutinefunction(self._authenticate):
            result = self._authenticate(**arguments)
        else:
            result = await asyncio.to_thread(self._authenticate, **arguments)
        result = await result if inspect.isawaitable(result) else result
        if not result or not (user := convert_user(result)).attributes.get("is_authenticated", True):
            return AuthResponse(denial=Denial(status=401, detail="The credentials are not valid."))
        return AuthResponse(user=user)

    async def authorize(self, message: AuthorizeRequest) -> AuthResponse:
        """Run the most specific handler of the action."""
        resource, action = message.resource, message.action
        keys = ((resource, action), (resource, "*"), ("*", action), ("*", "*"))
        handler = next((handlers[-1] for key in keys if (handlers := self._handlers.get(key))), None)
        if handler is None:
            return AuthResponse()
        user = GraphUser(message.user.identity, message.user.permissions, message.user.attributes)
        context = Auth.types.AuthContext(permissions=user.permissions, user=user, resource=resource, action=action)
        value = copy.deepcopy(original_value := convert_value(message))
        if (result := await handler(ctx=context, value=value)) is False:
            return AuthResponse(denial=Denial(status=403, detail=f"The action {resource}.{action} is not allowed."))
        changed_members = {
            name: value.get(name) for name in original_value | value if value.get(name) != original_value.get(name)
        }
        return AuthResponse(metadata_filter=convert_filter(result), changed_members=changed_members)


def load_handlers(workspace_file: Path) -> AuthHandlers:
    """Import the `auth` of the workspace's langgraph.json. Raise `SetupError` if there is none, or it is invalid."""
    project = read_project(workspace_file.resolve().parent)
    if not (project and project.auth):
        raise SetupError(f"There is no {PROJECT_CONFIG_FILE} with `auth` in the directory of {workspace_file}.")
    import_path = normalize_path_separators(project.auth.path)
    auth = import_object(workspace_file, import_path, f"the `auth` of {PROJECT_CONFIG_FILE}")
    if not isinstance(auth, Auth):
        raise SetupError(f"'{import_path}' is a {type(auth).__name__} and not a langgraph_sdk.Auth.")
    return AuthHandlers(auth)
