"""The router factory, request type, parameter types and response builders that all routers share."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Header, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ValidationError

from recibo_api.auth.access_control import authorize_execution, check_execution_access, get_scope
from recibo_api.auth.large_bodies import authorize_large_body
from recibo_api.auth.middleware import LARGE_BODY_CHECK_SCOPE_KEY, get_principal
from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.roles import OPERATOR_ROLES, AuthorizedRoute, get_effective_principal
from recibo_api.auth.v1_routes import check_v1_route
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_api.parsing.idempotency_key import unquote_key
from recibo_api.parsing.request_body import ExactJsonRequest
from recibo_api.readers.long_poll import parse_prefer_wait
from recibo_api.routers.argument_binder import ArgumentBinder
from recibo_contracts import limits
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.http import OnBehalfOfBody
from recibo_contracts.ids import Label
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.observability.tracing import TraceContext

IdempotencyKeyHeader = Annotated[
    Annotated[Label, AfterValidator(unquote_key)] | None,
    Header(alias="Idempotency-Key", description="A repeated request returns what the first one created."),
]
PageLimit = Annotated[int, Query(ge=1, le=1000)]
NumericCursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$")]

# `ApiRequest` reads these two parameters itself, so routes list them with `document_parameters`.
PREFER_HEADER = {
    "name": "Prefer",
    "in": "header",
    "schema": {"type": "string"},
    "description": "`wait=N` delays the response until the execution or call ends, for up to N seconds (at most 300).",
}
ON_BEHALF_OF_QUERY = {
    "name": "on_behalf_of",
    "in": "query",
    "schema": {"type": "string"},
    "description": "Read with the access of this principal. Requires the role `integration`.",
}


class ApiRequest(ExactJsonRequest):
    """The request that handlers receive.

    Its members are not FastAPI dependencies, because each dependency adds resolution time to every request.
    """

    @property
    def dependencies(self) -> ApiDependencies:
        dependencies: ApiDependencies = self.app.state.dependencies
        return dependencies

    @property
    def wait_seconds(self) -> float:
        """The value of `Prefer: wait=N`, or 0."""
        return parse_prefer_wait(self.headers.get("prefer"))

    @property
    def start_wait_seconds(self) -> float:
        """`wait_seconds`, or 0 for a large body, whose handler waits in a `DeferredResponse` instead."""
        return 0 if self.body_bytes > limits.MAX_INLINE_BYTES else self.wait_seconds

    @property
    def has_deferred_wait(self) -> bool:
        return self.body_bytes > limits.MAX_INLINE_BYTES and self.wait_seconds > 0

    def get_quoted_key(self, idempotency_key: str | None) -> str | None:
        """Return the header from which `idempotency_key` was unquoted, or None if the header has no quotes."""
        header = idempotency_key and self.headers.get("idempotency-key")
        return header if header != idempotency_key else None

    def build_metadata(self, principal: Principal, idempotency_key: str | None) -> RequestMetadata:
        return RequestMetadata(
            principal,
            idempotency_key,
            TraceContext.from_headers(self.headers),
            quoted_key=self.get_quoted_key(idempotency_key),
        )

    def apply_on_behalf_of[B: OnBehalfOfBody](self, body: B) -> B:
        """Return `body` with the query's `on_behalf_of`, unless the body sets that field."""
        name = self.query_params.get("on_behalf_of") if self.scope["query_string"] else None
        if name is None or body.on_behalf_of is not None:
            return body
        try:
            return body.model_copy(update={"on_behalf_of": OnBehalfOfBody(on_behalf_of=name).on_behalf_of})
        except ValidationError as error:
            raise InvalidPayload(describe_error(error)) from None

    def get_read_principal(self, principal: Principal) -> Principal:
        """Return `principal`, or the principal that the query's `on_behalf_of` names."""
        return get_effective_principal(principal, self.apply_on_behalf_of(OnBehalfOfBody()))

    def get_read_scope(self, principal: Principal) -> AccessScope:
        return get_scope(self.get_read_principal(principal))

    async def check_read_access(self, principal: Principal, execution_id: str) -> None:
        """Raise `NotFound` if the read scope excludes the execution."""
        await check_execution_access(self.dependencies.database, self.get_read_scope(principal), execution_id)

    async def check_operator_access(self, principal: Principal, execution_id: str) -> None:
        """Raise `NotFound` or `Forbidden` unless `principal` is an operator of the execution."""
        await authorize_execution(self.dependencies.database, principal, execution_id, OPERATOR_ROLES)


class ApiRoute(AuthorizedRoute):
    """A route whose handler receives an `ApiRequest` and returns a `Response`."""

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Any]], **options: Any) -> None:
        # FastAPI derives the OpenAPI summary from the route's name, which must not change when a handler is renamed.
        super().__init__(path, endpoint, **options | {"name": options.get("operation_id")})

    def build_request_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        binder, handle_invalid_request = ArgumentBinder(self), super().build_request_handler()
        endpoint: Callable[..., Awaitable[Response]] = self.endpoint
        checks_large_body = self.roles is None

        async def handle_api_request(request: Request) -> Response:
            api_request = ApiRequest(request.scope, request.receive)
            if type(principal := get_principal(request)) is ProjectUser:
                database = api_request.dependencies.database
                await check_v1_route(database, principal, request.method, self.path, request.path_params)
            if checks_large_body:
                request.scope[LARGE_BODY_CHECK_SCOPE_KEY] = functools.partial(
                    _authorize_large_body, request.app, get_principal(request)
                )
            if (arguments := await binder.bind_arguments(api_request)) is None:
                return await handle_invalid_request(api_request)
            if self.body_field:
                api_request.discard_raw_body()
            return await endpoint(**arguments)

        return handle_api_request


async def _authorize_large_body(app: FastAPI, principal: Principal) -> None:
    await authorize_large_body(app.state.dependencies.read_models, principal)


def create_router(*, include_in_schema: bool = True) -> APIRouter:
    """Return a router under /v1 whose handlers receive an `ApiRequest` and must declare their roles."""
    return APIRouter(prefix="/v1", route_class=ApiRoute, include_in_schema=include_in_schema)


def document_parameters(*parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the `openapi_extra` that adds `parameters` to an operation."""
    return {"parameters": list(parameters)}


def get_creation_route_options(model: type[BaseModel]) -> dict[str, Any]:
    """Return the options of a route that creates a `model`, takes an idempotency key and honours `Prefer: wait`."""
    return {
        "response_model": model,
        "status_code": 201,
        "responses": {200: {"model": model, "description": "A repeat of an earlier request."}},
        "openapi_extra": document_parameters(PREFER_HEADER),
    }


def build_json_response(model: BaseModel, status: int = 200) -> Response:
    return Response(model.__pydantic_serializer__.to_json(model), status, media_type="application/json")
