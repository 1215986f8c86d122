"""Measures at the external service how long a single fault delays work, while no other fault is active."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from recibo_contracts.config.workspace import WorkerEntry
from tests.chaos.faults import start_with_retry
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until

MAX_RECOVERY_SECONDS = {
    "SIGKILL of an orchestrator": 10,
    "SIGKILL of a worker": 10,
    "SIGTERM of an orchestrator": 1,
    "SIGTERM of a worker": 1,
    "NATS wiped": 15,
}
_WORKER_SLOT_COUNT = 2 * WorkerEntry.model_fields["concurrency"].default
_probe_numbers = itertools.count()


def measure_recovery_times(deployment, external_service, fault_injector, repeat_count):
    """Return, for each kind of fault, the seconds until the delayed work reached its next step in each trial."""
    trials = (
        lambda: _measure_process_recovery(deployment, external_service, "node", signal.SIGKILL),
        lambda: _measure_process_recovery(deployment, external_service, "a", signal.SIGKILL),
        lambda: _measure_process_recovery(deployment, external_service, "node", signal.SIGTERM),
        lambda: _measure_process_recovery(deployment, external_service, "a", signal.SIGTERM),
        lambda: _measure_nats_recovery(deployment, external_service, fault_injector),
    )
    return {
        name: [trial() for _ in range(repeat_count)] for name, trial in zip(MAX_RECOVERY_SECONDS, trials, strict=True)
    }


def _start_blocked_probe(deployment, external_service):
    tag, gate = f"probe-{next(_probe_numbers)}", Gate()
    external_service.enqueue_responses(f"{tag}/a", gate)
    deployment.cluster.start_flow("probe", tag=tag)
    gate.wait_until_reached()
    return tag, gate


def _measure_process_recovery(deployment, external_service, part, signal_number):
    tag, gate = _start_blocked_probe(deployment, external_service)
    replica = deployment.cluster.get_replica_by_pid(external_service.list_handler_requests(f"{tag}/{part}")[0].pid)
    started_at = time.monotonic()
    deployment.cluster.signal_replica(replica, signal_number)
    time.sleep(0.05)  # The signal must arrive before the result.
    gate.open()
    wait_until(lambda: external_service.list_handler_requests(f"{tag}/b"))
    elapsed_seconds = time.monotonic() - started_at
    wait_until(lambda: replica.pid is None)
    start_with_retry(replica)
    return elapsed_seconds


def _measure_nats_recovery(deployment, external_service, fault_injector):
    """Occupy every worker slot, so that further delegations are in the NATS queue when the wipe deletes it."""
    with ThreadPoolExecutor(4) as pool:
        probes = [pool.submit(_start_blocked_probe, deployment, external_service) for _ in range(_WORKER_SLOT_COUNT)]
    gates = [probe.result()[1] for probe in probes]
    tags = [f"probe-{next(_probe_numbers)}" for _ in range(20)]
    for tag in tags:
        deployment.cluster.start_flow("probe", tag=tag)
    client = deployment.cluster.client
    wait_until(lambda: next(item for item in client.capabilities().items if item.name == "work").queued >= 20)
    started_at = time.monotonic()
    fault_injector.wipe_nats()
    for gate in gates:
        gate.open()
    wait_until(lambda: all(external_service.list_handler_requests(f"{tag}/b") for tag in tags))
    return time.monotonic() - started_at
