"""Errors and attentions have structured fields, so that no client parses their text."""

import pytest

from recibo import ApiError
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until


def test_an_error_omits_the_fields_that_do_not_apply(api):
    assert api.get("/conversations/missing").json().keys() == {"type", "title", "status", "detail"}


@pytest.mark.parametrize(
    ("first_number", "second_number", "expected_code"),
    [
        ("1", "2", "idempotency_key_reused"),
        ("0.10000000000000000001", "0.10000000000000000002", "idempotency_key_number_mismatch"),
    ],
)
def test_a_reused_idempotency_key_reports_its_execution(api, tag, first_number, second_number, expected_code):
    execution, problem = (
        api.post(
            "/flows/echo/executions", content=f'{{"input": {{"value": {number}}}}}', headers={"Idempotency-Key": tag}
        ).json()
        for number in (first_number, second_number)
    )
    assert (problem["code"], problem["execution_id"]) == (expected_code, execution["execution_id"])


def test_the_client_reports_the_idempotency_key_of_an_erased_execution(mesh, api, tag):
    execution = mesh.client.start("echo", {}, key=tag, labels={"tag": tag}, wait=30)
    with pytest.raises(ApiError) as raised:
        mesh.client.start("echo", {"value": 1}, key=tag)
    assert (raised.value.code, raised.value.execution_id) == ("idempotency_key_reused", execution.execution_id)
    wait_until(
        lambda: (
            api.post("/bulk/erase", json={"labels": {"tag": tag}})
            and not mesh.client.executions(labels={"tag": tag}).items
        )
    )
    with pytest.raises(ApiError) as raised:
        mesh.client.start("echo", {}, key=tag, labels={"tag": tag})
    assert (raised.value.code, raised.value.execution_id) == ("idempotency_key_erased", None)


@pytest.mark.parametrize(
    ("input", "expected_fields"),
    [({"item": 1, "quantity": "two"}, ["item", "quantity"]), ({}, []), ({"item": "unicorn"}, ["item"])],
    ids=["schema", "top-level object", "custom validator"],
)
def test_an_invalid_input_reports_its_field_paths(mesh, input, expected_fields):
    with pytest.raises(ApiError) as raised:
        mesh.client.start("orders", input)
    assert sorted(raised.value.fields) == expected_fields


def test_an_effect_in_doubt_reports_its_actions_its_output_schema_and_the_fork_option(mesh, api, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("raise"))
    execution_id = mesh.start_flow("pays", tag=tag)
    mesh.wait_for_status(execution_id, "needs_attention")
    attention = mesh.client.execution(execution_id).attention
    (call_id,) = attention.calls
    commands = [f"recibo resolve {call_id} applied --output JSON", f"recibo resolve {call_id} not_applied"]
    assert [action.command for action in attention.actions] == commands
    assert all(command in attention.next_step for command in commands)
    assert [action.consequence is not None for action in attention.actions] == [False, True]

    problem = api.post(f"/calls/{call_id}/resolve", json={"outcome": "applied"}).json()
    assert (problem["code"], problem["summary"]) == ("invalid_effect_output", "An applied effect needs its output.")
    assert problem["schema"]["properties"]["tag"]["type"] == "string"
    with pytest.raises(ApiError) as raised:
        mesh.client.resolve(call_id, "applied", output={"tag": 1, "serial": 1})
    assert (raised.value.schema, raised.value.fields) == (problem["schema"], ["tag"])

    with pytest.raises(ApiError) as raised:
        mesh.client.fork(execution_id, mesh.client.checkpoints(execution_id).items[0].id)
    assert raised.value.code == "repeat_effects_required"
    assert str(raised.value) == f"{raised.value.summary} To apply its effects again, fork it with `repeat_effects`."
