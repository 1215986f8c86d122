"""The values that a graph's state supports, and the limits above which an execution fails with the reason."""

import pytest

from tests.support.crash_scenarios import count_applied_effects, crash_scenario, start_and_interrupt, wait_for_failure

FLOWS = "state.py"
WORKERS = ("pay",)


def assert_round_trip(mesh, tag, name):
    execution_id = yield from start_and_interrupt(mesh, "park", "stores-value", tag, name=name)
    loaded, written = mesh.wait_for_output(execution_id)["stored"]
    assert loaded == written


@crash_scenario
def test_models_round_trip_with_their_exact_types(mesh, tag):
    yield from assert_round_trip(mesh, tag, "models")


@pytest.mark.parametrize("name", ["nul", "nan", "whole-float"])
@crash_scenario
def test_values_that_jsonb_cannot_store_round_trip(mesh, tag, name):
    yield from assert_round_trip(mesh, tag, name)


@pytest.mark.parametrize("name", ["emoji", "big", "decimal"])
@crash_scenario
def test_emoji_large_integers_and_decimals_round_trip(mesh, tag, name):
    yield from assert_round_trip(mesh, tag, name)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("surrogate", "note: text with a lone surrogate"), ("lock", "_thread.lock"), ("secret", "secret")],
)
@crash_scenario
def test_an_unserializable_value_is_rejected_with_its_channel_name(mesh, tag, name, reason):
    message = wait_for_failure(mesh, mesh.start_flow("stores-value", tag=tag, name=name)).message
    assert "'stored'" in message
    assert reason in message


@crash_scenario
def test_an_output_is_exact_or_in_its_json_form(mesh, tag):
    assert mesh.wait_for_output(mesh.start_flow("returns-value", name="nul"))["stored"] == "a\0b"
    assert mesh.wait_for_output(mesh.start_flow("returns-value", name="big"))["stored"] == 10**30 + 1
    assert mesh.wait_for_output(mesh.start_flow("returns-value", name="nan"))["stored"] == "NaN"


@crash_scenario
def test_an_error_message_is_stored_with_escapes(mesh, tag):
    assert wait_for_failure(mesh, mesh.start_flow("raises-error")).message.startswith(
        r"ValueError: a\x00b\ud800🧾 (flows.py, line"
    )


@pytest.mark.parametrize(("name", "reason"), [("large", "the limit is 1,048,576"), ("deep", "nested deeper than 64")])
@crash_scenario
def test_a_state_value_above_a_limit_fails_its_execution(mesh, tag, name, reason):
    error = wait_for_failure(mesh, mesh.start_flow("stores-value", tag=tag, name=name))
    assert error.category == "limit"
    assert reason in error.message


@pytest.mark.parametrize("flow", ["sends", "calls"])
@crash_scenario
def test_a_step_may_reach_its_limit_but_not_exceed_it(mesh, tag, flow):
    mesh.wait_for_output(mesh.start_flow(flow, value=20))
    error = wait_for_failure(mesh, mesh.start_flow(flow, value=21))
    assert error.category == "limit"
    assert "20" in error.message


@crash_scenario
def test_subgraphs_nest_up_to_a_limit(mesh, tag):
    assert mesh.wait_for_output(mesh.start_flow("recursive", tag=tag, value=20))["log"] == ["a"]
    error = wait_for_failure(mesh, mesh.start_flow("recursive", tag=tag, value=100))
    assert (error.category, count_applied_effects(mesh, tag)) == ("limit", {"a": 1})
    assert "nested too deep" in error.message
