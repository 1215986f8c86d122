"""Priority, fairness and rate limits. The fake external service records the order while gates block every slot."""

import contextlib
from itertools import pairwise

from tests.e2e.workflows.support import build_step, start_execution
from tests.support.effects.helpers import wait_for_results
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


def build_parallel_step(action, tag, count, value):
    return build_step("together", steps=[build_step(action, tag, value=value)] * count)


def get_queued_count(mesh, name):
    return next(item.queued for item in mesh.client.capabilities().items if item.name == name)


@contextlib.contextmanager
def occupy_all_slots(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-held", *(gates := [Gate() for _ in range(3)]))
    start_execution(mesh, build_parallel_step("limited", f"{tag}-held", 3, 0))
    assert all(gate.wait_until_reached() for gate in gates)
    yield
    gates[0].open()
    wait_until(lambda: get_queued_count(mesh, "limited") == 0)
    for gate in gates:
        gate.open()


def test_calls_are_admitted_by_priority_then_round_robin_by_tenant_within_the_global_limit(mesh, tag):
    with occupy_all_slots(mesh, tag):
        queued_count = 0
        for name, count, priority in (("low", 2, -1), ("a", 6, 0), ("b", 3, 0), ("high", 2, 5)):
            start_execution(
                mesh, build_parallel_step("limited", tag, count, name), priority=priority, labels={"tenant": name}
            )
            queued_count += count
            wait_until(lambda queued_count=queued_count: get_queued_count(mesh, "limited") == queued_count)
            # Tenants that the ledger ranks in one batch start at the same rank, regardless of arrival order.
            wait_until(
                lambda: (
                    not mesh.execute_sql(
                        "select 1 from recibo.calls where admission_queued_at is not null and rank is null"
                    )
                )
            )
        assert mesh.target.list_handler_requests(tag) == []
    wait_until(lambda: len(mesh.target.list_handler_requests(tag)) == queued_count)
    assert (
        " ".join(request.value for request in mesh.target.list_handler_requests(tag))
        == "high high a a b a b a b a a low low"
    )


def test_a_retry_waits_in_the_admission_queue(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("wait", seconds=3600))
    execution_id = start_execution(mesh, build_step("limited", tag))
    wait_until(lambda: mesh.target.list_handler_requests(tag) and mesh.fetch_calls(execution_id)[0].waits_for == "time")
    with occupy_all_slots(mesh, tag):
        mesh.execute_sql("update recibo.calls set due_at = now() where id = %s", mesh.fetch_calls(execution_id)[0].id)
        wait_until(lambda: get_queued_count(mesh, "limited") == 1)
        assert len(mesh.target.list_handler_requests(tag)) == 1
    assert wait_for_results(mesh, execution_id)


def test_a_high_priority_call_overtakes_a_backlog_when_no_limit_is_set(mesh, tag):
    mesh.target.enqueue_responses(tag, *(gates := [Gate(), Gate()]))
    batch_id = start_execution(mesh, build_parallel_step("work", tag, 150, "batch"))
    assert all(gate.wait_until_reached() for gate in gates)
    start_execution(mesh, build_step("work", tag, value="urgent"), priority=1)
    wait_until(lambda: get_queued_count(mesh, "work") == 149)
    for gate in gates:
        gate.open()
    wait_for_results(mesh, batch_id)
    assert [request.value for request in mesh.target.list_handler_requests(tag)].index("urgent") < 70


def test_a_rate_limit_is_shared_by_two_ledgers(mesh, tag):
    wait_for_results(mesh, execution_id := start_execution(mesh, build_parallel_step("pay-ruled", tag, 30, 1)))
    starts = sorted(call.history[0].started_at.timestamp() for call in mesh.fetch_calls(execution_id))
    # The token bucket may hold a burst of three calls, and the queue another three.
    assert sum(later - earlier for earlier, later in pairwise(starts)) >= (30 - 6) / 20


def test_executions_start_by_priority_then_round_robin_by_tenant(mesh, tag):
    mesh.get_replica("orchestrator").stop()
    execution_ids = [
        start_execution(
            mesh, build_step("work", tag, value=name), priority=int(name == "high"), labels={"tenant": name}
        )
        for name in ["a"] * 4 + ["b"] * 2 + ["high"]
    ]
    serial_orchestrator = mesh.start("orchestrator", env={"RECIBO_MAX_RESIDENT": "1"})
    wait_until(lambda: len(mesh.target.list_handler_requests(tag)) == 7)
    serial_orchestrator.stop()
    mesh.get_replica("orchestrator").start()
    # The order comes from the ledger, not from the external service: with a slow worker an execution parks,
    # and the next execution's call runs concurrently with its call.
    calls = sorted(
        (mesh.fetch_calls(execution_id)[0] for execution_id in execution_ids), key=lambda call: call.opened_at
    )
    assert " ".join(call.input["value"] for call in calls) == "high a a b a b a"
