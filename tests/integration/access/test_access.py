"""A caller accesses only what it started or was granted, over HTTP, A2A and MCP."""

import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from recibo import Client
from recibo_api.readers.conversation_reader import ConversationReader
from tests.support.api.access_table import Row, build_a2a_message, build_a2a_row, build_mcp_row
from tests.support.api.helpers import assert_problem_response, build_auth_headers, iterate_pages
from tests.support.api.targets import MISSING_TARGET, PAYLOAD, PROTOCOL_HEADERS, send_request, start_target
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def target(mesh):
    return start_target(mesh)


JOIN_BODY = {"input": {"tag": "x"}, "conversation_id": "{conversation}"}
JOIN_MESSAGE = build_a2a_message({"tag": "x"}, contextId="{conversation}")
# A start with an unused conversation id succeeds, so the access table has no comparable response for these requests.
JOIN_ROWS = [
    *(
        Row(f"POST /v1/{path}", set(), JOIN_BODY)
        for path in ("flows/echo/executions", "flows/waits/stream", "capabilities/work/calls")
    ),
    *(
        Row("POST /v1/flows/waits/executions", set(), JOIN_BODY | options)
        for options in ({}, {"delay": 300_000_000}, {"if_busy": "reject"}, {"if_busy": "cancel"})
    ),
    *(build_a2a_row("SendMessage", set(), JOIN_MESSAGE, agent) for agent in ("waits", "work")),
    build_a2a_row("SendStreamingMessage", set(), JOIN_MESSAGE),
    *(build_mcp_row(tool, set(), tag="x", recibo_conversation="{conversation}") for tool in ("waits", "work")),
]


def count_stored_rows(mesh):
    tables = ("executions", "signals", "calls where settled_at is not null")
    return [mesh.execute_sql(f"select count(*) from recibo.{table}") for table in tables]


@pytest.mark.parametrize("row", JOIN_ROWS)
def test_another_starter_cannot_join_a_conversation(mesh, api, target, row):
    row_counts = count_stored_rows(mesh)
    assert "There is no conversation '{conversation}'" in send_request(api, "eve", row, target)[1]
    assert count_stored_rows(mesh) == row_counts


@pytest.mark.parametrize("query", [{}, {"flow": "waits"}, {"status": "waiting"}, {"version": "1"}])
def test_a_starters_pages_contain_only_its_executions(mesh, api, target, query):
    expected_ids = [start_target(mesh, "cy").execution, start_target(mesh, "cy").execution]
    start_target(mesh)
    api.headers.update(build_auth_headers("cy"))
    executions = [execution for page in iterate_pages(api, "/executions", limit=1, **query) for execution in page]
    del api.headers["Authorization"]
    assert {execution["requested_by"] for execution in executions} == {"cy"}
    assert [execution["execution_id"] for execution in executions[:2]] == expected_ids[::-1]


def test_a_starters_list_merges_its_flows_newest_first(mesh, tag):
    with Client(mesh.get_replica("api").url, "token-bot", on_behalf_of=tag) as client:
        ids = [client.start(flow, {"tag": tag}).execution_id for flow in ("echo", "waits") * 2]
        first_page = client.executions(limit=3)
        executions = first_page.items + client.executions(cursor=first_page.next).items
    assert [execution.execution_id for execution in executions] == ids[::-1]


def test_a_cursor_is_never_the_id_of_a_hidden_question(api, target):
    for principal in ("eve", "guest"):
        assert api.get("/questions?limit=1", headers=build_auth_headers(principal)).json() == {
            "items": [],
            "next": None,
        }
    page = api.get(f"/questions?limit=1&execution_id={target.execution}", headers=build_auth_headers("ana")).json()
    assert ([question["id"] for question in page["items"]], page["next"]) == ([target.approval], target.approval)


def test_an_approver_reads_only_the_approval_before_and_after_the_decision(mesh, api):
    target = start_target(mesh)
    get_task = build_a2a_row("GetTask", set(), {"id": "{execution}"})
    assert PAYLOAD in send_request(api, "cy", get_task, target)[1]
    mesh.get_client_for("cy").approve(target.approval)
    for principal in ("ana", "cy"):
        assert mesh.get_client_for(principal).call(target.approval).decision.by == "cy"
        assert_problem_response(api.get(f"/calls/{target.question}", headers=build_auth_headers(principal)), 404)
        task = json.loads(send_request(api, principal, get_task, target)[1])["result"]
        assert task.keys() == {"id", "contextId", "status"} and PAYLOAD not in str(task)
    assert_problem_response(api.get(f"/executions/{target.execution}", headers=build_auth_headers("cy")), 404)
    assert_problem_response(
        api.post(f"/questions/{target.question}/answer", json={"answer": 1}, headers=build_auth_headers("cy")), 404
    )
    assert mesh.get_client_for("sam").answer(target.question, 1).state == "completed"


