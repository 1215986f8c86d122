"""`ArgumentBinder` accepts exactly the requests that FastAPI accepts, and gives the handler the same arguments."""

from typing import Annotated

import httpx
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Query, Response
from pydantic import AwareDatetime, BaseModel

from recibo_api.auth.authenticator import Authenticator
from recibo_api.auth.middleware import AuthMiddleware
from recibo_api.auth.roles import AuthorizedRoute, Reader
from recibo_api.routers.common import ApiRoute, IdempotencyKeyHeader, PageLimit, create_router
from recibo_cli.dev_server.environment import build_token_entry
from tests.support.api.helpers import build_auth_headers


class Options(BaseModel):
    count: int


async def echo_arguments(
    principal: Reader,
    number: int,
    body: Options | None = None,
    key: IdempotencyKeyHeader = None,
    limit: PageLimit = 50,
    follow: bool = True,
    since: AwareDatetime | None = None,
    label: Annotated[list[str] | None, Query()] = None,
) -> Response:
    return Response(repr((principal, number, body, key, limit, follow, since, label)))


class RejectingRoute(AuthorizedRoute):
    """Replaces the handler of FastAPI with one that rejects every request."""

    def build_request_handler(self):
        async def reject_request(request):
            return Response(status_code=500)

        return reject_request


class BinderOnlyRoute(ApiRoute, RejectingRoute):
    pass


async def send_request(route_class, path, body, headers):
    app = FastAPI(routes=[route_class("/{number}", echo_arguments, methods=["POST"], operation_id="echo")])
    authenticator = Authenticator([build_token_entry("ana", "token-ana", ["viewer"])], None)
    transport = httpx.ASGITransport(AuthMiddleware(app, authenticator))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        return await client.post(path, content=body, headers=[*build_auth_headers("ana").items(), *headers])


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/1", b"", []),
        ("/1", b"null", []),
        ("/1", b'{"count": "2"}', [("idempotency-key", "first"), ("Idempotency-Key", "second")]),
        ("/1?limit=5&limit=6&follow=false&since=2026-01-01T00:00:00Z&label=a&label=", b"", []),
    ],
)
async def test_a_valid_request_is_bound_to_the_arguments_that_fastapi_builds(path, body, headers):
    expected = await send_request(AuthorizedRoute, path, body, headers)
    response = await send_request(BinderOnlyRoute, path, body, headers)
    assert (response.status_code, response.text) == (200, expected.text)


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/one", b"", []),
        ("/1?limit=", b"", []),
        ("/1?limit=0&since=2026-01-01T00:00:00", b"{}", []),
        ("/1", b"", [("Idempotency-Key", "")]),
        ("/1", b"{", []),
        ("/1", b"[]", []),
    ],
)
async def test_an_invalid_request_gets_the_error_that_fastapi_reports(path, body, headers):
    expected = await send_request(AuthorizedRoute, path, body, headers)
    response = await send_request(ApiRoute, path, body, headers)
    assert (response.status_code, response.text) == (422, expected.text)


def test_a_route_with_a_parameter_that_cannot_be_bound_is_rejected():
    async def use_background_tasks(_: Reader, tasks: BackgroundTasks) -> Response:
        return Response()

    with pytest.raises(TypeError, match=r"/v1/example has unsupported parameters or dependencies: \['tasks'\]"):
        create_router().get("/example")(use_background_tasks)


def test_a_route_with_a_dependency_that_would_not_run_is_rejected():
    with pytest.raises(TypeError, match="unsupported parameters or dependencies"):
        create_router().post("/{number}", dependencies=[Depends(lambda: None)])(echo_arguments)
