"""Each scenario starts on one release, continues on a changed release whose clock is behind, and is rolled back."""

import ormsgpack
import pytest

from tests.support.crash_scenarios import (
    count_applied_effects,
    count_handler_requests,
    crash_scenario,
    wait_for_attention,
    wait_for_failure,
)
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until

FLOWS = "deploys.py"
WORKERS = ("pay",)
DEPLOYS = ({"CHANGED": "1"}, {})


def start_and_park(mesh, flow, tag):
    execution_id = mesh.start_flow(flow, tag=tag)
    mesh.wait_until_parked(execution_id)
    return execution_id


@pytest.mark.parametrize("flow", ["skewed", "skewed-subgraph", "skewed-deltas"])
@crash_scenario
def test_checkpoints_written_with_a_skewed_clock_are_not_lost(mesh, tag, flow):
    execution_id = start_and_park(mesh, flow, tag)
    yield
    mesh.client.signal(execution_id, "go")
    wait_until(lambda: count_applied_effects(mesh, tag)["b"])
    mesh.wait_until_parked(execution_id)
    assert mesh.execute_sql(
        "select 1 from checkpoints where thread_id = %s and checkpoint_id < parent_checkpoint_id", execution_id
    )
    yield
    mesh.client.signal(execution_id, "go")
    assert mesh.wait_for_output(execution_id)["log"] == ["a", "b", "c"]
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "plain")) == (
        {"a": 1, "b": 1, "c": 1},
        1,
    )


@pytest.mark.parametrize("flow", ["renamed", "joined"])
@crash_scenario
def test_an_incompatible_graph_needs_attention_and_resumes_after_a_rollback(mesh, tag, flow):
    execution_id = start_and_park(mesh, flow, tag)
    yield
    mesh.client.signal(execution_id, "go")
    assert wait_for_attention(mesh, execution_id).reason == "no_host"
    yield
    assert mesh.wait_for_output(execution_id)["log"] == ["a"]
    assert count_applied_effects(mesh, tag) == {"a": 1}


@pytest.mark.parametrize("flow", ["edited", "extended"])
@crash_scenario
def test_changed_node_code_or_a_new_optional_contract_field_is_compatible(mesh, tag, flow):
    execution_id = start_and_park(mesh, flow, tag)
    yield
    mesh.client.signal(execution_id, "go")
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"a": 1}


@crash_scenario
def test_an_effect_whose_result_fails_the_new_contract_is_neither_failed_nor_repeated(mesh, tag):
    execution_id = start_and_park(mesh, "retyped", tag)
    yield
    mesh.client.signal(execution_id, "go")
    attention = wait_for_attention(mesh, execution_id)
    assert attention.reason == "contract_changed"
    assert "reference" in attention.message
    yield
    mesh.client.retry(execution_id)
    mesh.wait_for_output(execution_id)
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "caught")) == ({"a": 1}, 0)


@crash_scenario
def test_a_removed_type_is_named_in_the_error_and_a_retry_succeeds_after_a_rollback(mesh, tag):
    execution_id = start_and_park(mesh, "retired-type", tag)
    yield
    mesh.client.signal(execution_id, "go")
    assert "flows.Retired" in wait_for_failure(mesh, execution_id).message
    yield
    mesh.client.retry(execution_id)
    assert mesh.wait_for_output(execution_id)["value"] == {"number": 1}


@crash_scenario
def test_a_class_outside_the_allowlist_is_named_and_never_constructed(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/pause", build_scripted_response("return", result="park"))
    execution_id = start_and_park(mesh, "stores-value", tag)
    log_file = mesh.workspace_directory / "constructed"
    blob = ormsgpack.packb(ormsgpack.Ext(1, ormsgpack.packb(["logging", "FileHandler", [str(log_file)]])))
    mesh.execute_sql(
        "update checkpoint_blobs set blob = %s where thread_id = %s and channel = 'value'", blob, execution_id
    )
    mesh.client.signal(execution_id, "go")
    assert "logging.FileHandler" in wait_for_failure(mesh, execution_id).message
    assert not log_file.exists()
