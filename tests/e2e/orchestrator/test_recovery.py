"""Faults that affect the whole orchestrator process, so these tests run sequentially."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from recibo_orchestrator.execution.runner import MAX_TAKEOVERS
from recibo_orchestrator.scheduling.eviction import MIN_IDLE_SECONDS
from tests.support.crash_scenarios import (
    count_applied_effects,
    count_handler_requests,
    get_latest_orchestrator,
    install_gate,
    wait_for_attention,
)
from tests.support.fake_external_service import build_scripted_response
from tests.support.isolation import wait_for_log_lines
from tests.support.waiting import wait_until

FLOWS = "recovery.py"
SETTINGS = {"RECIBO_PARK_AFTER": str(MIN_IDLE_SECONDS), "RECIBO_SHUTDOWN_GRACE": "30"}


def test_a_kill_between_a_result_and_the_next_checkpoint_repeats_no_work(mesh, tag):
    gates = [install_gate(mesh, f"{execution_tag}/pause") for execution_tag in (tag, f"{tag}-intercepted")]
    execution_id = mesh.start_flow("work-then-pay", tag=tag)
    intercepted_id = mesh.start_flow("intercepted", tag=f"{tag}-intercepted", value=get_latest_orchestrator(mesh).pid)
    assert all(gate.wait_until_reached() for gate in gates)
    get_latest_orchestrator(mesh).kill()
    mesh.start("orchestrator")
    assert mesh.wait_for_output(execution_id)["log"] == ["work", "a"]
    assert mesh.wait_for_output(intercepted_id)["log"] == ["a"]
    for execution_tag in (tag, f"{tag}-intercepted"):
        assert (count_handler_requests(mesh, execution_tag, "work"), count_applied_effects(mesh, execution_tag)) == (
            1,
            {"a": 1},
        )


def test_recorded_values_a_race_and_a_context_default_are_the_same_after_a_kill(mesh, tag):
    pause_gate = install_gate(mesh, f"{tag}/pause")
    execution_id = mesh.start_flow("concurrent-values", tag=tag, value=get_latest_orchestrator(mesh).pid)
    assert pause_gate.wait_until_reached()
    get_latest_orchestrator(mesh).kill()
    mesh.start("orchestrator")
    output = mesh.wait_for_output(execution_id)
    assert (output["log"], output["value"]) == (["a", "b", "fast"], True)


@contextmanager
def lock_execution_before_park(mesh):
    """Lock the row of an in-memory execution that waits for an answer, and yield its id and the question's id."""
    with psycopg.connect(mesh.postgres_url) as connection:
        while True:
            execution_id = mesh.start_flow("single-question")
            (question,) = mesh.wait_for_questions(execution_id)
            query = "select from recibo.executions where id = %s and owner is not null for update"
            if connection.execute(query, (execution_id,)).rowcount:
                yield execution_id, question.id
                return


def wait_for_lock_waiters(mesh, execution_id, waiter_count):
    """Each process logs once that it has found the execution's row locked."""
    wait_until(lambda: len(wait_for_log_lines(mesh, "a row is locked", execution_id)) >= waiter_count)


@pytest.mark.parametrize("first_writer", ["result", "park"])
def test_a_result_that_races_the_park_wakes_the_execution(mesh, first_writer):
    with ThreadPoolExecutor() as pool, lock_execution_before_park(mesh) as (execution_id, question_id):
        if first_writer == "park":
            wait_for_lock_waiters(mesh, execution_id, 1)
        pool.submit(mesh.client.answer, question_id, "yes")
        wait_for_lock_waiters(mesh, execution_id, 2)
    assert mesh.wait_for_output(execution_id)["value"] == "yes"
    assert "execution.parked" in mesh.fetch_event_types(execution_id)


