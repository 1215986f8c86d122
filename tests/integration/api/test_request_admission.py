"""The API checks roles before it reads a body, and admits large bodies and responses within its memory limit."""

import http.client
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from recibo_api import main
from recibo_contracts.limits import MIB
from recibo_platform.runtime.request_memory import RequestMemoryMiddleware
from tests.support.api import fixtures
from tests.support.api.helpers import build_auth_headers
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.waiting import wait_until

BUDGET_BYTES = 16 * MIB
LARGE_VALUE = "x" * (2 * MIB + 1)
"""The budget processes one request with this value at a time."""


@pytest.fixture(scope="module")
def budget():
    """The middleware of the API, once it has started."""
    return RequestMemoryMiddleware(None, BUDGET_BYTES)


@pytest.fixture(scope="module")
def mesh(new_cluster, budget):
    def install_middleware(app, _budget_bytes):
        budget._app = app
        return budget

    flows = Path(fixtures.__file__).with_name("flows.py")
    with pytest.MonkeyPatch.context() as patch, new_cluster(flows, workers=("work",), env=LONG_LEASE_ENV) as cluster:
        patch.setattr(main, "RequestMemoryMiddleware", install_middleware)
        cluster.workspace["expose"] = ["echo"]
        cluster.save_workspace()
        cluster.start()
        yield cluster


@pytest.fixture
def api(mesh):
    base_url = f"{mesh.get_replica('api').url}/v1"
    with httpx.Client(base_url=base_url, headers=build_auth_headers("root"), timeout=90, trust_env=False) as client:
        yield client


@pytest.mark.parametrize(
    "path", ["flows/echo/executions", "bulk/cancel", "mcp", "a2a/echo", f"questions/{'0' * 28}-{'0' * 20}/answer"]
)
def test_a_caller_without_the_role_gets_403_before_it_sends_its_body(mesh, path):
    connection = http.client.HTTPConnection("127.0.0.1", mesh.get_replica("api").port, timeout=20)
    try:
        connection.request("POST", f"/v1/{path}", headers=build_auth_headers("vic") | {"Content-Length": str(30 * MIB)})
        assert connection.getresponse().status == 403
    finally:
        connection.close()


def test_a_role_that_an_open_question_names_may_send_a_large_answer(mesh):
    execution_id = mesh.start_flow("asks-officer")
    (question,) = mesh.wait_for_questions(execution_id)
    mesh.get_client_for("ana").answer(question.id, "x" * 100_000)
    assert mesh.wait_for_output(execution_id)["value"] == "x" * 100_000


def test_large_requests_and_responses_wait_for_memory_while_small_requests_complete(mesh, api, budget):
    def run_flow(value):
        response = api.post("/flows/echo/executions", json={"input": {"value": value}}, headers={"Prefer": "wait=60"})
        return response.raise_for_status().json()

    def occupy_budget():
        return mesh._portal.call(budget.processing.reserve, budget.processing.capacity * 7 // 8)

    with ThreadPoolExecutor(3) as pool:
        reservation = occupy_budget()
        starts = [pool.submit(run_flow, LARGE_VALUE) for _ in range(3)]
        wait_until(lambda: budget.processing.waiter_count)
        assert run_flow("small")["output"]["value"] == "small"
        mesh._portal.call(reservation.release)
        assert [start.result()["output"]["value"] == LARGE_VALUE for start in starts] == [True] * 3

        reservation, execution_id = occupy_budget(), starts[0].result()["execution_id"]
        reads = [pool.submit(api.get, f"/executions/{execution_id}{suffix}") for suffix in ("", "/input")]
        wait_until(lambda: budget.processing.waiter_count == 2)
        assert run_flow("small")["output"]["value"] == "small"
        mesh._portal.call(reservation.release)
        assert [LARGE_VALUE in read.result().text for read in reads] == [True] * 2
    wait_until(lambda: budget.processing.used_bytes == budget.uploads.used_bytes == 0)


@pytest.fixture
def trace_allocations():
    tracemalloc.start()
    yield
    tracemalloc.stop()


def list_large_allocations():
    """Return the source locations of the live allocations of at least 1 MiB."""
    return [str(trace.traceback) for trace in tracemalloc.take_snapshot().traces if trace.size >= MIB]


@pytest.mark.parametrize("operation", ["executions", "stream"])
def test_a_start_that_waits_for_its_execution_holds_no_memory(api, budget, operation, request):
    body = json.dumps({"input": {"value": "x" * MIB}, "labels": {"operation": operation}, "delay": 600}).encode()
    request.getfixturevalue("trace_allocations")
    with ThreadPoolExecutor(1) as pool:
        start = pool.submit(api.post, f"/flows/echo/{operation}", content=body, headers={"Prefer": "wait=60"})
        query = {"label": f"operation={operation}"}
        (execution,) = wait_until(lambda: api.get("/executions", params=query).json()["items"])
        try:
            wait_until(lambda: budget.processing.used_bytes == 0, timeout=20)
            assert (list_large_allocations(), start.done()) == ([], False)
        finally:
            api.post(f"/executions/{execution['execution_id']}/cancel")
        assert '"status":"cancelled"' in start.result().text
