"""Round trips of edge-case values and sizes through the API, a graph and a worker."""

from decimal import Decimal, localcontext

import httpx
import pytest

from recibo_contracts import limits
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.effects.helpers import (
    build_step,
    count_requests_and_effects,
    expect_api_error,
    run_effects_cluster,
    start_steps_flow,
    wait_for_failure,
    wait_for_results,
)
from tests.support.fake_external_service import build_scripted_response

EDGE_CASE_VALUE = {
    "nul\0": "a\0b",
    "emoji": "🧾\u2028",
    "big": 10**30 + 1,
    "tiny": 5e-324,
    "escapes": '\\u0000 "\\',
    "": None,
}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with run_effects_cluster(new_cluster, "work", "work-plain", "work-double", env=LONG_LEASE_ENV) as cluster:
        yield cluster


def test_edge_case_values_round_trip_unchanged(mesh, tag):
    input_steps = [build_step("ask", EDGE_CASE_VALUE, value="any"), build_step("wait_for", "go", value="any")]
    execution = start_steps_flow(mesh, build_step("work", tag, value=EDGE_CASE_VALUE), *input_steps)
    (question,) = mesh.wait_for_questions(execution)
    mesh.wait_until_parked(execution)
    mesh.client.answer(question.id, EDGE_CASE_VALUE)
    mesh.client.signal(execution, "go", EDGE_CASE_VALUE)
    result, answer, payload = wait_for_results(mesh, execution)
    (request,), call = mesh.target.list_handler_requests(tag), mesh.fetch_calls(execution)[0]
    observed_values = [
        request.value,
        call.input["value"],
        call.output["value"],
        result["value"],
        question.payload,
        answer,
        payload,
    ]
    assert observed_values == [EDGE_CASE_VALUE] * len(observed_values)


@pytest.mark.parametrize("amount", ["0.10", "1E+3", "0.00000001", "123456789012345678901234567890.01"])
def test_a_decimal_keeps_every_digit(mesh, amount):
    output = mesh.wait_for_output(mesh.start_flow("invoice", amount=Decimal(amount)))
    with localcontext(prec=100):
        assert output == {"amount": str(Decimal(amount)), "doubled": str(Decimal(amount) * 2)}


def test_an_invalid_decimal_is_rejected_at_start(mesh):
    with expect_api_error(422, "amount"):
        mesh.start_flow("invoice", amount="12,50")


@pytest.mark.parametrize(("edge_case", "field"), [("nan", "value.ratio"), ("surrogate", "value.name")])
def test_an_input_that_json_cannot_represent_is_rejected_with_its_field_name(mesh, tag, edge_case, field):
    error = wait_for_failure(mesh, start_steps_flow(mesh, build_step("work", tag, edge_case=edge_case)))
    assert (error.category, field in error.message, count_requests_and_effects(mesh, tag)) == (
        "graph_error",
        True,
        (0, 0),
    )


@pytest.mark.parametrize("edge_case", ["nan", "surrogate"])
def test_a_result_that_json_cannot_represent_is_rejected_with_its_field_name(mesh, tag, edge_case):
    mesh.target.enqueue_responses(tag, build_scripted_response(edge_case))
    invalid_id, valid_id = (
        start_steps_flow(mesh, build_step("work-plain", tag, attempts=1)),
        start_steps_flow(mesh, build_step("work-plain", f"{tag}/good")),
    )
    error = wait_for_failure(mesh, invalid_id)
    assert (error.category, "value:" in error.message) == ("invalid_output", True)
    wait_for_results(mesh, valid_id)


def test_error_messages_are_escaped_and_truncated(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up", message="a\ud800 \0 🧾" + "x" * 100_000))
    from_worker = start_steps_flow(mesh, build_step("work", tag))
    from_node = start_steps_flow(mesh, build_step("raise", edge_case="surrogate", value=" \0 🧾" + "x" * 100_000))
    for execution in (from_worker, from_node):
        message = wait_for_failure(mesh, execution).message
        assert "a\\ud800 \\x00 🧾" in message and len(message) <= limits.MAX_MESSAGE_CHARS
        assert mesh.fetch_event_types(execution)[-1] == "execution.failed"


def test_payloads_near_and_above_the_broker_limit_round_trip(mesh, tag):
    values = {
        "just inline": '"' * (limits.MAX_INLINE_BYTES // 2 - 100),
        "just under the broker's limit": "x" * (limits.MIB - 100),
        "split inside characters": "🧾" * (5 * limits.MIB // 4),
    }
    executions = {
        name: start_steps_flow(mesh, build_step("work", tag + name, value=value)) for name, value in values.items()
    }
    for name, value in values.items():
        is_unchanged = wait_for_results(mesh, executions[name])[0]["value"] == value
        assert (is_unchanged, count_requests_and_effects(mesh, tag + name)) == (True, (1, 0)), name


def test_a_33_mib_payload_is_rejected_with_its_size_and_the_limit_and_blocks_no_other_call(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/result", build_scripted_response("33 MiB"))
    executions = (
        start_steps_flow(mesh, build_step("work", tag, edge_case="33 MiB")),
        start_steps_flow(mesh, build_step("work-plain", f"{tag}/result", attempts=1)),
    )
    for execution in executions:
        message = wait_for_failure(mesh, execution).message
        assert "34,603,0" in message and "32 MiB" in message
    assert count_requests_and_effects(mesh, tag) == (0, 0)
    wait_for_results(mesh, start_steps_flow(mesh, build_step("work", tag), build_step("work-plain", tag)))


def test_conversation_ids_with_separators_and_wildcards_do_not_collide(mesh, tag):
    conversation_ids = [tag + suffix for suffix in ("", ".", ".*", ".>", ":", " ", " x", "%", "%2E", "/", "'", "é🧾")]
    started = {
        conversation_id: mesh.client.start(
            "sequential-steps", {"steps": [build_step("work", conversation_id)]}, conversation_id=conversation_id
        )
        for conversation_id in conversation_ids
    }
    for conversation_id, execution in started.items():
        assert [result["tag"] for result in wait_for_results(mesh, execution.execution_id)] == [conversation_id]
        assert [request.conversation for request in mesh.target.list_handler_requests(conversation_id)] == [
            conversation_id
        ]
        assert [item.conversation_id for item in mesh.client.executions(conversation_id=conversation_id).items] == [
            conversation_id
        ]


def test_a_resolution_that_json_cannot_represent_is_rejected_for_a_call_without_a_schema(mesh):
    execution = start_steps_flow(mesh, build_step("record", value=1))
    mesh.wait_for_output(execution)
    url = f"{mesh.get_replica('api').url}/v1/calls/{mesh.fetch_calls(execution)[0].id}/resolve"
    body = rb'{"outcome": "applied", "output": "\ud800"}'
    response = httpx.post(url, content=body, headers={"Authorization": "Bearer token-root"}, trust_env=False)
    assert (response.status_code, "surrogate" in response.text) == (422, True)
