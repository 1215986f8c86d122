"""Decides which /v1 routes a project's user may call. A route that is not listed here is closed to such a user."""

from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from recibo_api.auth import thread_access
from recibo_api.auth.project_user import ProjectUser
from recibo_contracts.errors import Forbidden, NotFound
from recibo_contracts.ids import Label
from recibo_platform.database.query import Session

_ID_ADAPTER: TypeAdapter[str] = TypeAdapter(Label)
_CHECKS_BY_PREFIX = {
    "/v1/executions/{id}": thread_access.check_execution_thread,
    "/v1/calls/{id}": thread_access.check_call_thread,
    "/v1/questions/{id}": thread_access.check_call_thread,
    "/v1/conversations/{id:path}": thread_access.check_conversation_thread,
}
_CONTINUING_ROUTES = ("/v1/executions/{id}/signals/{name}", "/v1/questions/{id}/answer")
_SELF_CHECKING_ROUTES = {
    ("POST", "/v1/flows/{flow}/executions"),
    ("POST", "/v1/flows/{flow}/stream"),
    ("GET", "/v1/executions"),
    ("GET", "/v1/questions"),
    ("GET", "/v1/inbox"),
    ("GET", "/v1/inbox/decisions"),
    ("POST", "/v1/a2a/{name}"),
    ("POST", "/v1/mcp"),
    ("POST", "/v1/ag-ui/{name}"),
    # These two reach no thread.
    ("GET", "/v1/a2a/{name}/.well-known/agent-card.json"),
    ("GET", "/v1/me"),
}
"""Their services call `thread_access` or `authorize`, because the path does not identify the thread."""


async def check_v1_route(
    database: Session, principal: ProjectUser, method: str, route_path: str, path_params: Mapping[str, str]
) -> None:
    """Raise an error unless `principal` may call the route. An Agent Server route calls `authorize` itself."""
    if not route_path.startswith("/v1/") or (method, route_path) in _SELF_CHECKING_ROUTES:
        return
    check = next((check for prefix, check in _CHECKS_BY_PREFIX.items() if route_path.startswith(prefix)), None)
    if check is None or not (method == "GET" or route_path in _CONTINUING_ROUTES):
        raise Forbidden(f"No `Auth` handler covers {method} {route_path}, so it needs a Recibo token.")
    try:
        id = _ID_ADAPTER.validate_python(path_params["id"])
    except ValidationError:
        raise NotFound("The id in the path is too long, or has a control character.") from None
    await check(database, principal, id, "read" if method == "GET" else "create_run")
