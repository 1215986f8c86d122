"""How the auth service selects a handler and converts its values, and the notices for a langgraph.json."""

import json
import uuid
from dataclasses import dataclass

import pytest
from langgraph_sdk import Auth

from recibo.langchain._project_config import read_project
from recibo_api.auth.authorization import Grant
from recibo_api.cors import CorsPolicy
from recibo_auth.conversion import InvalidResult, convert_filter, convert_user
from recibo_auth.handlers import AuthHandlers
from recibo_contracts.auth_messages import AuthorizeRequest
from recibo_contracts.errors import SetupError
from recibo_contracts.run_config import AuthUser
from recibo_platform.config.project_notices import list_ignored_keys
from recibo_platform.config.settings import Settings
from recibo_platform.database.access_scope import UNRESTRICTED


def create_auth():
    auth = Auth()
    auth.authenticate(lambda authorization: authorization)
    return auth


def create_handler(name):
    async def return_name(ctx, value):
        return {"handler": name}

    return return_name


async def authorize(auth, resource, action, **value):
    request = AuthorizeRequest(user=AuthUser(identity="ana"), resource=resource, action=action, value=value)
    return await AuthHandlers(auth).authorize(request)


async def test_the_most_specific_handler_runs():
    auth = create_auth()
    assert (await authorize(auth, "threads", "read")).metadata_filter is None
    auth.on(create_handler("global"))
    auth.on(actions="delete")(create_handler("action"))
    auth.on.threads(create_handler("resource"))
    auth.on.threads.read(create_handler("exact"))
    actions = [("threads", "read"), ("threads", "delete"), ("crons", "delete"), ("crons", "read")]
    names = [(await authorize(auth, *action)).metadata_filter["handler"] for action in actions]
    assert names == ["exact", "resource", "action", "global"]


async def test_a_handler_gets_the_sdks_types_and_only_its_changes_are_returned():
    auth, thread_id = create_auth(), uuid.uuid4()

    @auth.on
    async def add_owner(ctx, value):
        assert (value["thread_id"], isinstance(ctx.user, Auth.types.BaseUser)) == (thread_id, True)
        value.setdefault("metadata", {})["owner"] = ctx.user.identity

    response = await authorize(auth, "threads", "create", thread_id=str(thread_id), metadata=None)
    assert (response.metadata_filter, response.changed_members) == ({}, {"metadata": {"owner": "ana"}})


@pytest.mark.parametrize(
    ("result", "is_match"),
    [
        ({"owner": "ana"}, True),
        ({"owner": {"$eq": "bo"}}, False),
        ({"guests": "bo"}, False),
        ({"guests": {"$contains": "bo"}}, True),
        ({"guests": {"$contains": ["cy", "bo"]}}, True),
        ({"guests": {"$contains": ["bo", "di"]}}, False),
        ({"owner": {"$contains": "ana"}}, False),
        ({"owner": "ana", "team": "a"}, False),
    ],
)
def test_a_filter_matches_as_the_sdk_documents(result, is_match):
    assert Grant(UNRESTRICTED, convert_filter(result)).matches({"owner": "ana", "guests": ["bo", "cy"]}) is is_match


@pytest.mark.parametrize("result", ["ana", 0, {"owner": None}, {"owner": {"$ne": "a"}}, {"$or": []}, {"owner": []}])
def test_an_unknown_result_allows_nothing(result):
    with pytest.raises(InvalidResult):
        convert_filter(result)


def test_a_user_is_a_string_a_mapping_or_an_object():
    @dataclass
    class User:
        identity: str
        team: str

    expected = AuthUser(identity="ana", attributes={"team": "a"})
    assert convert_user(User("ana", "a")) == convert_user({"identity": "ana", "team": "a"}) == expected
    assert convert_user("ana") == AuthUser(identity="ana")
    with pytest.raises(InvalidResult, match="identity"):
        convert_user({"id": "ana"})


def test_an_auth_that_cannot_run_is_a_setup_error():
    with pytest.raises(SetupError, match="has no"):
        AuthHandlers(auth := Auth())
    auth.authenticate(lambda body: "ana")
    with pytest.raises(SetupError, match="takes `body`"):
        AuthHandlers(auth)


def write_project(directory, **fields):
    (directory / "langgraph.json").write_text(json.dumps(fields))
    return read_project(directory)


def test_every_ignored_key_has_a_notice(tmp_path):
    http = {"disable_store": True, "disable_runs": False, "cors": {"allow_origin": ["*"], "max_age": 5}}
    project = write_project(
        tmp_path, auth={"path": "a.py:auth", "openapi": {"a": 1}}, http=http, ui={"a": "b"}, grahps=1
    )
    keys = {notice.split("`")[1] for notice in list_ignored_keys(project)}
    assert keys == {"auth.openapi", "http.disable_store", "http.cors.allow_origin", "ui", "grahps"}
    with pytest.raises(SetupError, match="`auth` must be"):
        write_project(tmp_path, auth={"pth": "a.py:auth"})


def test_the_setting_replaces_the_projects_origins(tmp_path):
    app, project = object(), write_project(tmp_path, http={"cors": {"allow_origins": ["*"]}})
    assert CorsPolicy(Settings(cors_origins=""), None).wrap_app(app) is app
    policy = CorsPolicy(Settings(cors_origins="http://localhost:1, http://localhost:2/"), project)
    assert [policy.is_allowed_origin(f"http://localhost:{port}") for port in (1, 2, 3)] == [True, True, False]


@pytest.mark.parametrize("options", [{"allow_origins": ["*"]}, {"allow_origin_regex": "http://localhost:[12]"}])
def test_the_cors_policy_allows_the_same_origins_as_its_middleware(tmp_path, options):
    policy = CorsPolicy(Settings(cors_origins=""), write_project(tmp_path, http={"cors": options}))
    for origin in ("http://localhost:1", "http://localhost:10", "null"):
        assert policy.is_allowed_origin(origin) == policy.wrap_app(object()).is_allowed_origin(origin)
