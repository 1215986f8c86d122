"""A project's `Auth` handlers decide who reaches a thread, on every protocol."""

import json
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest


def get_handlers_module():
    return sys.modules["project_handlers"]


def build_rpc_body(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def build_a2a_message(**fields):
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"data": {"tag": "x"}}], **fields}
    return build_rpc_body("SendMessage", {"message": message, "configuration": {"returnImmediately": True}})


def build_mcp_call(name, **arguments):
    return build_rpc_body("tools/call", {"name": name, "arguments": arguments})


def start_waiting_execution(mesh, send, user):
    response = send(user, "POST", "/v1/flows/waits/executions", {"input": {}, "conversation_id": uuid.uuid4().hex})
    assert response.status_code == 201, response.text
    execution = response.json()
    (question,) = mesh.wait_for_questions(execution["execution_id"])
    return execution["execution_id"], execution["conversation_id"], question.id


@pytest.fixture(scope="module")
def waiting(mesh, send):
    """The ids of an execution of alice, of its conversation and of its open question."""
    return start_waiting_execution(mesh, send, "alice")


# Authentication


def test_the_handler_gets_the_request_and_chooses_the_error(send):
    response = send("", "GET", "/v1/executions/abc", headers={"Authorization": "Bearer wrong-credential"})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Project")
    assert response.json()["detail"] == "*** is unknown"
    request = get_handlers_module().requests[-1]
    assert (request["method"], request["path_params"]) == ("GET", {"id": "abc"})


def test_a_recibo_token_reaches_no_handler(mesh, send, waiting):
    requests = get_handlers_module().requests
    requests.clear()
    assert mesh.get_client_for("vic").execution(waiting[0]).requested_by == "auth:alice"
    assert requests == []
    assert send("bob", "GET", "/v1/me", headers={"X-Api-Key": "token-root"}).json()["name"] == "auth:bob"
    assert b"x-api-key" not in requests[0]["headers"]


def test_a_blocked_handler_delays_no_other_request(send):
    handlers = get_handlers_module()
    with ThreadPoolExecutor(1) as pool:
        slow_response = pool.submit(send, "alice+slow", "GET", "/v1/me")
        try:
            assert handlers.slow_handler_started.wait(30)
            assert send("bob", "GET", "/v1/me").status_code == 200
        finally:
            handlers.slow_handler_may_return.set()
        assert slow_response.result().status_code == 200


def test_a_handler_cannot_grant_a_built_in_role(send):
    assert send("alice+operator", "GET", "/v1/me").status_code == 500


def test_no_credential_reaches_a_log_an_error_or_a_checkpoint(mesh, send):
    crash = send("alice+crash", "GET", "/v1/me")
    failure = send("alice", "POST", "/v1/flows/fails/executions", {"input": {}}, {"Prefer": "wait=30"})
    assert crash.status_code == 500
    assert "The server rejected ***" in failure.json()["error"]["message"]
    tables = mesh.execute_sql(
        "select schemaname || '.' || tablename from pg_tables where schemaname in ('recibo', 'public')"
    )
    for credential in ("secret-alice", "upstream-credential"):
        assert credential not in crash.text + failure.text
        query = "select 1 from {} t where strpos(t::text, %s) > 0 or strpos(t::text, %s) > 0"
        holders = [
            table for (table,) in tables if mesh.execute_sql(query.format(table), credential, credential.encode().hex())
        ]
        # The caller's context is stored for recovery, in a column that RECIBO_ENCRYPTION_KEYS encrypts.
        assert holders == (["recibo.inputs"] if credential == "upstream-credential" else [])
    # This cluster's logs skip the redaction, so only the lines that have no graph's traceback are checked.
    (line,) = [line for line in mesh.read_service_logs().splitlines() if "an auth handler failed" in line]
    assert json.loads(line)["reason"].startswith("ValueError (project_handlers.py, line")


# /v1, A2A and MCP


def test_the_user_and_the_handlers_changes_reach_the_graph_after_a_park(mesh, send, connect_v1):
    execution_id, _, question_id = start_waiting_execution(mesh, send, "alice")
    mesh.wait_until_parked(execution_id)
    connect_v1("alice").answer(question_id, "yes")
    assert mesh.wait_for_output(execution_id)["result"] == {"identity": "alice", "plan": "free", "has_credential": True}


def test_the_filter_applies_to_the_inbox_and_to_past_decisions(mesh, send, connect_v1):
    question_id = start_waiting_execution(mesh, send, "alice")[2]
    clients = [connect_v1(user) for user in ("alice", "alice+revoked", "bob")]
    assert [client.get_inbox(search=question_id).total for client in clients] == [1, 0, 0]
    clients[0].answer(question_id, "yes")
    decided_ids = [[decision.outcome.id for decision in client.list_decisions().items] for client in clients]
    assert [question_id in ids for ids in decided_ids] == [True, False, False]


