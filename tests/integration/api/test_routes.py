import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from pydantic import BaseModel, Field

from tests.support.api.access_table import ROWS
from tests.support.api.helpers import assert_problem_response, build_auth_headers, iterate_pages, parse_sse_frames
from tests.support.api.targets import MISSING_TARGET, send_request
from tests.support.fake_external_service import Gate, build_scripted_response

WAIT_HEADERS = {"Prefer": "wait=60"}


def start_execution(api, flow, input, headers=None, **body):
    return api.post(f"/flows/{flow}/executions", json={"input": input, **body}, headers=headers)


def test_openapi_and_probes_need_no_token(mesh):
    with httpx.Client(base_url=mesh.get_replica("api").url, trust_env=False) as anonymous_client:
        assert [anonymous_client.get(path).status_code for path in ("/healthz", "/readyz", "/openapi.json")] == [
            200
        ] * 3


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Basic token-root", "token-root"])
def test_a_request_without_a_valid_token_is_rejected(api, authorization):
    response = api.get("/me", headers={"Authorization": authorization})
    assert "token" in assert_problem_response(response, 401) and response.headers["WWW-Authenticate"] == "Bearer"


def test_a_caller_reads_its_name_and_roles(mesh, api):
    assert api.get("/me", headers=build_auth_headers("sam")).json() == {
        "name": "sam",
        "display_name": None,
        "tenant": None,
        "roles": ["starter"],
        "workspace": mesh.name,
        "approves_as": "sam",
    }


@pytest.mark.parametrize("row", [row for row in ROWS if row.request.partition("?")[0].count("{") and row.body is None])
def test_an_unknown_id_is_not_found(api, row):
    status, content = send_request(api, "root", row, MISSING_TARGET)
    assert (status, json.loads(content)["detail"][:12]) == (404, "There is no ")


