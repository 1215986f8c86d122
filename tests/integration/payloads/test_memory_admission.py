"""Orchestrators, workers and ledgers admit large payloads one at a time under a small limit, and all work completes."""

import uuid
from pathlib import Path

import pytest

from recibo import ApiError
from recibo_orchestrator.scheduling import memory_pressure, runner_pool
from recibo_platform.runtime.memory_budget import ByteSemaphore
from recibo_worker import input_admission
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.in_process_cluster import InProcessCluster
from tests.support.waiting import wait_until

DOCUMENT = "x" * 1_000_000
"""The budget of 8 MiB has room for one execution or one attempt with this document."""


@pytest.fixture(scope="module")
def budgets():
    """The semaphores of the orchestrator and of the workers, by module."""
    semaphores = {runner_pool: [], input_admission: []}
    with pytest.MonkeyPatch.context() as patch:
        for module, instances in semaphores.items():

            def create_semaphore(capacity, instances=instances):
                instances.append(ByteSemaphore(capacity))
                return instances[-1]

            patch.setattr(module, "ByteSemaphore", create_semaphore)
        yield semaphores


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, nats, budgets):
    flows, env = Path(__file__).with_name("memory_flows.py"), LONG_LEASE_ENV | {"RECIBO_MEMORY_LIMIT": "176MiB"}
    with InProcessCluster(tmp_path_factory.mktemp("mesh"), postgres.url, nats.url, flows, env=env) as cluster:
        cluster.start()
        yield cluster
        wait_until(lambda: not any(budget.used_bytes for instances in budgets.values() for budget in instances))


def wait_for_waiters(semaphores, expected_count):
    wait_until(lambda: sum(semaphore.waiter_count for semaphore in semaphores) == expected_count)


def start_blocked_flow(mesh, flow):
    mesh.target.enqueue_responses(tag := uuid.uuid4().hex, gate := Gate())
    execution_id = mesh.start_flow(flow, tag=tag, document=DOCUMENT)
    gate.wait_until_reached()
    return execution_id, gate


def assert_documents_measured(mesh, execution_ids):
    assert [mesh.wait_for_output(id)["size"] for id in execution_ids] == [len(DOCUMENT)] * len(execution_ids)


def test_large_inputs_checkpoints_and_results_wait_while_small_executions_complete(mesh, budgets):
    resumed_id = mesh.start_flow("measures-after-signal", tag="resumed", document=DOCUMENT)
    mesh.wait_until_parked(resumed_id)
    blocked_id, gate = start_blocked_flow(mesh, "measures")
    large_result = {"tag": "result", "value": DOCUMENT, "serial": 0}
    mesh.target.enqueue_responses("result", build_scripted_response("return", result=large_result))
    waiting_ids = [
        resumed_id,
        mesh.start_flow("measures", tag="new", document=DOCUMENT),
        mesh.start_flow("measures-result", tag="result"),
    ]
    mesh.client.signal(resumed_id, "go", None)
    wait_for_waiters(budgets[runner_pool], 3)
    assert mesh.wait_for_output(mesh.start_flow("measures", tag="small", document="x" * 8000))["size"] == 8000
    assert [len(mesh.target.list_handler_requests(tag)) for tag in ("resumed", "new", "result")] == [0, 0, 1]
    gate.open()
    assert_documents_measured(mesh, [blocked_id, *waiting_ids])


def test_a_later_turn_waits_for_the_memory_of_its_checkpoint(mesh, budgets):
    first_turn = mesh.client.start("keeps", {"document": DOCUMENT})
    mesh.wait_for_output(first_turn.execution_id)
    blocked_id, gate = start_blocked_flow(mesh, "measures")
    second_turn = mesh.client.start("keeps", {}, conversation_id=first_turn.conversation_id)
    wait_for_waiters(budgets[runner_pool], 1)
    gate.open()
    assert_documents_measured(mesh, [blocked_id, second_turn.execution_id])