def test_a_fork_has_the_user_and_the_config_of_its_source(mesh, connect_v1):
    execution_id = connect_v1("alice").start("whoami", {}).execution_id
    expected_output = mesh.wait_for_output(execution_id)
    fork = mesh.client.fork(execution_id, mesh.client.checkpoints(execution_id).items[0].id)
    assert mesh.wait_for_output(fork.execution_id) == expected_output


def test_a_user_starts_only_the_projects_graphs_and_exposed_flows(send):
    assert send("alice+admin", "POST", "/v1/flows/internal/executions", {"input": {}}).status_code == 404


def test_a_repeated_start_creates_one_thread(mesh, send):
    user, headers = uuid.uuid4().hex, {"Idempotency-Key": "once", "Prefer": "wait=30"}
    responses = [send(user, "POST", "/v1/flows/whoami/executions", {"input": {}}, headers) for _ in range(2)]
    assert [(response.status_code, response.json()["status"]) for response in responses] == [
        (201, "completed"),
        (200, "completed"),
    ]
    assert mesh.execute_sql("select count(*) from recibo.threads where metadata->>'owner' = %s", user) == [(1,)]


@pytest.mark.parametrize(
    ("user", "status"), [("alice", 200), ("bob", 404), ("alice+revoked", 404), ("alice+denied", 403)]
)
def test_the_filter_applies_to_every_read(send, waiting, user, status):
    execution_id, conversation_id, question_id = waiting
    suffixes = ("", "/calls", "/checkpoints", "/input", "/graph", "/call-groups", "/history", "/events?follow=false")
    paths = [f"/v1/executions/{execution_id}{suffix}" for suffix in suffixes]
    paths += [f"/v1/conversations/{conversation_id}", f"/v1/questions/{question_id}", f"/v1/calls/{question_id}"]
    paths += [] if status == 200 else [f"/v1/executions/{execution_id}/stream"]
    assert {path: send(user, "GET", path).status_code for path in paths} == dict.fromkeys(paths, status)
    responses = [
        send(user, "GET", "/v1/executions"),
        send(user, "GET", "/v1/questions"),
        send(user, "POST", "/v1/a2a/waits", build_rpc_body("GetTask", {"id": execution_id})),
        send(user, "POST", "/v1/mcp", build_mcp_call("recibo_result", execution_id=execution_id)),
    ]
    assert [conversation_id in response.text or question_id in response.text for response in responses] == [
        status == 200
    ] * 4


@pytest.mark.parametrize(("user", "status"), [("bob", 404), ("alice+revoked", 404), ("alice+reader", 403)])
def test_the_filter_applies_to_every_write(mesh, send, waiting, user, status):
    execution_id, conversation_id, question_id = waiting
    join_body = {"input": {}, "conversation_id": conversation_id}
    requests = [
        ("/v1/flows/waits/executions", join_body),
        ("/v1/flows/waits/stream", join_body),
        (f"/v1/questions/{question_id}/answer", {"answer": 1}),
        (f"/v1/executions/{execution_id}/signals/go", {}),
    ]
    assert [send(user, "POST", *request).status_code for request in requests] == [status] * 4
    for body in (build_a2a_message(contextId=conversation_id), build_a2a_message(taskId=execution_id)):
        assert "error" in send(user, "POST", "/v1/a2a/waits", body).json()
    for body in (
        build_mcp_call("waits", recibo_conversation=conversation_id),
        build_mcp_call("recibo_answer", question_id=question_id, answer=1),
    ):
        assert send(user, "POST", "/v1/mcp", body).json()["result"]["isError"]
    assert len(mesh.client.executions(conversation_id=conversation_id).items) == 1
    assert len(mesh.client.questions(execution_id=execution_id).items) == 1


def test_a_start_through_a2a_gets_the_handlers_metadata(mesh, send):
    task = send("alice", "POST", "/v1/a2a/waits", build_a2a_message()).json()["result"]["task"]
    query = "select metadata->>'owner' from recibo.threads where conversation_id = %s"
    assert mesh.execute_sql(query, task["contextId"]) == [("alice",)]