def test_a_start_returns_the_execution_in_the_callers_trace(api, tag):
    headers = build_auth_headers("sam") | WAIT_HEADERS | {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    response = start_execution(api, "chat", {"tag": tag}, headers, labels={"team": "risk"})
    execution = response.json()
    expected = {"flow": "chat", "status": "completed", "output": {"tag": tag, "said": [tag]}, "error": None}
    expected |= {"requested_by": "sam", "labels": {"team": "risk"}, "trace_id": "a" * 32}
    assert (response.status_code, execution) == (201, execution | expected)
    assert api.get(f"/executions/{execution['execution_id']}").json() == execution


def test_flows_and_capabilities_describe_the_workspace(api):
    flows = {flow["name"]: flow["input_schema"] for flow in api.get("/flows").json()["items"]}
    assert flows["orders"]["required"] == ["item"]
    capabilities = api.get("/capabilities").json()["items"]
    assert {(capability["name"], capability["kind"], capability["workers"]) for capability in capabilities} == {
        ("work", "delegation", 1),
        ("pay", "effect", 1),
    }


@pytest.mark.parametrize(
    ("flow", "body", "status", "cause"),
    [
        ("order", b'{"input": {}}', 404, "Did you mean 'orders'?"),
        ("orders", b'{"input": {}}', 422, '"item" is a required property'),
        ("orders", b'{"input": {"item": "pen", "quantity": "two"}}', 422, "quantity"),
        ("orders", b'{"input": {"item": "pen", "quantty": 2}}', 422, "quantty"),
        ("orders", b'{"input": null}', 422, "object"),
        ("orders", b'{"item": "pen"}', 422, "input"),
        ("orders", b"item=pen", 422, "not JSON"),
        ("orders", b"", 422, "body"),
        ("orders", b'{"input": {"item": "caf\xe9"}}', 422, "utf-8"),
        ("echo", b'{"input": {"value": %b}}' % (b"9" * 5000), 422, "digits"),
        ("echo", b'{"input": {"value": {"ratio": NaN}}}', 422, "value.ratio"),
        ("echo", b'{"input": {"value": [1e999]}}', 422, "value.0"),
        ("echo", b'{"input": {"tag": "\\ud800"}}', 422, "tag"),
        ("echo", b'{"input": {"value": {"\\ud800": 1}}}', 422, "value"),
        ("echo", b'{"input": {}, "\\ud800": 1}', 422, "body"),
        ("echo", b'{"input": {}, "labels": {"\\u0000": "\\ud800"}}', 422, "labels"),
        ("echo", b'{"input": {}, "conversation_id": "a\\nb"}', 422, "conversation_id"),
        ("echo", b'{"input": {}, "conversation_id": "a\\n"}', 422, "conversation_id"),
        ("echo", b'{"input": {}, "conversation_id": ""}', 422, "conversation_id"),
    ],
    ids=lambda part: ascii(part)[:50],
)
def test_an_invalid_start_is_rejected_with_its_cause_and_starts_nothing(api, flow, body, status, cause):
    before = api.get("/executions").json()["items"]
    assert cause in assert_problem_response(api.post(f"/flows/{flow}/executions", content=body), status)
    after = api.get("/executions").json()["items"]
    assert [item["execution_id"] for item in after] == [item["execution_id"] for item in before]


def test_the_client_sends_a_model_under_the_aliases_that_the_flow_takes(mesh):
    assert mesh.client.run("parcels", Parcel(weightGrams=30)) == {"weight_grams": 30}


class Parcel(BaseModel):
    weight_grams: int = Field(alias="weightGrams")


def test_a_body_is_parsed_as_json_with_any_content_type_and_may_start_with_a_bom(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.post("/flows/echo/executions", content=b'\xef\xbb\xbf{"input": {}}', headers=form).status_code == 201


def test_unknown_paths_methods_and_parameters_return_problem_details(api):
    assert_problem_response(api.get("/nothing"), 404)
    assert_problem_response(api.delete("/executions"), 405)
    assert "id" in assert_problem_response(api.get("/executions/17"), 422)
    for name, value in [("limit", 0), ("status", "done"), ("cursor", "x"), ("flow", "\0")]:
        assert name in assert_problem_response(api.get("/executions", params={name: value}), 422)


@pytest.mark.parametrize("path", ["/flows/chat/executions", "/capabilities/work/calls"])
@pytest.mark.parametrize("in_conversation", [False, True])
def test_repeats_under_one_idempotency_key_run_once_even_at_the_same_time(mesh, api, tag, path, in_conversation):
    body = {"input": {"tag": tag, "value": {"a": 1, "b": 2}}, "conversation_id": tag if in_conversation else None}
    headers = WAIT_HEADERS | {"Idempotency-Key": tag}
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: api.post(path, json=body, headers=headers), range(8)))
    responses.append(api.post(path, json=body | {"input": {"value": {"b": 2, "a": 1}, "tag": tag}}, headers=headers))
    assert sorted(response.status_code for response in responses) == [200] * 8 + [201]
    assert len({response.text for response in responses}) == len(mesh.target.list_handler_requests(tag)) == 1
    for change in ({"input": {"tag": "other"}}, {"conversation_id": "other"}, {"labels": {"a": "b"}}):
        assert "another body" in assert_problem_response(api.post(path, json=body | change, headers=headers), 422)


def test_an_idempotency_key_belongs_to_one_caller_and_one_flow(api, tag):
    starts = itertools.product(("sam", "olga"), ("echo", "listens"))
    responses = [
        start_execution(api, flow, {}, build_auth_headers(principal) | {"Idempotency-Key": tag})
        for principal, flow in starts
    ]
    assert [response.status_code for response in responses] == [201] * 4


