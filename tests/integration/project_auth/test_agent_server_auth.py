"""A project's `Auth` handlers apply to every route of the Agent Server API. The tests use LangGraph's own client."""

import uuid

import pytest
from langgraph_sdk.errors import AuthenticationError, NotFoundError, PermissionDeniedError
from pydantic import SecretStr

from recibo_api.agent_server.routes import ROUTERS
from recibo_api.auth.authenticator import validate_auth_settings
from recibo_cli.dev_server.environment import build_token_entry
from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import Settings
from tests.support.waiting import wait_until

ROUTES_WITHOUT_OBJECTS = ("/ok", "/info")
ROUTES = [
    (method, route.path_format)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.path not in ROUTES_WITHOUT_OBJECTS
]
CANARY = "owned-by-alice"


@pytest.fixture(scope="module")
def alice_ids(connect):
    """The ids of alice's objects, by the name of their path parameter."""
    alice, metadata = connect("alice"), {"note": CANARY}
    thread_id = alice.threads.create(metadata=metadata)["thread_id"]
    run = alice.runs.create(thread_id, "waits", input={"tag": CANARY}, metadata=metadata)
    alice.runs.join(thread_id, run["run_id"])
    alice.store.put_item(["notes"], "key", metadata)
    return {
        "thread_id": thread_id,
        "run_id": run["run_id"],
        "checkpoint_id": alice.threads.get_state(thread_id)["checkpoint"]["checkpoint_id"],
        "assistant_id": alice.assistants.create("whoami", metadata=metadata)["assistant_id"],
        "cron_id": alice.crons.create("whoami", schedule="0 0 29 2 *", input={}, metadata=metadata)["cron_id"],
        "namespace": "node",
    }


def send_to_route(send, user, method, path, ids):
    """Send a request that is valid on every route, because a route ignores the fields that it doesn't know."""
    body = {"assistant_id": "whoami", "graph_id": "whoami", "input": {}, "schedule": "0 0 29 2 *", "version": 1}
    body |= {"namespace": ["notes"], "key": "key", "value": {}, "checkpoint": {"checkpoint_id": ids["checkpoint_id"]}}
    if not path.endswith(("/state/checkpoint", "/state")):
        del body["checkpoint"]
    body = {
        "/assistants": {"graph_id": "whoami"},
        "/assistants/search": {},
        "/runs/batch": [body],
        "/runs/cancel": {"thread_id": ids["thread_id"], "run_ids": [ids["run_id"]]},
        "/runs/crons/count": {},
        "/runs/crons/search": {},
        "/threads/prune": {"thread_ids": [ids["thread_id"]]},
        "/threads/{thread_id}/state": {"values": {"tag": "changed"}},
    }.get(path, body)
    query = "?namespace=notes&key=key" if (method, path) == ("GET", "/store/items") else ""
    return send(user, method, path.format(**ids) + query, None if method == "GET" else body)


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_agent_server_route_runs_a_handler(send, alice_ids, method, path):
    response = send_to_route(send, "alice+denied", method, path, alice_ids)
    assert (response.status_code, "is not allowed" in response.text) == (403, True), response.text


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_agent_server_route_applies_the_filter(send, alice_ids, method, path):
    """The handler allows bob's action, so only its filter hides alice's objects."""
    response = send_to_route(send, "bob", method, path, alice_ids)
    assert CANARY not in response.text
    assert response.status_code in ((404,) if "{" in path else (200, 204, 404)), response.text
    assert send("alice", "GET", "/threads/{thread_id}".format(**alice_ids)).json()["status"] == "interrupted"


def test_an_unknown_user_is_rejected(connect):
    with pytest.raises(AuthenticationError):
        connect("alice").threads.search(headers={"Authorization": "Bearer wrong"})


def test_a_run_has_its_user_and_config_after_a_resume(mesh, connect):
    alice = connect("alice")
    thread_id = alice.threads.create(metadata={"owner": "bob"})["thread_id"]
    assert alice.threads.get(thread_id)["metadata"]["owner"] == "alice"
    config = {"configurable": {"plan": "enterprise", "langgraph_auth_user_id": "bob"}}
    alice.runs.wait(thread_id, "waits", input={}, config=config)
    mesh.wait_until_parked(mesh.client.executions(conversation_id=thread_id).items[0].execution_id)
    with pytest.raises(PermissionDeniedError):
        connect("alice+reader").runs.create(thread_id, "waits", command={"resume": "yes"})
    output = alice.runs.wait(thread_id, "waits", command={"resume": "yes"})
    assert output["result"] == {"identity": "alice", "plan": "free", "has_credential": True}


def test_no_response_has_the_users_credential(send, connect, alice_ids):
    alice, modes = connect("alice"), ["values", "updates", "debug", "tasks", "checkpoints", "events"]
    parts = list(alice.runs.stream(alice.threads.create()["thread_id"], "whoami", input={}, stream_mode=modes))
    assert {"debug", "checkpoints", "values"} <= {part.event for part in parts}
    texts = [repr(parts), repr(alice.threads.get_history(alice_ids["thread_id"])), repr(alice.crons.search())]
    texts += [
        send_to_route(send, "alice", method, path, alice_ids).text
        for method, path in ROUTES
        if method == "GET" and not path.endswith("/stream")
    ]
    assert [text for text in texts if "upstream-credential" in text] == []


