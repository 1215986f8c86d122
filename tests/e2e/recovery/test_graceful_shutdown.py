"""On SIGTERM, each service finishes what it can in its grace period, hands over the rest and exits with code 0."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.e2e.recovery.support import (
    FLOWS,
    NON_EXPIRING_LEASE_ENV,
    BackgroundLoad,
    assert_exits_cleanly,
    enqueue_gate,
    start_blocked_call,
    terminate_service,
    wait_for_first_call,
)
from tests.support.cluster import build_worker_entry
from tests.support.probes import fetch_probe_status
from tests.support.waiting import wait_until

WORKER_CONCURRENCY = 2


@pytest.fixture(scope="module")
def cluster(new_cluster):
    workers = {name: build_worker_entry(name, WORKER_CONCURRENCY) for name in ("work", "pay")}
    with new_cluster(FLOWS, workers=workers, env=NON_EXPIRING_LEASE_ENV | {"RECIBO_SHUTDOWN_GRACE": "100"}) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def mesh(cluster):
    """Return the cluster with its running replicas, and restart each service that has none."""
    for name, replicas in cluster.services.items():
        cluster.services[name] = [service for service in replicas if service.pid] or replicas[:1]
    cluster.start_stopped_replicas()
    return cluster


def start_shutdown(mesh, service):
    mesh.signal_replica(service, signal.SIGTERM)
    wait_until(lambda: fetch_probe_status(service, "/readyz") != 200)


def test_draining_workers_finish_or_release_their_calls_and_claim_no_more(mesh, tag):
    remaining_worker, draining_worker = mesh.get_replica("work"), mesh.add_replica("work")
    short_grace_worker = mesh.add_replica("work", {"RECIBO_SHUTDOWN_GRACE": "0.5"})
    mesh.start_stopped_replicas()
    blocked_calls = {
        f"{tag}-{number}": start_blocked_call(mesh, f"{tag}-{number}", "work")
        for number in range(3 * WORKER_CONCURRENCY)
    }
    pids = {service: service.pid for service in (remaining_worker, draining_worker, short_grace_worker)}
    assert Counter(handler_gate.blocked_request.pid for _, handler_gate in blocked_calls.values()) == dict.fromkeys(
        pids.values(), WORKER_CONCURRENCY
    )

    start_shutdown(mesh, draining_worker)
    terminate_service(mesh, short_grace_worker)
    later_id = mesh.start_flow("one-call", tag=tag, name="work")
    wait_for_first_call(mesh, later_id, "pending")
    for service in (draining_worker, remaining_worker):
        for _, handler_gate in blocked_calls.values():
            if handler_gate.blocked_request.pid == pids[service]:
                handler_gate.open()
        assert_exits_cleanly(draining_worker)

    mesh.wait_for_output(later_id)
    assert [request.pid for request in mesh.target.list_handler_requests(tag)] == [pids[remaining_worker]]
    for call_tag, (execution_id, handler_gate) in blocked_calls.items():
        mesh.wait_for_output(execution_id)
        retry_pids = [pids[remaining_worker]] if handler_gate.blocked_request.pid == pids[short_grace_worker] else []
        assert [request.pid for request in mesh.target.list_handler_requests(call_tag)] == [
            handler_gate.blocked_request.pid,
            *retry_pids,
        ]
        assert mesh.fetch_calls(execution_id)[0].attempts == 1


def test_an_effect_that_exceeds_the_shutdown_grace_period_is_in_doubt(mesh, tag):
    terminate_service(mesh, mesh.get_replica("pay"))
    short_grace_worker = mesh.start("pay", env={"RECIBO_SHUTDOWN_GRACE": "0.5"})
    execution_id, _ = start_blocked_call(mesh, tag, "pay", execute_first=True)
    terminate_service(mesh, short_grace_worker)
    wait_for_first_call(mesh, execution_id, "in_doubt")
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_draining_orchestrator_finishes_its_nodes_and_hands_over_its_executions(mesh, tag):
    draining_replica = mesh.get_replica("orchestrator")
    waiting_id, handler_gate = start_blocked_call(mesh, f"{tag}-waiting", "pay")
    node_gate = enqueue_gate(mesh, f"{tag}-busy/node")
    busy_id = mesh.start_flow("one-call", tag=f"{tag}-busy", name="pay")
    node_gate.wait_until_reached()
    mesh.start("orchestrator")

    start_shutdown(mesh, draining_replica)
    handler_gate.open()
    mesh.wait_for_output(waiting_id)
    assert draining_replica.pid
    node_gate.open()
    mesh.wait_for_output(busy_id)
    assert_exits_cleanly(draining_replica)
    assert (
        len(mesh.target.list_handler_requests(f"{tag}-waiting"))
        == len(mesh.target.list_handler_requests(f"{tag}-busy"))
        == 1
    )


def test_a_ledger_that_stops_under_load_loses_nothing(mesh):
    draining_replica = mesh.get_replica("ledger")
    mesh.start("ledger")
    with BackgroundLoad(mesh) as load:
        terminate_service(mesh, draining_replica)
        load.wait_for_progress()


def test_a_draining_api_responds_to_its_pending_long_polls(mesh, tag):
    api, handler_gate = mesh.get_replica("api"), enqueue_gate(mesh, tag)
    headers = {"Authorization": "Bearer token-root", "Prefer": "wait=300"}
    with ThreadPoolExecutor(1) as executor, httpx.Client(headers=headers, timeout=100, trust_env=False) as http:
        body = {"input": {"tag": tag, "name": "pay"}}
        response_future = executor.submit(http.post, f"{api.url}/v1/flows/one-call/executions", json=body)
        handler_gate.wait_until_reached()
        terminate_service(mesh, api)
        assert response_future.result().json()["status"] in ("running", "waiting")
    handler_gate.open()
    mesh.start_stopped_replicas()
    mesh.wait_for_output(response_future.result().json()["execution_id"])