def test_results_that_arrive_at_random_times_around_the_park_wake_their_executions(mesh, tag):
    rng, tags = random.Random(13), [f"{tag}{number}" for number in range(40)]
    for execution_tag in tags:
        delay = MIN_IDLE_SECONDS + rng.uniform(-0.1, 0.35)
        mesh.target.enqueue_responses(
            f"{execution_tag}/work", build_scripted_response("sleep", seconds=delay, execute_first=True)
        )
    for execution_tag, execution_id in [
        (execution_tag, mesh.start_flow("work-then-pay", tag=execution_tag)) for execution_tag in tags
    ]:
        assert mesh.wait_for_output(execution_id)["log"] == ["work", "a"]
        assert (count_handler_requests(mesh, execution_tag, "work"), count_applied_effects(mesh, execution_tag)) == (
            1,
            {"a": 1},
        )


def test_a_node_that_requests_a_new_delegation_on_each_replay_needs_attention(mesh, tag):
    first_gate, second_gate = install_gate(mesh, f"{tag}/work"), install_gate(mesh, f"{tag}/work")
    execution_id = mesh.start_flow("random-delegation", tag=tag)
    mesh.wait_until_parked(execution_id)
    first_gate.open()
    assert wait_for_attention(mesh, execution_id).reason == "diverged"
    second_gate.wait_until_reached()
    assert count_handler_requests(mesh, tag, "work") == 2


def test_a_graceful_shutdown_raises_no_exception_in_a_node_that_runs_a_subgraph(mesh, tag):
    slow_gate = install_gate(mesh, f"{tag}/slow")
    execution_id, polling_id = (
        mesh.start_flow("subgraph-in-try-block", tag=tag),
        mesh.start_flow("polling-loop", tag=tag),
    )
    slow_gate.wait_until_reached()
    wait_until(lambda: count_handler_requests(mesh, tag, "step"))
    orchestrator = get_latest_orchestrator(mesh)
    mesh.signal_replica(orchestrator, signal.SIGTERM)
    wait_until(lambda: mesh.execute_sql("select runnable from recibo.executions where id = %s", polling_id)[0][0])
    mesh.target.enqueue_responses(f"{tag}/step", build_scripted_response("return", result="stop"))
    slow_gate.open()
    mesh.start("orchestrator")
    assert mesh.wait_for_output(execution_id)["log"] == ["a"]
    assert mesh.wait_for_output(polling_id)["value"] == "stop"
    assert (
        count_applied_effects(mesh, tag),
        count_handler_requests(mesh, tag, "caught"),
        count_handler_requests(mesh, tag, "slow"),
    ) == ({"a": 1}, 0, 1)
    wait_until(lambda: orchestrator.pid is None)


def test_an_execution_stops_at_the_takeover_limit(mesh, tag):
    execution_id = mesh.start_flow("crashes-orchestrator", tag=tag)
    mesh.wait_until_parked(execution_id)
    mesh.execute_sql("update recibo.executions set takeovers = %s where id = %s", MAX_TAKEOVERS, execution_id)
    mesh.client.signal(execution_id, "go")
    attention = wait_for_attention(mesh, execution_id)
    assert (attention.reason, count_handler_requests(mesh, tag, "end")) == ("crashing", 0)


def test_a_new_call_before_every_crash_does_not_prevent_isolation(mesh, tag):
    pause_gate = install_gate(mesh, f"{tag}-other/pause")
    other_id, execution_id = (
        mesh.start_flow("work-then-pay", tag=f"{tag}-other"),
        mesh.start_flow("crashes-orchestrator", tag=tag),
    )
    pause_gate.wait_until_reached()
    mesh.wait_until_parked(execution_id)
    mesh.execute_sql("update recibo.executions set takeovers = 1 where id = %s", execution_id)
    mesh.target.enqueue_responses(f"{tag}/end", *[build_scripted_response("return", result="kill")] * 3)
    mesh.client.signal(execution_id, "go")
    wait_until(lambda: get_latest_orchestrator(mesh).pid is None)
    mesh.start("orchestrator")
    assert wait_for_attention(mesh, execution_id).reason == "crashing"
    assert mesh.wait_for_output(other_id)["log"] == ["work", "a"]
    mesh.client.retry(execution_id)
    mesh.wait_for_output(execution_id)