def test_a_user_cannot_run_a_flow_that_the_project_does_not_list(connect):
    alice = connect("alice")
    with pytest.raises((NotFoundError, PermissionDeniedError)):
        alice.runs.create(None, "internal", input={})
    with pytest.raises((NotFoundError, PermissionDeniedError)):
        alice.crons.create("internal", schedule="0 0 29 2 *", input={})


def test_a_filter_can_share_a_thread(connect):
    guest_name = uuid.uuid4().hex
    guest, alice = connect(f"{guest_name}+guest"), connect("alice")
    shared_id = alice.threads.create(metadata={"guests": [guest_name, "other"]})["thread_id"]
    private_id = alice.threads.create(metadata={"guests": ["other"]})["thread_id"]
    alice.runs.wait(shared_id, "whoami", input={})
    assert [thread["thread_id"] for thread in guest.threads.search()] == [shared_id]
    assert guest.runs.wait(shared_id, "whoami", input={})["result"]["identity"] == guest_name
    with pytest.raises(NotFoundError):
        guest.threads.get(private_id)
    with pytest.raises(NotFoundError):
        connect("alice+admin+acme").threads.get(shared_id)


def test_a_conversation_of_v1_is_a_thread_of_its_user(connect, connect_v1):
    conversation_id = str(uuid.uuid4())
    connect_v1("alice").run("whoami", {}, conversation_id=conversation_id)
    assert connect("alice").threads.get(conversation_id)["values"]["result"]["identity"] == "alice"
    with pytest.raises(NotFoundError):
        connect("bob").threads.get(conversation_id)


def test_no_other_caller_starts_a_conversation_in_an_empty_thread(mesh, send, connect):
    body = {"input": {}, "conversation_id": connect("alice").threads.create()["thread_id"]}
    request = "POST", "/v1/flows/whoami/executions", body
    assert send("bob", *request).status_code == 404
    assert send("", *request, {"Authorization": "Bearer token-sam"}).status_code == 404


def test_a_handler_rewrites_the_stores_namespace(connect, alice_ids):
    assert connect("alice").store.get_item(["notes"], "key")["namespace"] == ["alice", "notes"]
    assert connect("bob").store.search_items(["alice"])["items"] == []


def test_a_run_cannot_use_another_users_assistant(connect, alice_ids):
    with pytest.raises(NotFoundError):
        connect("bob").runs.create(None, alice_ids["assistant_id"], input={})


def test_the_api_refuses_to_store_users_without_an_encryption_setting():
    settings = Settings(auth_url="http://127.0.0.1:8420", api_tokens=(build_token_entry("sam", "token", ("starter",)),))
    with pytest.raises(SetupError, match="needs RECIBO_ENCRYPTION_KEYS"):
        validate_auth_settings(settings)
    validate_auth_settings(settings.model_copy(update={"encryption_keys": SecretStr("none")}))


def test_a2a_lists_only_the_tasks_that_the_handler_allows(send, connect_v1):
    execution_id = connect_v1("dana").start("waits", {}).execution_id
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    users = ("dana", "dana+revoked", "dana+denied", "bob")
    assert [execution_id in send(user, "POST", "/v1/a2a/waits", body).text for user in users] == [True, *[False] * 3]


def test_erasure_removes_everything_that_a_user_created(mesh, send, connect, connect_v1, alice_ids):
    user, labels = connect("erin"), {"recibo.user": "auth:erin"}
    user.runs.wait(user.threads.create()["thread_id"], "whoami", input={})
    user.runs.wait(None, "whoami", input={})
    connect_v1("erin").run("whoami", {})
    user.threads.create()
    user.assistants.create("whoami")
    user.crons.create("whoami", schedule="0 0 29 2 *", input={})
    user.store.put_item(["notes"], "key", {})

    def list_remaining_tables():
        conditions = {f"recibo.{table}": "created_by = 'auth:erin'" for table in ("threads", "assistants", "crons")}
        conditions |= {"recibo.executions": "requested_by = 'auth:erin'", "store": "prefix = 'erin.notes'"}
        return [
            table for table, where in conditions.items() if mesh.execute_sql(f"select 1 from {table} where {where}")
        ]

    def erase_user():
        response = send("", "POST", "/v1/bulk/erase", {"labels": labels}, {"Authorization": "Bearer token-root"})
        assert response.status_code == 200
        return not list_remaining_tables()

    mesh.client.place_hold("case", labels=labels)
    assert not erase_user() and len(list_remaining_tables()) == 5
    mesh.client.release_hold("case")
    wait_until(erase_user)  # An execution is erased only after its finalization.
    assert connect("alice").store.get_item(["notes"], "key") and connect("alice").crons.count() == 1
