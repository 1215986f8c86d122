"""Input values are preserved over every protocol, and any state in a checkpoint can be serialised as output."""

import json
import uuid
from pathlib import Path

import pytest

from tests.support.api.fixtures import api
from tests.support.api.helpers import assert_problem_response, build_auth_headers
from tests.support.cluster import Cluster, build_worker_entry
from tests.support.waiting import wait_until

__all__ = ["api"]

AMOUNT = "12345678901234567.89"
EXACT_PAYMENT = f'{{"amount": {AMOUNT}}}'
INVALID_PAYMENTS = {
    '{"amount": 1, "amount": 2}': "'amount' appears twice",
    '{"amount": 1, "options": {"dryrun": true}}': "dryrun",
}
WORKERS = {
    "quote": ("specialists", {"handler": "flows:quote_payment"}),
    "wire": ("effects", {"handler": "flows:wire_payment"}),
    "refund": ("effects", {"handler": "flows:lose_refund_reply"}),
    "pay-approved": build_worker_entry("pay-approved"),
}


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, nats):
    flows = Path(__file__).with_name("flows.py")
    with Cluster(tmp_path_factory.mktemp("mesh"), postgres.url, nats.url, flows, WORKERS) as cluster:
        cluster.workspace["expose"] = ["echo"]
        cluster.save_workspace()
        cluster.start()
        yield cluster


def post_payment(api, path, template, **options):
    """Assert that each invalid payment is rejected with its field name, then post the valid payment."""
    for payment, expected_message in INVALID_PAYMENTS.items():
        assert expected_message in assert_problem_response(api.post(path, content=template % payment, **options), 422)
    return api.post(path, content=template % EXACT_PAYMENT, **options).raise_for_status().json()


@pytest.mark.parametrize("template", ['{"input": {"payment": %s}}', '{"input": {}, "context": {"payment": %s}}'])
def test_a_start_preserves_decimal_digits_and_rejects_invalid_input(mesh, api, template):
    execution = post_payment(api, "/flows/echo/executions", template)
    assert mesh.wait_for_output(execution["execution_id"])["value"] == AMOUNT


def test_a_direct_call_preserves_decimal_digits_and_rejects_invalid_input(api):
    call = post_payment(api, "/capabilities/quote/calls", '{"input": %s}', headers={"Prefer": "wait=60"})
    assert call["output"] == AMOUNT


def test_answers_signals_and_edits_preserve_decimal_digits_and_reject_invalid_input(mesh, api):
    execution_id = mesh.start_flow("collects")
    api.post(f"/executions/{execution_id}/signals/early", content=f'{{"payload": {EXACT_PAYMENT}}}').raise_for_status()
    post_payment(api, f"/questions/{mesh.wait_for_questions(execution_id)[0].id}/answer", '{"answer": %s}')
    wait_until(lambda: any(call.name == "awaited" for call in mesh.fetch_calls(execution_id)))
    post_payment(api, f"/executions/{execution_id}/signals/awaited", '{"payload": %s}')
    path = f"/questions/{mesh.wait_for_questions(execution_id)[0].id}/answer"
    duplicate_key_response = api.post(
        path, content='{"answer": {"approved": false, "approved": true}}', headers=build_auth_headers("ana")
    )
    assert "'approved' appears twice" in assert_problem_response(duplicate_key_response, 422)
    post_payment(api, path, '{"answer": {"approved": true, "edits": %s}}', headers=build_auth_headers("ana"))
    assert mesh.wait_for_output(execution_id)["value"] == [AMOUNT] * 4


def test_a_resolution_preserves_decimal_digits_and_rejects_invalid_output(mesh, api):
    execution_id = mesh.start_flow("refunds")
    [call] = wait_until(lambda: [call for call in mesh.fetch_calls(execution_id) if call.state == "in_doubt"])
    post_payment(api, f"/calls/{call.id}/resolve", '{"outcome": "applied", "output": %s}')
    assert mesh.wait_for_output(execution_id)["value"] == AMOUNT


@pytest.mark.parametrize("template", ['{"input": {"payment": %s}}', '{"input": {}, "context": {"payment": %s}}'])
@pytest.mark.parametrize(("amount", "other_amount"), [(AMOUNT, "12345678901234567.88"), ("0.1", f"0.1{'0' * 20}1")])
def test_starts_with_one_idempotency_key_conflict_if_any_digit_differs(mesh, api, template, amount, other_amount):
    headers = {"Idempotency-Key": uuid.uuid4().hex}

    def post_start(amount):
        return api.post("/flows/echo/executions", content=template % f'{{"amount": {amount}}}', headers=headers)

    execution_id = post_start(amount).json()["execution_id"]
    assert post_start(f"{amount}0").json()["execution_id"] == execution_id
    assert "A number has other digits" in assert_problem_response(post_start(other_amount), 422)
    mesh.execute_sql(
        "update recibo.executions set request_digest = split_part(request_digest, ':', 1) where id = %s", execution_id
    )
    assert post_start(amount).json()["execution_id"] == execution_id


