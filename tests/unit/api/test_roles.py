"""A route can't exist without a role check, and the check runs before the request is validated."""

import httpx
import pytest
from fastapi import APIRouter, Response

from recibo_api.app import ApiApplication
from recibo_api.auth.authenticator import Authenticator
from recibo_api.auth.middleware import AuthMiddleware
from recibo_api.auth.roles import MissingRoleError, Operator, Reader
from recibo_api.routers.common import create_router
from recibo_cli.dev_server.environment import build_token_entry
from tests.support.api.helpers import build_auth_headers


async def get_without_role() -> Response:
    return Response()


async def get_as_operator(_: Operator, number: int) -> Response:
    return Response(str(number))


async def get_with_two_roles(_reader: Reader, _operator: Operator) -> Response:
    return Response()


@pytest.mark.parametrize("handler", [get_without_role, get_with_two_roles])
def test_a_route_must_declare_exactly_one_role_requirement(handler):
    with pytest.raises(MissingRoleError, match=f"{handler.__name__} of /v1/example"):
        create_router().get("/example")(handler)


@pytest.mark.parametrize("handler", [get_without_role, get_as_operator])
@pytest.mark.parametrize("add_route", [APIRouter.add_api_route, APIRouter.add_route])
def test_building_the_application_fails_for_a_route_that_has_no_role_check(add_route, handler):
    add_route(router := APIRouter(), "/v1/example", handler)
    with pytest.raises(MissingRoleError, match="/v1/example has no role check"):
        ApiApplication(None, [router])


@pytest.mark.parametrize(
    ("role", "number", "expected_status"),
    [("operator", "1", 200), ("operator", "one", 422), ("viewer", "1", 403), ("viewer", "one", 403)],
)
async def test_the_role_is_checked_before_validation(role, number, expected_status):
    router = create_router()
    router.get("/example/{number}")(get_as_operator)
    authenticator = Authenticator([build_token_entry("ana", "token-ana", [role])], None)
    transport = httpx.ASGITransport(AuthMiddleware(ApiApplication(None, [router]), authenticator))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        response = await client.get(f"/v1/example/{number}", headers=build_auth_headers("ana"))
    assert response.status_code == expected_status