def test_an_input_that_is_larger_when_parsed_waits_for_that_size(mesh, budgets):
    blocked_id, gate = start_blocked_flow(mesh, "measures")
    ascii_document = "x" * 150_000
    assert mesh.wait_for_output(mesh.start_flow("keeps", document=ascii_document))["size"] == 150_000
    wide_id = mesh.start_flow("keeps", document=ascii_document + "\N{PAGE FACING UP}")
    wait_for_waiters(budgets[runner_pool], 1)
    gate.open()
    assert [mesh.wait_for_output(id)["size"] for id in (blocked_id, wide_id)] == [len(DOCUMENT), 150_001]


@pytest.mark.parametrize("flow", ["parent", "resident-parent"])
def test_a_parent_that_holds_the_budget_does_not_block_its_child(mesh, flow):
    assert_documents_measured(mesh, [mesh.start_flow(flow, tag=flow, document=DOCUMENT)])


def start_resident_waiter(mesh, document):
    """Start an execution that waits for a signal and can't be parked."""
    execution_id = mesh.start_flow("resident-waiter", document=document)
    wait_until(lambda: mesh.fetch_calls(execution_id))
    return execution_id


def test_a_waiting_execution_that_cannot_be_parked_does_not_block_other_large_executions(mesh, budgets, monkeypatch):
    resident_id = start_resident_waiter(mesh, DOCUMENT)
    assert_documents_measured(mesh, [mesh.start_flow("keeps", document=DOCUMENT)])
    assert budgets[runner_pool][0].used_bytes >= len(DOCUMENT)
    # This execution doesn't fit beside the resident one, which is therefore parked.
    monkeypatch.setattr(memory_pressure, "FORCED_PARK_SECONDS", 0)
    assert mesh.wait_for_output(mesh.start_flow("keeps", document=2 * DOCUMENT))["size"] == 2 * len(DOCUMENT)
    mesh.wait_until_parked(resident_id)
    mesh.client.signal(resident_id, "go", None)
    assert_documents_measured(mesh, [resident_id])


def test_a_checkpoint_is_reserved_at_its_deserialized_size(mesh, budgets):
    first_turn = mesh.client.start("keeps-and-calls", {"tag": "first", "document": DOCUMENT + "\N{PAGE FACING UP}"})
    mesh.wait_for_output(first_turn.execution_id)
    mesh.target.enqueue_responses("wide-checkpoint", gate := Gate())
    later_turn = mesh.client.start(
        "keeps-and-calls", {"tag": "wide-checkpoint"}, conversation_id=first_turn.conversation_id
    )
    gate.wait_until_reached()
    assert budgets[runner_pool][0].used_bytes >= 12 * len(DOCUMENT)
    gate.open()
    assert mesh.wait_for_output(later_turn.execution_id)["size"] == len(DOCUMENT) + 1


def test_a_worker_reserves_more_for_wide_text(mesh, budgets):
    mesh.target.enqueue_responses("wide-effect", gate := Gate())
    execution_id = mesh.start_flow("pays", tag="wide-effect", document=DOCUMENT + "\N{PAGE FACING UP}")
    gate.wait_until_reached()
    assert sum(budget.used_bytes for budget in budgets[input_admission]) >= 11 * len(DOCUMENT)
    gate.open()
    assert mesh.wait_for_output(execution_id)["size"] == len(DOCUMENT) + 1


def test_a_body_with_too_many_values_for_the_memory_limit_is_rejected(mesh):
    with pytest.raises(ApiError, match="raise RECIBO_MEMORY_LIMIT"):
        mesh.start_flow("keeps", document=[{}] * 900_000)


def test_an_effect_waits_for_a_workers_memory_without_an_attempt(mesh, budgets):
    blocked_id, gate = start_blocked_flow(mesh, "pays")
    tags = ["second", "third"]
    waiting_ids = [mesh.start_flow("pays", tag=tag, document=DOCUMENT) for tag in tags]
    wait_until(lambda: all(map(mesh.fetch_calls, waiting_ids)))
    wait_for_waiters(budgets[input_admission], 1)
    assert mesh.wait_for_output(mesh.start_flow("pays", tag="small-effect", document="x"))["size"] == 1
    assert not any(mesh.fetch_calls(id)[0].attempts for id in waiting_ids)
    gate.open()
    assert_documents_measured(mesh, [blocked_id, *waiting_ids])
    assert [[request.attempt for request in mesh.target.applied[tag]] for tag in tags] == [[1], [1]]