@pytest.mark.parametrize(
    ("path", "value", "is_escalated", "is_visible"),
    [
        ("{policy,rule}", {"escalate_to": ["guest"]}, False, False),
        ("{policy,rule}", {"escalate_to": ["guest"]}, True, True),
        ("{ballot,worker_policy}", {"roles": ["guest"]}, False, True),
    ],
)
def test_the_list_and_the_receipt_agree_on_an_approvals_current_roles(mesh, api, path, value, is_escalated, is_visible):
    target = start_target(mesh)
    update = "update recibo.calls set receipt = jsonb_set(receipt::jsonb, %s::text[], %s::jsonb) where id = %s"
    mesh.execute_sql(update, path, json.dumps(value), target.approval)
    mesh.execute_sql(update, "{ballot,escalated}", json.dumps(is_escalated), target.approval)
    mesh.execute_sql(
        "update recibo.calls set open_question = recibo.summarize_question(id, receipt::text) where id = %s",
        target.approval,
    )
    is_listed = bool(mesh.get_client_for("guest").questions(execution_id=target.execution).items)
    assert (
        is_listed == api.get(f"/calls/{target.approval}", headers=build_auth_headers("guest")).is_success == is_visible
    )
    mesh.client.cancel(target.execution)


@pytest.mark.parametrize("answer", ["malformed", {"approved": True}, {"approved": True, "edits": {"tag": "x"}}])
def test_the_role_check_precedes_every_other_error_of_an_answer(mesh, api, answer):
    target = start_target(mesh)
    request = Row("POST /v1/questions/{approval}/answer", set(), {"answer": answer})
    for is_decided in (False, True):
        if is_decided:
            mesh.get_client_for("ana").reject(target.approval)
        assert send_request(api, "guest", request, target) == send_request(api, "guest", request, MISSING_TARGET)
        status, content = send_request(api, "sam", request, target)
        assert (status, json.loads(content)["detail"]) == (403, "Answering needs the role officer, which sam lacks.")


def test_a_signal_by_label_is_limited_to_the_senders_executions_without_the_viewer_role(mesh, tag):
    ids = [
        mesh.get_client_for(name).start("waits", {"tag": tag}, labels={"order": tag}).execution_id
        for name in ("sam", "cy")
    ]
    for sender, expected_ids in (("cy", ids[1:]), ("webhook", ids)):
        results = mesh.get_client_for(sender).signal_by_label({"order": tag}, "other")
        assert [result.execution_id for result in results] == expected_ids


def test_every_requester_of_a_shared_conversation_continues_it(mesh, api, tag):
    principals = ("sam", "webhook", "olga", "sam")
    turns = [mesh.get_client_for(principal).start("echo", {}, conversation_id=tag, wait=30) for principal in principals]
    # Format 1 let any starter join a conversation.
    mesh.execute_sql("update recibo.executions set requested_by = 'cy' where id = %s", turns[1].execution_id)
    for principal in ("cy", "sam"):
        assert mesh.get_client_for(principal).start("echo", {}, conversation_id=tag, wait=30).status == "completed"
        assert mesh.get_client_for(principal).conversation(tag).flow == "echo"
    assert_problem_response(api.get(f"/executions/{turns[0].execution_id}", headers=build_auth_headers("cy")), 404)
    assert_problem_response(api.get(f"/conversations/{tag}", headers=build_auth_headers("eve")), 404)


def test_a_single_call_reserves_its_conversation(api, tag):
    body = {"input": {"tag": tag}, "conversation_id": tag}
    for path in ("/capabilities/work/calls", "/flows/echo/executions"):
        assert api.post(path, json=body, headers=build_auth_headers("sam")).status_code == 201
        assert_problem_response(api.post("/flows/echo/executions", json=body, headers=build_auth_headers("eve")), 404)