def test_signals_with_one_key_conflict_if_any_digit_differs_and_format_1_signals_are_delivered(mesh, api):
    execution_id = mesh.start_flow("collects")

    def send_request(amount):
        body = f'{{"payload": {{"amount": {amount}, "dryrun": true}}}}'
        return api.post(f"/executions/{execution_id}/signals/early", content=body, headers={"Idempotency-Key": "key"})

    for amount in (AMOUNT, f"{AMOUNT}0"):
        send_request(amount).raise_for_status()
    assert "another payload" in assert_problem_response(send_request("12345678901234567.88"), 422)
    rounded_payload = json.dumps({"amount": float(AMOUNT), "dryrun": True}).encode()
    mesh.execute_sql(
        "update recibo.signals set format = null, payload = %s where execution_id = %s", rounded_payload, execution_id
    )
    send_request(AMOUNT).raise_for_status()
    api.post(
        f"/questions/{mesh.wait_for_questions(execution_id)[0].id}/answer", json={"answer": {"amount": 1}}
    ).raise_for_status()
    wait_until(lambda: any(call.name == "awaited" for call in mesh.fetch_calls(execution_id)))


def test_an_unvalidated_invalid_context_fails_the_execution_unless_it_is_stored_in_format_1(mesh, api):
    body = {"input": {}, "context": {"payment": {"amount": 1, "options": {"dryrun": True}}}}
    mesh.get_replica("orchestrator").kill()
    rejected_id, stored_id = (api.post("/flows/echo/executions", json=body).json()["execution_id"] for _ in range(2))
    stored_context = json.dumps({"roles": [], "fields": body["context"]}).encode()
    mesh.execute_sql("update recibo.inputs set context = %s where execution_id = %s", stored_context, stored_id)
    mesh.start_stopped_replicas()
    assert mesh.wait_for_output(stored_id)["value"] == "1"
    assert "payment.options.dryrun" in mesh.wait_for_status(rejected_id, "failed").error.message
    mesh.client.retry(rejected_id)
    assert "payment.options.dryrun" in mesh.wait_for_status(rejected_id, "failed").error.message


@pytest.mark.parametrize("form", ["mcp", "data", "data in 0.3", "text", "JSON text"])
def test_mcp_and_a2a_preserve_decimal_digits_and_reject_invalid_input(mesh, api, form):
    def send_request(payment):
        input = f'{{"payment": {payment}}}'
        path, method, headers = "/a2a/echo", "SendMessage", {"A2A-Version": "1.0"}
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"data": "INPUT"}]}
        params = {"message": message}
        if form == "mcp":
            path, method, headers = "/mcp", "tools/call", {"Accept": "application/json, text/event-stream"}
            params = {"name": "echo", "arguments": "INPUT"}
        elif form == "data in 0.3":
            method, headers = "message/send", {}
            message |= {"role": "user", "parts": [{"kind": "data", "data": "INPUT"}]}
        elif form != "data":
            message["parts"] = [{"text": input} | ({"mediaType": "application/json"} if form == "JSON text" else {})]
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return api.post(path, content=body.replace('"INPUT"', input), headers=headers).text

    earlier_count = len(mesh.client.executions(flow="echo").items)
    for payment, expected_message in INVALID_PAYMENTS.items():
        assert expected_message in send_request(payment)
    response = send_request(EXACT_PAYMENT)
    executions = mesh.client.executions(flow="echo").items
    assert len(executions) == earlier_count + 1, response
    assert mesh.wait_for_output(executions[0].execution_id)["value"] == AMOUNT


def test_non_json_values_have_the_same_encoding_in_outputs_streams_and_conversations(mesh, api, tag):
    response = api.post("/flows/measures/stream", json={"input": {}, "conversation_id": tag})
    frames = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]
    [update] = [frame["data"] for frame in frames if frame["type"] == "update"]
    for state in (frames[-1]["execution"]["output"], update, mesh.client.conversation(tag).state):
        assert state["messages"][0]["artifact"] == [{"price": "NaN"}, {"text": {"$base64": "/w=="}}]
        assert (state["ratio"], state["image"]) == ("-Infinity", {"$base64": "iVBORw=="})
        assert state["matrix"] == [[1.5, "NaN"], [2, 3]]
    assert len(mesh.client.run("measures", {}, conversation_id=tag)["messages"]) == 2


def test_a_parent_decodes_non_json_values_in_its_childs_output(mesh):
    assert mesh.wait_for_output(mesh.start_flow("parent"))["value"] == r"(-inf, b'\x89PNG')"


def test_local_classes_and_sync_middleware_continue_after_a_park_and_a_sigkill(mesh):
    classes_id, agent_id = mesh.start_flow("local-classes"), mesh.start_flow("agent", messages=["Pay."])
    [question] = mesh.wait_for_questions(agent_id)
    mesh.wait_until_parked(agent_id)
    mesh.get_client_for("ana").approve(question.id)
    wait_until(lambda: any(call.name == "go" for call in mesh.fetch_calls(agent_id)))
    mesh.wait_until_parked(agent_id)
    mesh.wait_until_parked(classes_id)
    mesh.kill_and_restart("orchestrator")
    for execution_id in (classes_id, agent_id):
        mesh.client.signal(execution_id, "go", "signalled")
    assert mesh.wait_for_output(classes_id)["value"] is True
    output = mesh.wait_for_output(agent_id)
    assert (output["messages"][2]["content"], output["structured_response"]) == ("PAID SIGNALLED", {"urgent": True})
    assert [(call.name, call.attempts) for call in mesh.fetch_calls(agent_id) if call.kind == "effect"] == [
        ("pay-approved", 1)
    ]
