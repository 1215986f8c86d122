"""Runs the merchant review on real pods. The payments service's counters show how often each effect was applied."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from recibo import Client
from tests.cluster.programs import REPOSITORY_ROOT
from tests.cluster.release import RELEASE_NAME, TIMEOUT_SECONDS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(1200)

FLOW = "merchant-review"
HIGH_RISK_INPUT = json.loads((REPOSITORY_ROOT / "examples/merchant_review/risky.json").read_text())
SPECIALIST = "worker-risk-review"
EFFECT = "worker-hold-payouts"
CLIENT_COUNT = 6


@pytest.fixture(autouse=True)
def ready_release(release):
    release.wait_until_ready()


def test_the_example_runs_and_its_trace_crosses_every_service(release):
    before = get_payment_counts(release)
    with connect_client(release) as client:
        execution, approval_id = start_review(client)
        client.approve(approval_id, on_behalf_of="ana")
        assert client.wait(execution.execution_id, timeout=60).output["decision"] == "held"
    assert get_payment_counts(release) == {"holds": before["holds"] + 1, "requests": before["requests"] + 1}

    expected = {f"recibo-{component}" for component in ("api", "orchestrator", "ledger", SPECIALIST, EFFECT)}
    with release.forward_port("jaeger", 16686) as url:

        def get_traced_services():
            traces = httpx.get(f"{url}/api/traces/{execution.trace_id}", trust_env=False).json()["data"] or []
            return {process["serviceName"] for trace in traces for process in trace["processes"].values()}

        wait_until(lambda: get_traced_services() == expected)


def test_a_specialist_scales_from_one_to_three_under_load(release, tmp_path):
    assert len(release.list_pods(SPECIALIST)) == 1
    other_pods = release.list_pods("api", "orchestrator", "ledger", "gateway", EFFECT, "postgres", "nats")
    with generate_load(release, tmp_path) as wait_for_progress:
        release.deploy("workers.risk-review.replicas=3")
        pods = release.list_pods(SPECIALIST)
        assert len(pods) == 3
        wait_until(lambda: all(get_reviewed_call_ids(release, pod) for pod in pods), timeout=TIMEOUT_SECONDS)
        wait_for_progress()
    call_ids_by_pod = [get_reviewed_call_ids(release, pod) for pod in pods]
    print(f"reviews by pod: {[len(call_ids) for call_ids in call_ids_by_pod]}")
    assert len(set().union(*call_ids_by_pod)) == sum(map(len, call_ids_by_pod))
    assert release.list_pods("api", "orchestrator", "ledger", "gateway", EFFECT, "postgres", "nats") == other_pods


def test_each_hold_is_placed_once_while_pods_are_deleted_under_load(release, tmp_path):
    with generate_load(release, tmp_path) as wait_for_progress:
        for components in (["orchestrator", SPECIALIST], ["ledger", EFFECT], ["api", "nats"], ["postgres"]):
            release.delete_pods(*components)
            release.wait_until_ready()
            wait_for_progress()


def test_a_hold_whose_worker_is_deleted_before_the_response_is_placed_once(release):
    before = get_payment_counts(release)
    with connect_client(release) as client:
        execution, approval_id = start_review(client)
        with lock_payments_database(release) as wait_for_request:
            client.approve(approval_id, on_behalf_of="ana")
            wait_for_request()
            release.delete_pods(EFFECT)
        assert client.wait(execution.execution_id, timeout=TIMEOUT_SECONDS).output["decision"] == "held"
        assert client.call(approval_id).attempts == 2
    assert get_payment_counts(release) == {"holds": before["holds"] + 1, "requests": before["requests"] + 2}


def test_a_pending_approval_survives_deletion_of_every_mesh_pod(release):
    before = get_payment_counts(release)
    with connect_client(release) as client:
        execution, approval_id = start_review(client)
    release.delete_pods("api", "orchestrator", "ledger", "gateway", SPECIALIST, EFFECT, "postgres", "nats", "redis")
    release.wait_until_ready()
    with connect_client(release) as client:
        client.approve(approval_id, on_behalf_of="ana")
        assert client.wait(execution.execution_id, timeout=TIMEOUT_SECONDS).output["decision"] == "held"
    assert not any(get_reviewed_call_ids(release, pod) for pod in release.list_pods(SPECIALIST))
    assert get_payment_counts(release) == {"holds": before["holds"] + 1, "requests": before["requests"] + 1}


def test_helm_test_passes(release):
    assert "cleared" in release.run_helm("test", RELEASE_NAME, "--logs")


@contextmanager
def connect_client(release):
    with release.forward_port("api", 8400) as url, Client(url, release.get_secret("admin-token")) as client:
        yield client


def start_review(client):
    """Start a review, and return the execution and the id of the approval that it waits for."""
    execution = client.start(FLOW, HIGH_RISK_INPUT)
    (question,) = wait_until(lambda: client.questions(execution_id=execution.execution_id).items)
    return execution, question.id


def get_payment_counts(release):
    with release.forward_port("payments", 8471) as url:
        return httpx.get(f"{url}/count", trust_env=False, timeout=30).json()


def get_reviewed_call_ids(release, pod):
    """Return the ids of the calls that a specialist's pod ran, from the pod's log file."""
    return release.run_kubectl("exec", pod, "--", "sh", "-c", "touch /tmp/reviews && cat /tmp/reviews").split()


def start_python_in_payments_pod(release, code, *arguments, env=(), stdout):
    """Start `code` in the payments pod, which has the image's Python and is the only pod that no test deletes."""
    command = ["kubectl", "--namespace", release.namespace, "exec", "--stdin", f"{RELEASE_NAME}-payments-0", "--"]
    command += ["env", *env, "python", "-c", code, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout)


