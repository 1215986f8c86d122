"""Shared helpers for the recovery tests."""

import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.cluster import SHORT_TIMEOUTS_ENV
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("flows.py")
LEASE_SECONDS = float(SHORT_TIMEOUTS_ENV["RECIBO_LEASE"])
# This lease outlasts every test, so work that moves to another replica was handed over, not taken over on expiry.
NON_EXPIRING_LEASE_ENV = SHORT_TIMEOUTS_ENV | {"RECIBO_LEASE": "600"}
_MAX_IN_FLIGHT = 40


def enqueue_gate(mesh, tag, **options):
    mesh.target.enqueue_responses(tag, handler_gate := Gate(**options))
    return handler_gate


def start_blocked_call(mesh, tag, name, **options):
    """Start a `one-call` execution, wait until its handler blocks at a gate, and return its id and the gate."""
    handler_gate = enqueue_gate(mesh, tag, **options)
    execution_id = mesh.start_flow("one-call", tag=tag, name=name)
    handler_gate.wait_until_reached()
    return execution_id, handler_gate


def wait_for_first_call(mesh, execution_id, state):
    """Wait until the execution's first call is in `state`, and return the call."""
    return wait_until(lambda: next((call for call in mesh.fetch_calls(execution_id)[:1] if call.state == state), None))


def assert_paid_once(mesh, execution_id, tag):
    """Assert that a `work-then-pay` execution, started with `value=tag`, ran each of its calls once."""
    assert mesh.wait_for_output(execution_id)["result"]["value"] == tag
    assert len(mesh.target.list_handler_requests(tag)) == len(mesh.target.list_handler_requests(f"{tag}/pay")) == 1
    assert len(mesh.target.applied[f"{tag}/pay"]) == 1


def assert_new_flow_completes(mesh):
    tag = uuid.uuid4().hex
    assert_paid_once(mesh, mesh.start_flow("work-then-pay", tag=tag, value=tag), tag)


def terminate_service(mesh, service):
    mesh.signal_replica(service, signal.SIGTERM)
    assert_exits_cleanly(service)


def assert_exits_cleanly(service):
    wait_until(lambda: service.pid is None)
    assert service.describe_exit() == "exited with code 0", service.log.path.read_text()


class BackgroundLoad:
    """Starts executions continuously, and asserts on exit that each of them ran its two calls once."""

    def __init__(self, mesh):
        self._mesh = mesh
        self._execution_ids_by_tag = {}
        self._stop_requested = threading.Event()
        self._executor = ThreadPoolExecutor(1)

    def __enter__(self):
        self._producer = self._executor.submit(self._start_executions)
        self.wait_for_progress()
        return self

    def __exit__(self, error_type, *error):
        self._stop_requested.set()
        self._executor.shutdown()
        if error_type is None:
            self._producer.result()
            for tag, execution_id in self._execution_ids_by_tag.items():
                assert_paid_once(self._mesh, execution_id, tag)

    def wait_for_progress(self):
        """Wait until an execution that starts after this call has completed."""
        index = len(self._execution_ids_by_tag) + 2
        wait_until(lambda: len(self._execution_ids_by_tag) > index or self._producer.done())
        self._mesh.wait_for_output(list(self._execution_ids_by_tag.values())[index])

    def _start_executions(self):
        while not self._stop_requested.wait(0.05):
            if sum(not self._mesh.target.applied[f"{tag}/pay"] for tag in self._execution_ids_by_tag) < _MAX_IN_FLIGHT:
                tag = uuid.uuid4().hex
                self._execution_ids_by_tag[tag] = self._mesh.start_flow("work-then-pay", tag=tag, value=tag)