def test_an_integration_accesses_its_own_executions_and_those_of_the_on_behalf_of_principal(mesh, api):
    started_by_sam, started_by_bot = start_target(mesh), start_target(mesh, "bot", on_behalf_of="sam")

    def list_statuses(target, principal, **parameters):
        path, start_body = (
            f"/executions/{target.execution}",
            {"input": {"tag": "x"}, "conversation_id": target.conversation},
        )
        responses = [
            api.get(path, params=parameters, headers=build_auth_headers(principal)),
            api.get(f"/conversations/{target.conversation}", params=parameters, headers=build_auth_headers(principal)),
            api.post(f"{path}/signals/other", json=parameters, headers=build_auth_headers(principal)),
            api.post("/flows/waits/executions", json=start_body | parameters, headers=build_auth_headers(principal)),
        ]
        return [response.status_code for response in responses]

    success_statuses = [200, 200, 202, 201]
    assert list_statuses(started_by_sam, "bot") == [404] * 4
    for target in (started_by_sam, started_by_bot):
        assert list_statuses(target, "bot", on_behalf_of="zoe") == [404] * 4
        assert list_statuses(target, "eve", on_behalf_of="sam") == [403] * 4
        assert list_statuses(target, "bot", on_behalf_of="sam") == success_statuses
    assert list_statuses(started_by_bot, "bot") == list_statuses(started_by_bot, "sam") == success_statuses


def test_a_client_sends_on_behalf_of_in_every_request(mesh):
    with Client(mesh.get_replica("api").url, "token-bot", on_behalf_of="zoë & co") as client:
        execution = client.start("waits", {"tag": "x"})
        assert (execution.requested_by, execution.requested_via) == ("zoë & co", "bot")
        assert [item.execution_id for item in client.executions().items] == [execution.execution_id]
        client.signal(execution.execution_id, "other")
    events = mesh.client.events(execution.execution_id, follow=False)
    details = [event.detail for event in events if event.type == "execution.signalled"]
    assert details == [{"by": "zoë & co", "name": "other", "via": "bot"}]


def test_children_and_forks_belong_to_the_requester_and_its_integration(mesh, api, tag):
    parent = (
        mesh.get_client_for("bot").start("parent", {}, on_behalf_of="cy", labels={"order": tag}, wait=30).execution_id
    )
    (child,) = mesh.get_client_for("cy").executions(parent_id=parent).items
    checkpoint = mesh.client.checkpoints(parent).items[-1]
    fork = mesh.get_client_for("olga").fork(parent, checkpoint.id, wait=30)
    ids = {parent, child.execution_id, fork.execution_id}
    for principal in ("cy", "bot"):
        assert ids <= {execution.execution_id for execution in mesh.get_client_for(principal).executions().items}
    for execution_id in ids:
        assert_problem_response(api.get(f"/executions/{execution_id}", headers=build_auth_headers("eve")), 404)

    def erase_and_count_labels():
        api.post("/bulk/erase", json={"labels": {"order": tag}}, headers=build_auth_headers("root")).raise_for_status()
        return mesh.execute_sql("select count(*) from recibo.labels where execution_id = any(%s)", list(ids))[0][0]

    wait_until(lambda: erase_and_count_labels() == 0)


def test_a_requests_path_and_query_reach_no_span_or_log(mesh, api, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    for path in ("/executions?label=email=url-canary", "/conversations/url-canary", "/me"):
        api.get(path, headers=build_auth_headers("sam"))
    assert "url-canary" not in mesh.read_service_logs() + "".join(
        span.to_json() for span in exporter.get_finished_spans()
    )


def test_a_conversation_that_starts_after_the_access_check_is_not_returned(mesh, api, tag, monkeypatch):
    read_conversation = ConversationReader.get_conversation

    async def start_and_read(*arguments):
        await asyncio.to_thread(mesh.get_client_for("sam").start, "echo", {"tag": PAYLOAD}, conversation_id=tag)
        return await read_conversation(*arguments)

    monkeypatch.setattr(ConversationReader, "get_conversation", start_and_read)
    assert_problem_response(api.get(f"/conversations/{tag}", headers=build_auth_headers("eve")), 404)


@pytest.mark.parametrize(
    "rpc_request",
    [
        build_a2a_row(
            "SendMessage", set(), build_a2a_message(None, parts=[{"metadata": {"n": "NUMBER"}, "data": {"tag": "x"}}])
        ),
        build_mcp_row("waits", set(), n="NUMBER", tag="x"),
    ],
)
def test_a_number_that_cannot_be_parsed_does_not_disable_the_check_for_duplicate_keys(api, tag, rpc_request):
    path, body = rpc_request.request.removeprefix("POST /v1"), rpc_request.body
    text = json.dumps(body).replace("{nonce}", tag).replace('"tag": "x"', '"tag": "x", "tag": "y"')
    text = text.replace('"NUMBER"', "1e-" + "9" * 30)
    response = api.post(path, content=text, headers=build_auth_headers("sam") | PROTOCOL_HEADERS)
    assert "exponent is out of range" in assert_problem_response(response, 422)