@contextmanager
def generate_load(release, directory):
    """Generate load, and yield a function that waits for more executions to finish.

    On exit, assert that every execution completed and placed exactly one hold.
    """
    before = get_payment_counts(release)["holds"]
    log = directory / "executions"
    code = Path(__file__).with_name("load.py").read_text()
    env = [f"RECIBO_API_URL=http://{RELEASE_NAME}-api:8400", f"RECIBO_TOKEN={release.get_secret('admin-token')}"]

    def wait_for_progress():
        # Wait for two executions per client, so that some of them started after this call.
        expected_count = log.read_text().count("\n") + 2 * CLIENT_COUNT
        wait_until(lambda: log.read_text().count("\n") >= expected_count, timeout=TIMEOUT_SECONDS)

    with (
        log.open("w") as output,
        start_python_in_payments_pod(release, code, str(CLIENT_COUNT), env=env, stdout=output) as clients,
    ):
        wait_for_progress()
        yield wait_for_progress
    assert clients.returncode == 0
    executions = [json.loads(line) for line in log.read_text().splitlines()]
    assert {execution["status"] for execution in executions} == {"completed"}
    hold_count = get_payment_counts(release)["holds"] - before
    print(f"{len(executions)} executions, {hold_count} holds")
    assert len({execution["output"]["hold"]["hold_id"] for execution in executions}) == len(executions) == hold_count


@contextmanager
def lock_payments_database(release):
    """Lock the payments database to block requests, and yield a function that waits for a blocked request."""
    code = """
import os, sqlite3, sys, time
store = sqlite3.connect(os.environ["PAYMENTS_STORE"])
store.execute("begin exclusive")
print("locked")
# The service has its database open only while it serves a request.
while "payments.sqlite3" not in os.popen("ls -l /proc/1/fd 2>/dev/null").read():
    time.sleep(0.05)
print("request received")
sys.stdin.read()
"""
    with start_python_in_payments_pod(release, code, stdout=subprocess.PIPE) as lock:
        assert lock.stdout.readline() == b"locked\n"
        yield lock.stdout.readline
