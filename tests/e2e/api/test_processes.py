"""The API under a memory limit, and with a stopped orchestrator."""

import signal
import threading

import psutil
import pytest

from recibo_contracts.limits import MAX_NESTING_DEPTH, MIB
from tests.support.api.helpers import assert_problem_response
from tests.support.waiting import wait_until

START_PATH = "/flows/echo/executions"
MEMORY_HEADROOM_BYTES = 384 * MIB


@pytest.fixture
def api_memory_limit(mesh, api):
    """Limit the API process's address space, and check after the test that the process still serves requests."""
    if not hasattr(psutil, "RLIMIT_AS"):
        pytest.skip("Only Linux can cap another process's address space.")
    process = psutil.Process(mesh.get_replica("api").pid)
    original_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + MEMORY_HEADROOM_BYTES, original_limits[1]))
    yield
    mesh.wait_for_output(mesh.start_flow("echo"))
    process.rlimit(psutil.RLIMIT_AS, original_limits)


def build_body(value):
    return b'{"input": {"value": %b}}' % value


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        pytest.param(
            lambda: build_body(b'"%b"' % (b"x" * 33 * MIB)), "34,603,032 bytes; the limit is 33,554,432", id="size"
        ),
        pytest.param(
            lambda: build_body(b'"%b"' % (b"x" * 32 * MIB)), "the limit is 33,554,432", id="just past the size"
        ),
        pytest.param(lambda: (b" " * MIB for _ in range(500)), "the limit is 33,554,432", id="no declared size"),
        pytest.param(
            lambda: build_body(b"[" * MAX_NESTING_DEPTH + b"]" * MAX_NESTING_DEPTH),
            "deeper than 64",
            id="just past the nesting",
        ),
        pytest.param(lambda: build_body(b"[" * 15 * MIB + b"]" * 15 * MIB), "deeper than 64", id="nested arrays"),
        pytest.param(lambda: build_body(b'{"a":' * 5 * MIB), "deeper than 64", id="nested objects"),
        pytest.param(
            lambda: build_body(b"[%b{}]" % (b"{}," * 10 * MIB)), "1,000,000 arrays and objects", id="empty objects"
        ),
    ],
)
def test_a_body_over_a_limit_is_rejected_with_that_limit(api, api_memory_limit, content, limit):
    assert limit in assert_problem_response(api.post(START_PATH, content=content()), 413)


def test_new_work_gets_429_while_the_backlog_is_full(mesh, api, tag):
    url = f"{mesh.start('api', env={'RECIBO_MAX_BACKLOG': '5'}).url}/v1"

    def post_start(key=None, **headers):
        headers |= {"Idempotency-Key": key} if key else {}
        return api.post(url + START_PATH, json={"input": {}}, headers=headers)

    assert {post_start(Prefer="wait=60").status_code for _ in range(20)} == {201}, (
        "Completed executions must not count toward RECIBO_MAX_BACKLOG."
    )
    mesh.suspend_replica("orchestrator")
    try:
        responses = [post_start(f"{tag}/{number}") for number in range(8)]
        assert [response.status_code for response in responses[:6]] == [201] * 5 + [429]
        assert (
            "backlog limit" in assert_problem_response(responses[-1], 429)
            and int(responses[-1].headers["Retry-After"]) > 0
        )
        assert "'echo'" in responses[-1].json()["detail"]
        assert api.post(f"{url}/capabilities/work/calls", json={"input": {"tag": tag}}).status_code == 201
        assert api.post(f"{url}/flows/orders/executions", json={"input": {"item": "book"}}).status_code == 201
        assert post_start(f"{tag}/0").status_code == 200
    finally:
        mesh.resume_replicas()
    for response in responses[:5]:
        mesh.wait_for_output(response.json()["execution_id"])
    wait_until(lambda: post_start(f"{tag}/7").status_code == 201)


@pytest.mark.parametrize("stall_seconds", [0, 1.2])
def test_an_input_that_a_custom_validator_rejects_starts_no_execution(mesh, api, tag, stall_seconds):
    mesh.signal_replica(mesh.get_replica("orchestrator"), signal.SIGSTOP)
    threading.Timer(stall_seconds, mesh.resume_replicas).start()
    response = api.post("/flows/orders/executions", json={"input": {"item": "unicorn"}, "conversation_id": tag})
    assert "out of stock" in assert_problem_response(response, 422)
    assert api.get("/executions", params={"conversation_id": tag}).json()["items"] == []


def test_an_input_that_a_custom_validator_rejects_fails_its_execution_if_no_orchestrator_is_running(mesh):
    mesh.get_replica("orchestrator").stop_child()
    execution_id = mesh.start_flow("orders", item="unicorn")
    mesh.start_stopped_replicas()
    error = mesh.wait_for_status(execution_id, "failed").error
    assert (error.category, "out of stock" in error.message) == ("invalid_input", True)
