"""The HTTP messages with which the API asks the auth service to run a project's `langgraph_sdk.Auth` handlers."""

from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from recibo_contracts.errors import FrozenModel
from recibo_contracts.run_config import AuthUser
from recibo_contracts.serialization.exact_json import encode_exactly

AUTHENTICATE_PATH = "/authenticate"
AUTHORIZE_PATH = "/authorize"
HANDLER_TIMEOUT_SECONDS = 10.0

Resource = Literal["threads", "assistants", "crons", "store"]
Action = Literal["create", "read", "update", "delete", "search", "create_run", "put", "get", "list_namespaces"]


class AuthMessage(FrozenModel):
    def encode(self) -> bytes:
        """Return JSON in which each number keeps its digits, because a handler's `value` includes a run's input."""
        return encode_exactly(dict(self), to_json)


class AuthenticateRequest(AuthMessage):
    """A caller's request without its body. Bytes are decoded as Latin-1."""

    method: str
    scheme: str
    path: str
    path_params: dict[str, str]
    client: tuple[str, int] | None
    query_string: Annotated[str, Field(repr=False)]
    headers: Annotated[list[tuple[str, str]], Field(repr=False)]


class AuthorizeRequest(AuthMessage):
    user: AuthUser
    resource: Resource
    action: Action
    value: Annotated[dict[str, Any], Field(repr=False)]


class Denial(FrozenModel):
    """The response to send to the caller."""

    status: Annotated[int, Field(ge=400, le=599)]
    detail: str
    headers: dict[str, str] = {}  # noqa: RUF012


class AuthResponse(AuthMessage):
    denial: Denial | None = None
    user: AuthUser | None = None
    """The result of an authentication."""
    metadata_filter: dict[str, Any] | None = None
    """The JSON that an object's metadata must contain. None if no handler matches the action."""
    changed_members: Annotated[dict[str, Any], Field(repr=False)] = {}  # noqa: RUF012
    """The members of `value` that the handler changed. One that it removed is None."""