def test_prefer_wait_delays_the_response_until_the_end_or_the_timeout(mesh, api, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    started = start_execution(api, "chat", {"tag": tag}, {"Prefer": "respond-async, wait=1"}).json()
    path = f"/executions/{started['execution_id']}"
    assert started["ended_at"] is api.get(path, headers={"Prefer": "wait=soon"}).json()["ended_at"] is None
    with ThreadPoolExecutor() as pool:
        execution = pool.submit(api.get, path, headers=WAIT_HEADERS)
        call = pool.submit(api.get, f"/calls/{gate.wait_until_reached().call}", headers=WAIT_HEADERS)
        api.get(path, headers={"Prefer": "wait=0.2"})
        gate.open()
    assert execution.result().json()["status"] == call.result().json()["state"] == "completed"


def test_executions_are_listed_newest_first_by_page_and_by_filter(mesh, api, tag):
    ids = [start_execution(api, "listens", {}, conversation_id=tag).json()["execution_id"] for _ in range(5)]
    api.post(f"/executions/{ids[3]}/cancel")
    mesh.wait_for_status(ids[0], "waiting")

    def list_indexes(**query):
        pages = iterate_pages(api, "/executions", conversation_id=tag, limit=2, **query)
        return [[ids.index(execution["execution_id"]) for execution in page] for page in pages]

    assert list_indexes() == list_indexes(flow="listens") == [[4, 3], [2, 1], [0]]
    assert (
        list_indexes(flow="echo") == list_indexes(status="completed") == list_indexes(status="needs_attention") == [[]]
    )
    assert [list_indexes(status=status) for status in ("queued", "waiting", "cancelled")] == [
        [[4, 2], [1]],
        [[0]],
        [[3]],
    ]


def test_calls_and_questions_are_listed_by_page(mesh, api):
    mesh.wait_for_questions(execution := mesh.start_flow("survey", value=5), 5)
    calls = list(iterate_pages(api, f"/executions/{execution}/calls", limit=2))
    assert [[call["input"] for call in page] for page in calls] == [[0, 1], [2, 3], [4]]
    for page in iterate_pages(api, "/questions", execution_id=execution, limit=2):
        for question in page:
            api.post(f"/questions/{question['id']}/answer", json={"answer": -question["payload"]}).raise_for_status()
    assert mesh.wait_for_output(execution)["value"] == [0, -1, -2, -3, -4]


def test_events_stream_to_the_end_and_resume_after_the_last_one_seen(mesh, api, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    path = f"/executions/{mesh.start_flow('chat', tag=tag)}/events"
    frames = []
    with api.stream("GET", path) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for frame in parse_sse_frames(response.iter_lines()):
            frames.append(frame)
            if frame["event"] == "call.started":
                break
    assert list(parse_sse_frames(api.get(path, params={"follow": False}).iter_lines())) == frames
    with api.stream("GET", path, headers={"Last-Event-ID": frames[-1]["id"]}) as response:
        gate.open()
        frames += parse_sse_frames(response.iter_lines())
    assert [frame["event"] for frame in frames] == [
        *("execution.accepted", "execution.started", "call.opened"),
        *("call.started", "call.completed", "execution.completed"),
    ]
    assert all(json.loads(frame["data"])["number"] == int(frame["id"]) for frame in frames)
    assert list(parse_sse_frames(api.get(path).iter_lines())) == frames
    assert list(parse_sse_frames(api.get(path, headers={"Last-Event-ID": frames[-1]["id"]}).iter_lines())) == []


def test_a_conversations_executions_run_one_at_a_time_from_the_last_completed_state(mesh, tag):
    turns = {name: f"{tag}/{name}" for name in ("first", "cancelled", "failed", "last")}
    mesh.target.enqueue_responses(turns["first"], gate := Gate())
    mesh.target.enqueue_responses(turns["failed"], build_scripted_response("give_up"))
    ids = [mesh.client.start("chat", {"tag": turn}, conversation_id=tag).execution_id for turn in turns.values()]
    gate.wait_until_reached()
    mesh.client.cancel(ids[1])
    mesh.wait_for_output(mesh.start_flow("chat", tag=f"{tag}/elsewhere"))
    assert [mesh.client.execution(id).status for id in ids] == ["running", "cancelled", "queued", "queued"]
    gate.open()
    assert mesh.wait_for_output(ids[-1])["said"] == [turns["first"], turns["last"]]
    assert [len(mesh.target.list_handler_requests(turn)) for turn in turns.values()] == [1, 0, 1, 1]


def test_concurrent_turns_each_start_from_the_previous_turns_state(mesh, api, tag):
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(
            lambda n: start_execution(api, "chat", {"tag": f"{tag}/{n}"}, WAIT_HEADERS, conversation_id=tag), range(8)
        )
        histories = sorted((response.json()["output"]["said"] for response in responses), key=len)
    assert histories == [histories[-1][:length] for length in range(1, 9)]


def test_a_conversation_belongs_to_one_flow(api):
    conversation = start_execution(api, "echo", {}).json()["conversation_id"]
    assert "'echo'" in assert_problem_response(start_execution(api, "listens", {}, conversation_id=conversation), 409)


def test_a_direct_call_is_one_ledgered_delegation(mesh, api, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    call = mesh.client.delegate("work", {"tag": tag, "value": 7}, conversation_id=tag, wait=60)
    assert (call.state, call.attempts, call.output["value"]) == ("completed", 2, 7)
    assert [run.conversation for run in mesh.target.list_handler_requests(tag)] == [tag, tag]
    execution = mesh.client.execution(call.execution_id)
    assert (execution.status, execution.output, mesh.fetch_calls(call.execution_id)) == (
        "completed",
        call.output,
        [call],
    )
    assert (
        list(parse_sse_frames(api.get(f"/executions/{call.execution_id}/events").iter_lines()))[-1]["event"]
        == "call.completed"
    )


def test_a_direct_call_can_fail_or_be_cancelled_and_is_never_retried(mesh, api, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"), gate := Gate())
    failed = mesh.client.delegate("work", {"tag": tag}, wait=60)
    assert (failed.state, mesh.wait_for_status(failed.execution_id, "failed").error) == ("failed", failed.error)
    assert "single call" in assert_problem_response(api.post(f"/executions/{failed.execution_id}/retry"), 409)
    running = mesh.client.delegate("work", {"tag": tag})
    gate.wait_until_reached()
    mesh.client.cancel(running.execution_id)
    gate.open()
    assert mesh.client.call(running.id, wait=60).state == "cancelled"


def test_a_direct_call_is_never_an_effect_and_its_input_is_checked(mesh, api, tag):
    assert "is an effect" in assert_problem_response(
        api.post("/capabilities/pay/calls", json={"input": {"tag": tag}}), 404
    )
    assert "Did you mean 'work'?" in assert_problem_response(
        api.post("/capabilities/wrok/calls", json={"input": {"tag": tag}}), 404
    )
    assert "tag" in assert_problem_response(api.post("/capabilities/work/calls", json={"input": {"tag": 7}}), 422)
    assert mesh.target.list_handler_requests(tag) == []


def test_a_running_effect_rejects_an_answer_and_a_resolution(mesh, api, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution = mesh.start_flow("pays", tag=tag)
    call = gate.wait_until_reached().call
    assert "not an open question" in assert_problem_response(
        api.post(f"/questions/{call}/answer", json={"answer": {"approved": True}}), 409
    )
    assert "is running" in assert_problem_response(
        api.post(f"/calls/{call}/resolve", json={"outcome": "not_applied"}), 409
    )
    gate.open()
    mesh.wait_for_output(execution)


def test_dead_letters_are_listed_newest_first(mesh, api):
    mesh.execute_sql(
        "insert into recibo.dead_letters (subject, reason, sample) select 's', 'r', n from generate_series(1, 3) n"
    )
    assert [[item["sample"] for item in page] for page in iterate_pages(api, "/set-aside", limit=2)] == [
        ["3", "2"],
        ["1"],
    ]
