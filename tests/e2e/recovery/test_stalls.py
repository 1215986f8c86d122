"""Services that block their event loop, are suspended with SIGSTOP, or crash repeatedly."""

import signal
import time
from contextlib import suppress

import pytest

from recibo_contracts.errors import SetupError
from tests.e2e.recovery.support import (
    FLOWS,
    LEASE_SECONDS,
    BackgroundLoad,
    assert_new_flow_completes,
    enqueue_gate,
    start_blocked_call,
    terminate_service,
    wait_for_first_call,
)
from tests.support.cluster import CORE_SERVICES
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(FLOWS) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def mesh(cluster):
    """Yield the cluster with exactly one running replica of each service."""
    for name in (*CORE_SERVICES, *cluster.workers):
        first, *others = sorted(cluster.services[name], key=lambda service: service.pid is None)
        cluster.services[name] = [first]
        for service in others:
            service.stop()
    cluster.start_stopped_replicas()
    yield cluster
    cluster.resume_replicas()


def test_a_handler_that_blocks_its_loop_for_three_leases_runs_once(mesh, tag):
    mesh.start("work", "pay")
    execution_ids = {}
    for name in ("work", "pay"):
        mesh.target.enqueue_responses(
            f"{tag}-{name}", build_scripted_response("block", seconds=3 * LEASE_SECONDS, execute_first=True)
        )
        execution_ids[name] = mesh.start_flow("one-call", tag=f"{tag}-{name}", name=name)
    for name, execution_id in execution_ids.items():
        mesh.wait_for_output(execution_id)
        assert len(mesh.target.list_handler_requests(f"{tag}-{name}")) == 1


def test_an_orchestrator_that_resumes_after_a_takeover_changes_nothing(mesh, tag):
    node_gate = enqueue_gate(mesh, f"{tag}/node")
    execution_id = mesh.start_flow("one-call", tag=tag, name="pay")
    suspended = mesh.get_replica_by_pid(node_gate.wait_until_reached().pid)
    mesh.signal_replica(suspended, signal.SIGSTOP)
    # The node performs the effect as soon as the suspended orchestrator resumes.
    node_gate.open()
    mesh.start("orchestrator")
    output, events = mesh.wait_for_output(execution_id), mesh.fetch_event_types(execution_id)
    checkpoints = mesh.execute_sql("select count(*) from checkpoints")

    mesh.signal_replica(suspended, signal.SIGCONT)
    terminate_service(mesh, suspended)
    assert (mesh.wait_for_output(execution_id), mesh.fetch_event_types(execution_id)) == (output, events)
    assert mesh.execute_sql("select count(*) from checkpoints") == checkpoints
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_workers_that_resume_after_lease_expiry_change_no_result_and_repeat_no_effect(mesh, tag):
    work_id, specialist_gate = start_blocked_call(mesh, f"{tag}-work", "work")
    pay_id, effect_gate = start_blocked_call(mesh, f"{tag}-pay", "pay")
    suspended = [
        mesh.get_replica_by_pid(handler_gate.blocked_request.pid) for handler_gate in (specialist_gate, effect_gate)
    ]
    for worker, handler_gate in zip(suspended, (specialist_gate, effect_gate), strict=True):
        mesh.signal_replica(worker, signal.SIGSTOP)
        handler_gate.open()
    mesh.start("work", "pay")
    result = mesh.wait_for_output(work_id)["result"]
    assert result["serial"] != specialist_gate.blocked_request.serial
    wait_for_first_call(mesh, pay_id, "in_doubt")

    mesh.resume_replicas()
    assert mesh.wait_for_output(pay_id)["result"]["serial"] == effect_gate.blocked_request.serial
    for worker in suspended:
        terminate_service(mesh, worker)
    assert mesh.fetch_calls(work_id)[0].output == result
    assert len(mesh.target.list_handler_requests(f"{tag}-pay")) == 1


def test_workers_fail_over_from_a_suspended_ledger_and_its_late_writes_change_nothing(mesh):
    suspended = mesh.get_replica("ledger")
    with BackgroundLoad(mesh) as load, RawNatsClient(mesh.nats_url) as nats_client:
        nats_client.subscribe_to_subject(mesh.subjects.get_ledger_subject("pay", "*"))
        wait_until(lambda: any(".exchange-" in message.subject for message in nats_client.received_messages))
        mesh.start("ledger")
        mesh.signal_replica(suspended, signal.SIGSTOP)
        wait_until(
            lambda: (
                len({message.subject for message in nats_client.received_messages if ".exchange-" in message.subject})
                == 2
            )
        )
        load.wait_for_progress()
        mesh.resume_replicas()
        load.wait_for_progress()


def test_a_call_that_crashes_its_worker_does_not_fail_other_calls(mesh, tag):
    other_tags = [f"{tag}-{number}" for number in range(3)]
    crash_gates = [Gate(build_scripted_response("die")) for _ in range(2)]
    mesh.target.enqueue_responses(tag, *crash_gates, build_scripted_response("die"))
    for other_tag in other_tags:
        mesh.target.enqueue_responses(
            other_tag,
            *[build_scripted_response("sleep", seconds=seconds, execute_first=True) for seconds in (50, 50, 0.3)],
        )
    poison_id, *other_ids = execution_ids = [
        mesh.start_flow("one-call", tag=call_tag, name="work") for call_tag in (tag, *other_tags)
    ]

    def restart_worker():
        with suppress(SetupError):  # The worker may crash again before it is ready.
            mesh.start_stopped_replicas()
        return True

    for run_count, crash_gate in enumerate(crash_gates, 1):
        restart_worker()
        crash_gate.wait_until_reached()
        wait_until(
            lambda run_count=run_count: all(
                len(mesh.target.list_handler_requests(other_tag)) == run_count for other_tag in other_tags
            )
        )
        crash_gate.open()
        wait_until(lambda: mesh.get_replica("work").pid is None)
        # Simulate redelivery, as if the worker had crashed before it sent its acknowledgements.
        with RawNatsClient(mesh.nats_url) as nats_client:
            for execution_id in execution_ids:
                redelivered_message = {"v": 1, "call": mesh.fetch_calls(execution_id)[0].id, "queued_at": time.time()}
                nats_client.publish(mesh.subjects.get_work_subject("work"), redelivered_message)
            nats_client.flush()
        for execution_id in execution_ids:
            wait_for_first_call(mesh, execution_id, "pending")

    wait_until(lambda: restart_worker() and all(mesh.client.execution(id).ended_at for id in execution_ids))
    error = mesh.wait_for_status(poison_id, "failed").error
    assert (error.category, len(mesh.target.list_handler_requests(tag))) == ("worker_lost", 3)
    for execution_id in other_ids:
        mesh.wait_for_output(execution_id)
    assert_new_flow_completes(mesh)