def test_the_handlers_apply_to_ag_ui(send):
    body = {"threadId": uuid.uuid4().hex, "runId": "1", "messages": [], "state": {"tag": "x"}}
    assert send("alice+denied", "POST", "/v1/ag-ui/waits", body).status_code == 403
    last_event = send("alice", "POST", "/v1/ag-ui/waits", body).text.rpartition("data: ")[2]
    (interrupt,) = json.loads(last_event)["outcome"]["interrupts"]
    answer = body | {"runId": "2", "resume": [{"interruptId": interrupt["id"], "status": "resolved", "payload": 1}]}
    requests = [("bob", body), ("bob", answer), ("alice+revoked", body), ("alice+reader", answer)]
    statuses = [send(user, "POST", "/v1/ag-ui/waits", request).status_code for user, request in requests]
    assert statuses == [404, 404, 404, 403]
    assert '"outcome":{"type":"success"}' in send("alice", "POST", "/v1/ag-ui/waits", answer).text


def test_an_operation_that_no_handler_covers_needs_a_recibo_token(send, waiting):
    requests = [
        ("/v1/bulk/cancel", {"where": {"flow": "waits"}}),
        ("/v1/signals/go", {"labels": {"a": "b"}}),
        ("/v1/capabilities/work/calls", {"input": {"tag": "x"}}),
        ("/v1/a2a/work", build_a2a_message()),
        (f"/v1/executions/{waiting[0]}/cancel", None),
    ]
    assert [send("alice+admin", "POST", *request).status_code for request in requests] == [403, 403, 403, 404, 403]


def test_an_approval_needs_a_role_from_the_handler(mesh, send, connect_v1):
    execution_id = connect_v1("alice").start("pays", {"tag": "t"}).execution_id
    (approval,) = mesh.wait_for_questions(execution_id)
    vote = "POST", f"/v1/questions/{approval.id}/answer", {"answer": {"approved": True}}
    assert [send(user, *vote).status_code for user in ("bob+admin", "alice")] == [404, 403]
    officer = connect_v1("carol+officer")
    assert approval.id in [question.id for question in officer.questions().items]
    officer.approve(approval.id)
    assert mesh.wait_for_output(execution_id)["result"] == "t"


def test_recibo_roles_apply_only_in_threads_that_the_handlers_allow(mesh, send):
    alice, bob = "alice+thread-officer", "bob+thread-officer"
    thread_id = send(alice, "POST", "/threads", {}).json()["thread_id"]
    runs_path = f"/threads/{thread_id}/runs"
    run = send(alice, "POST", runs_path, {"assistant_id": "pays", "input": {"tag": "own"}}).json()
    (approval,) = mesh.wait_for_questions(run["execution_id"])
    path = f"/v1/questions/{approval.id}"
    vote = "POST", f"{path}/answer", {"answer": {"approved": False}}
    resume = "POST", runs_path, {"assistant_id": "pays", "command": {"resume": {"decisions": [{"type": "approve"}]}}}

    assert [approval.id in send(user, "GET", "/v1/questions").text for user in (alice, bob)] == [True, False]
    requests = [("GET", path), ("GET", f"{path}/outcome"), ("GET", f"/v1/calls/{approval.id}"), vote, resume]
    assert [send(bob, *request).status_code for request in requests] == [404] * 5
    assert send(f"{bob}+admin", *resume).status_code == 200
    assert mesh.wait_for_output(run["execution_id"])["result"] == "own"


def test_a_user_of_a_tenant_has_separate_threads(send, waiting):
    body = {"input": {}, "conversation_id": waiting[1]}
    execution = send("alice+acme", "POST", "/v1/flows/whoami/executions", body).json()
    assert execution["tenant"] == "acme"
    assert send("alice+acme", "GET", f"/v1/executions/{execution['execution_id']}").status_code == 200
    assert send("alice+acme+admin", "GET", f"/v1/executions/{waiting[0]}").status_code == 404


# Other keys of langgraph.json


def test_a_page_on_an_allowed_origin_can_read_the_sdks_headers(send):
    origin = {"Origin": "http://localhost:3000"}
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key,last-event-id"}
    assert send("", "OPTIONS", "/threads", headers=origin | preflight).status_code == 200
    assert send("", "OPTIONS", "/threads", headers={"Origin": "http://localhost:1"} | preflight).status_code == 400
    response = send("", "GET", "/v1/me", headers=origin | {"Authorization": "Bearer wrong"})
    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (401, origin["Origin"])
    exposed = set(response.headers["Access-Control-Expose-Headers"].split(", "))
    assert {"Content-Location", "Location", "X-Pagination-Next"} <= exposed


def test_the_api_logs_an_ignored_key(mesh):
    assert "`http.app` has no effect" in mesh.read_service_logs()
    assert "`graphs.removed` has no effect" in mesh.read_service_logs()
