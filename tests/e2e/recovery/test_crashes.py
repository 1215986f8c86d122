"""Process crashes and lost commit responses at chosen points in the lifecycle of a queued call."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.e2e.recovery.support import FLOWS, assert_paid_once, enqueue_gate, start_blocked_call, wait_for_first_call
from tests.support.cluster import CORE_SERVICES
from tests.support.fault_injection_proxy import TO_CLIENT, TO_SERVER, FaultInjectionProxy
from tests.support.waiting import wait_until

WORKERS = ("work", "pay", "pay-again", "pay-lookup")
QUEUE_ONLY_ENV = {"RECIBO_DIRECT_DISPATCH": "false", "RECIBO_EAGER_START": "false"}


@pytest.fixture(scope="module")
def proxied_cluster(new_cluster):
    with ExitStack() as stack:
        mesh = stack.enter_context(new_cluster(FLOWS, workers=WORKERS))
        postgres = {name: stack.enter_context(FaultInjectionProxy(mesh.postgres_url)) for name in CORE_SERVICES}
        nats = {name: stack.enter_context(FaultInjectionProxy(mesh.nats_url)) for name in ("orchestrator", "workers")}
        for name in CORE_SERVICES:
            nats_url = nats[name].url if name in nats else mesh.nats_url
            mesh.add_replica(
                name, {"RECIBO_POSTGRES_URL": postgres[name].url, "RECIBO_NATS_URL": nats_url} | QUEUE_ONLY_ENV
            )
        for name in WORKERS:
            mesh.add_replica(name, {"RECIBO_NATS_URL": nats["workers"].url})
        yield mesh, SimpleNamespace(postgres=postgres, nats=nats)


@pytest.fixture
def mesh(proxied_cluster):
    proxied_cluster[0].start_stopped_replicas()
    return proxied_cluster[0]


@pytest.fixture
def network(proxied_cluster):
    yield proxied_cluster[1]
    for proxy in (*proxied_cluster[1].postgres.values(), *proxied_cluster[1].nats.values()):
        proxy.clear_faults()


def block_at_each_boundary(mesh, network, tag):
    """Block one execution at each boundary. Return the ids by tag, the proxy faults and the closed gates."""
    execution_ids, worker_proxy = {}, network.nats["workers"]

    def start_execution(boundary, name):
        call_tag = f"{tag}-{boundary}"
        execution_ids[call_tag] = mesh.client.start(
            "one-call", {"tag": call_tag, "name": name}, conversation_id=call_tag
        ).execution_id
        return execution_ids[call_tag]

    # A fault blocks all of a worker's traffic, so each of these three uses a different capability.
    faults = [
        worker_proxy.drop_traffic(f"Id: {tag}-published".encode(), match_direction=TO_CLIENT, all_connections=True),
        worker_proxy.drop_traffic(
            f'"conversation_id":"{tag}-grant-lost'.encode(), match_direction=TO_CLIENT, all_connections=True
        ),
        worker_proxy.drop_traffic(
            f"{tag}-confirmation-lost".encode(),
            match_direction=TO_SERVER,
            block_direction=TO_CLIENT,
            all_connections=True,
        ),
    ]
    start_execution("published", "work")
    wait_for_first_call(mesh, start_execution("grant-lost", "pay-again"), "running")
    wait_for_first_call(mesh, start_execution("confirmation-lost", "pay"), "completed")

    running_gate, notification_lost_gate = (
        enqueue_gate(mesh, f"{tag}-running", execute_first=True),
        enqueue_gate(mesh, f"{tag}-notification-lost"),
    )
    acquired_gate, unpublished_gate = (
        enqueue_gate(mesh, f"{tag}-acquired/node"),
        enqueue_gate(mesh, f"{tag}-unpublished/node"),
    )
    start_execution("running", "pay-lookup")
    recorded_id = start_execution("notification-lost", "pay-lookup")
    start_execution("acquired", "pay")
    committed_id = start_execution("unpublished", "pay")
    for blocker in (*faults, running_gate, notification_lost_gate, acquired_gate, unpublished_gate):
        blocker.wait_until_reached()

    # After these faults the orchestrator can commit, but cannot acquire, poll, publish or receive a notification.
    faults.append(network.postgres["orchestrator"].hold_traffic(b"started_on", all_connections=True))
    faults[-1].wait_until_reached()
    faults += [
        network.nats["orchestrator"].drop_traffic(match_direction=direction, all_connections=True)
        for direction in (TO_SERVER, TO_CLIENT)
    ]
    notification_lost_gate.open()
    unpublished_gate.open()
    wait_for_first_call(mesh, recorded_id, "completed")
    wait_for_first_call(mesh, committed_id, "pending")
    assert mesh.client.execution(start_execution("accepted", "pay")).status == "queued"
    return execution_ids, faults, (running_gate, acquired_gate)


@pytest.mark.parametrize(
    "killed_services",
    [*zip(CORE_SERVICES), WORKERS, (*CORE_SERVICES, *WORKERS)],
    ids=[*CORE_SERVICES, "workers", "all"],
)
def test_a_kill_at_any_boundary_loses_nothing_and_repeats_nothing(mesh, network, tag, killed_services):
    execution_ids, faults, gates = block_at_each_boundary(mesh, network, tag)
    for name in killed_services:
        mesh.get_replica(name).kill()
    for fault in faults:
        fault.abort_connections()
    for handler_gate in gates:
        handler_gate.open()
    mesh.start_stopped_replicas()
    for call_tag, execution_id in execution_ids.items():
        assert mesh.wait_for_output(execution_id)["result"]["tag"] == call_tag
        assert len(mesh.target.list_handler_requests(call_tag)) == 1, call_tag
        assert len(mesh.target.applied[call_tag]) == (0 if call_tag.endswith("-published") else 1), call_tag


@pytest.mark.parametrize(
    ("service", "pattern", "match_direction"),
    [
        pytest.param("api", "{tag}", TO_SERVER, id="start"),
        pytest.param("orchestrator", "{tag}", TO_CLIENT, id="acquire"),
        pytest.param("orchestrator", "{tag}/pay", TO_SERVER, id="checkpoint-and-call"),
        pytest.param("orchestrator", '"stop":"completed"', TO_SERVER, id="end"),
        pytest.param("ledger", '"kind":"effect","name":"pay","attempt"', TO_SERVER, id="claim"),
        pytest.param("ledger", "{tag}/pay", TO_SERVER, id="report"),
    ],
)
def test_a_commit_whose_response_is_lost_repeats_nothing(mesh, network, tag, service, pattern, match_direction):
    fault = network.postgres[service].drop_traffic(
        pattern.replace("{tag}", tag).encode(), match_direction=match_direction, block_direction=TO_CLIENT
    )
    with ThreadPoolExecutor(1) as executor:
        start_future = executor.submit(mesh.start_flow, "work-then-pay", tag=tag, value=tag)
        # PostgreSQL's ReadyForQuery message with status "I" (idle) shows that the transaction has ended.
        wait_until(lambda: fault.intercepted_bytes.endswith(b"Z\0\0\0\5I"))
        fault.abort_connections()
    assert_paid_once(mesh, start_future.result(), tag)
    assert mesh.execute_sql("select count(*) from recibo.inputs where position(%s in input) > 0", tag.encode()) == [
        (1,)
    ]


def test_connections_that_stop_responding_after_a_commit_are_abandoned(mesh, network, tag):
    reporting_id, handler_gate = start_blocked_call(mesh, f"{tag}-report", "pay")
    for service, call_tag in (("orchestrator", f"{tag}/pay"), ("ledger", f"{tag}-report")):
        fault = network.postgres[service].drop_traffic(call_tag.encode(), block_direction=TO_CLIENT)
        if service == "orchestrator":
            committing_id = mesh.start_flow("work-then-pay", tag=tag, value=tag)
        else:
            handler_gate.open()
        fault.wait_until_reached()
    assert_paid_once(mesh, committing_id, tag)
    assert mesh.wait_for_output(reporting_id)["result"]["serial"] == handler_gate.blocked_request.serial
