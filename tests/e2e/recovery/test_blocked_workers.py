"""Handlers that block a worker's event loop, or that hang in its threads."""

import signal
import time
from pathlib import Path

import pytest

from tests.e2e.recovery.direct_dispatch_support import repeat_until_hit
from tests.e2e.recovery.support import enqueue_gate, terminate_service, wait_for_first_call
from tests.support.nats_proxy import GRANT_SUBJECT, MessageInterceptor, NatsProxy
from tests.support.probes import fetch_probe_status
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("blocking_flows.py")
WORKERS = {
    name: ("effects", {"handler": f"flows:handle_{name.replace('-', '_')}", "concurrency": 4})
    for name in ("pay", "pay-again", "pay-short", "pay-plain")
}


@pytest.fixture(scope="module")
def interceptor():
    return MessageInterceptor()


@pytest.fixture(scope="module")
def mesh(new_cluster, interceptor):
    with new_cluster(FLOWS, workers=WORKERS) as cluster, NatsProxy(cluster.nats_url, interceptor) as proxy:
        cluster.env.pop("KUBERNETES_SERVICE_HOST", None)
        cluster.env |= {"RECIBO_NATS_URL": proxy.url, "RECIBO_SHUTDOWN_GRACE": "2"}
        cluster.start()
        yield cluster


def start_effect(mesh, name, tag, value=None, **options):
    return mesh.start_flow("one-effect", name=name, tag=tag, value=value, options=options)


def start_blocking_effect(mesh, name, tag, **options):
    """Start an effect, and return a function that makes its handler block the loop until the returned gate opens."""
    start_gate, block_gate = enqueue_gate(mesh, tag), enqueue_gate(mesh, f"{tag}/block")
    start_effect(mesh, name, tag, "block", **options)
    start_gate.wait_until_reached()

    def block_loop():
        start_gate.open()
        block_gate.wait_until_reached()
        return block_gate

    return block_loop


def intercept_claim_responses(interceptor):
    return interceptor.intercept_messages(r"\.inbox\.pay\.", '"grants"')


def get_capability(mesh, name):
    return next(capability for capability in mesh.client.capabilities().items if capability.name == name)


def wait_until_deferred(mesh, execution_id):
    wait_until(lambda: [attempt.outcome for attempt in mesh.fetch_calls(execution_id)[0].history] == ["deferred"], 30)


def assert_ran_once(mesh, execution_id, tag):
    mesh.wait_for_output(execution_id)
    assert (mesh.fetch_calls(execution_id)[0].attempts, len(mesh.target.list_handler_requests(tag))) == (1, 1)


def count_starts(worker):
    return worker.log.path.read_text().count('"event": "ready"')


def test_granted_effects_leave_a_blocked_worker_without_an_attempt(mesh, interceptor, tag):
    block_loop = start_blocking_effect(mesh, "pay", tag)
    with intercept_claim_responses(interceptor) as responses:
        execution_ids = {f"{tag}/0": start_effect(mesh, "pay", f"{tag}/0")}
        wait_until(lambda: responses.messages)
        # The worker queues this claim behind the unanswered one.
        execution_ids[f"{tag}/1"] = start_effect(mesh, "pay", f"{tag}/1")
        wait_for_first_call(mesh, execution_ids[f"{tag}/1"], "pending")
        block_gate = block_loop()
        responses.release()
    wait_until_deferred(mesh, execution_ids[f"{tag}/0"])
    wait_until(lambda: get_capability(mesh, "pay").stalled_workers == 1)
    wait_until(lambda: '"name": "pay", "location": "flows.py:' in mesh.get_replica("pay").log.path.read_text())

    healthy_worker = mesh.start("pay")
    for execution_id in execution_ids.values():
        mesh.wait_for_output(execution_id)
    terminate_service(mesh, healthy_worker)
    block_gate.open()
    assert_ran_once(mesh, start_effect(mesh, "pay", f"{tag}/later"), f"{tag}/later")
    for call_tag, execution_id in execution_ids.items():
        assert_ran_once(mesh, execution_id, call_tag)
        assert "call.in_doubt" not in mesh.fetch_event_types(execution_id)
    assert mesh.client.set_aside().items == []
    wait_until(lambda: get_capability(mesh, "pay").stalled_workers == 0)


def test_an_unread_direct_grant_leaves_a_blocked_worker_without_an_attempt(mesh, interceptor):
    def run_trial(tag):
        block_loop = start_blocking_effect(mesh, "pay-again", f"blocker-{tag}", idempotent=True)
        with interceptor.intercept_messages(GRANT_SUBJECT, tag) as grants:
            execution_id = start_effect(mesh, "pay-again", tag, idempotent=True)
            wait_until(lambda: grants.messages or mesh.target.list_handler_requests(tag))
            block_gate = block_loop()
            grants.release()
        if grants.messages:
            wait_until_deferred(mesh, execution_id)
        block_gate.open()
        assert_ran_once(mesh, execution_id, tag)
        return grants.messages

    repeat_until_hit(run_trial)


def test_a_late_report_of_a_non_start_ends_the_doubt(mesh, interceptor, tag):
    with intercept_claim_responses(interceptor) as responses:
        execution_id = start_effect(mesh, "pay", tag, timeout=3, attempts=1)
        deadline = wait_until(lambda: responses.messages)[0].received_at + 3
        mesh.signal_replica(mesh.get_replica("pay"), signal.SIGSTOP)
        responses.release()
    wait_for_first_call(mesh, execution_id, "in_doubt")
    wait_until(lambda: time.time() > deadline)
    mesh.resume_replicas()
    assert_ran_once(mesh, execution_id, tag)


def test_a_worker_with_hung_threads_reports_them_drains_and_restarts(mesh, tag):
    worker, gates, execution_ids = mesh.get_replica("pay-plain"), {}, {}
    for name, timeout in {"healthy": 60, "slow": 1, "hung": 1}.items():
        gates[name] = enqueue_gate(mesh, f"{tag}/{name}")
        execution_ids[name] = start_effect(mesh, "pay-plain", f"{tag}/{name}", timeout=timeout)
        gates[name].wait_until_reached()
    wait_until(lambda: get_capability(mesh, "pay-plain").overdue == 2)
    wait_until(lambda: "handlers are hung" in worker.log.path.read_text())
    assert (fetch_probe_status(worker, "/readyz"), fetch_probe_status(worker, "/healthz")) == (503, 200)

    execution_ids["queued"] = start_effect(mesh, "pay-plain", f"{tag}/queued")
    for name in ("slow", "healthy"):
        gates[name].open()
        assert_ran_once(mesh, execution_ids[name], f"{tag}/{name}")
    assert_ran_once(mesh, execution_ids["queued"], f"{tag}/queued")
    wait_until(lambda: count_starts(worker) == 2 and get_capability(mesh, "pay-plain").overdue == 0)
    assert mesh.target.list_handler_requests(f"{tag}/queued")[0].pid == worker.pid
    assert mesh.fetch_calls(execution_ids["hung"])[0].state == "in_doubt"
    terminate_service(mesh, worker)


def test_a_worker_whose_loop_hangs_restarts(mesh, tag):
    start_blocking_effect(mesh, "pay-short", tag, timeout=2)()
    assert_ran_once(mesh, start_effect(mesh, "pay-short", f"{tag}/later"), f"{tag}/later")
    wait_until(lambda: count_starts(mesh.get_replica("pay-short")) == 2)
