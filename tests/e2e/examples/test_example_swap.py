"""The merchant review's Agno analyst and CrewAI crew: replacing one with the other, running both, and the demo."""

import json
import re
import threading

import pytest
import yaml

from recibo.testing import Provider, Reply, ToolCall
from recibo_cli.commands.init import copy_example, get_example_directory
from recibo_cli.rendering.output import SETUP_EXIT_CODE
from tests.support.cli.subprocess_cli import SubprocessCli
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.waiting import wait_until

FLOW, SPECIALIST = "merchant-review", "risk-review"
WORKER_CONCURRENCY = 3
METRICS_PATTERN = re.compile(r'\{"chargeback_ratio":"[^{}]*\}')


def create_rating_script(level, get_release_event=lambda request: None):
    """Return a model script that calls the `measure` tool, then replies with the metrics in its prompt and `level`."""

    def generate_reply(request):
        if "measure" in request.tools and not request.tool_results:
            return Reply(tool_calls=[ToolCall("measure")])
        metrics_json = METRICS_PATTERN.search(request.text)[0]
        if "You are Investigator" in request.text:
            return metrics_json
        framework = "crewai" if "You are Assessor" in request.text else "agno"
        return Reply(
            json.dumps(json.loads(metrics_json) | {"level": level, "findings": [framework]}),
            hold=get_release_event(request),
        )

    return generate_reply


@pytest.fixture
def cluster(tmp_path, postgres, nats, provider):
    with Cluster(
        tmp_path, postgres.url, nats.url, get_example_directory() / "flow.py", workers={}, env={}, cold_start=True
    ) as cluster:
        (tmp_path / "recibo.yaml").unlink()
        copy_example(tmp_path)
        cluster.workspace["flows"] = {FLOW: {"graph": "flow:graph"}}
        cluster.workspace["engines"] = {"main": provider.engine}
        use_handler(cluster, "analyst:review")
        cluster.start("gateway", *CORE_SERVICES)
        yield cluster


def use_handler(cluster, handler):
    cluster.workspace["specialists"] = {SPECIALIST: {"handler": handler, "concurrency": WORKER_CONCURRENCY}}
    cluster.save_workspace()


def test_one_framework_replaces_the_other_during_calls_and_both_serve_concurrently(cluster, provider):
    review_input = json.loads((cluster.workspace_directory / "risky.json").read_text())
    release_event, blocked_requests = threading.Event(), []

    def block_request(request):
        blocked_requests.append(request)
        return release_event

    def start_executions(count):
        return [cluster.client.start(FLOW, review_input) for _ in range(count)]

    def wait_for_framework_name(execution):
        (framework,) = cluster.wait_for_output(execution.execution_id)["risk"]["findings"]
        return framework

    agno_worker = cluster.start(SPECIALIST, env={"RECIBO_SHUTDOWN_GRACE": "1"})
    provider.script = create_rating_script("medium")
    (baseline,) = start_executions(1)
    assert wait_for_framework_name(baseline) == "agno"

    provider.script = create_rating_script("medium", block_request)
    swapped_executions = start_executions(WORKER_CONCURRENCY + 2)
    wait_until(lambda: len(blocked_requests) == WORKER_CONCURRENCY)

    def fetch_calls_if_slots_are_full():
        # A call beyond the worker's slots is briefly running too, until the worker rejects its direct grant.
        calls = [call for execution in swapped_executions for call in cluster.fetch_calls(execution.execution_id)]
        running_count = sum(call.state == "running" for call in calls)
        return calls if (len(calls), running_count) == (len(swapped_executions), WORKER_CONCURRENCY) else None

    initial_calls = wait_until(fetch_calls_if_slots_are_full)
    agno_worker_id = cluster.fetch_calls(baseline.execution_id)[0].history[-1].worker
    agno_worker.stop_child()
    release_event.set()
    use_handler(cluster, "crew:review")
    cluster.start(SPECIALIST)

    expected = cluster.wait_for_output(baseline.execution_id)
    expected["risk"]["findings"] = ["crewai"]
    assert expected["risk"]["balance"] == "5175.84"
    for execution, call in zip(swapped_executions, initial_calls, strict=True):
        completed = cluster.wait_for_status(execution.execution_id, "completed")
        (receipt,) = cluster.fetch_calls(execution.execution_id)
        assert completed.output == expected
        assert (completed.conversation_id, completed.trace_id) == (execution.conversation_id, execution.trace_id)
        stable_fields = {"id", "node", "input", "idempotency_key", "opened_at"}
        assert receipt.model_dump(include=stable_fields) == call.model_dump(include=stable_fields)
        assert receipt.history[-1].worker != agno_worker_id
        assert call.state != "running" or receipt.history[0].worker == agno_worker_id

    # Each worker has WORKER_CONCURRENCY slots, so twice as many concurrent calls require both workers.
    use_handler(cluster, "analyst:review")
    cluster.start(SPECIALIST)
    release_event.clear()
    blocked_requests.clear()
    concurrent_executions = start_executions(2 * WORKER_CONCURRENCY)
    wait_until(lambda: len(blocked_requests) == 2 * WORKER_CONCURRENCY)
    release_event.set()
    assert (
        sorted(map(wait_for_framework_name, concurrent_executions))
        == ["agno"] * WORKER_CONCURRENCY + ["crewai"] * WORKER_CONCURRENCY
    )


@pytest.mark.parametrize("framework", ["agno", pytest.param("crewai", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_demo_uses_the_engine_of_the_current_directory(tmp_path, framework):
    with Provider(create_rating_script("high")) as provider:
        workspace = {"name": "mine", "engines": {"mine": provider.engine}, "budget": {"tokens": 100_000}}
        (tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        stdout = SubprocessCli(tmp_path, cold_start=True)("demo", "--yes", "--specialist", framework).stdout
    assert f"The review is by {framework}, on the engine 'mine' (scripted)" in stdout
    assert "Specialist runs: 1" in stdout
    assert "Payments service holds: 1" in stdout


def test_the_demo_explains_how_to_configure_an_engine_and_its_key(tmp_path):
    recibo = SubprocessCli(tmp_path, {"OPENAI_API_KEY": ""}, cold_start=True)
    stderr = recibo("demo", "--specialist", "crewai", code=SETUP_EXIT_CODE).stderr
    (tmp_path / "recibo.yaml").write_text(stderr.split("\n\n")[1])
    assert "Set OPENAI_API_KEY." in recibo("demo", "--specialist", "agno", code=SETUP_EXIT_CODE).stderr
