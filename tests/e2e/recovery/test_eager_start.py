"""Eager start under lost, late and forged messages and dead owners, and the response built from a completion."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.e2e.recovery.direct_dispatch_support import repeat_until_hit, run_proxied_cluster
from tests.e2e.recovery.support import enqueue_gate
from tests.support.cluster import CORE_SERVICES
from tests.support.fault_injection_proxy import TO_SERVER
from tests.support.nats_proxy import ENDED_SUBJECT, START_SUBJECT
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, postgres):
    with run_proxied_cluster(tmp_path_factory.mktemp("cluster"), postgres.url, CORE_SERVICES) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start_stopped_replicas()
    yield shared_cluster
    shared_cluster.clear_faults()


def fetch_ownership(cluster, execution_id):
    """Return the execution's stored status, whether it has an owner, and whether it is runnable."""
    query = "select status, owner is not null, runnable from recibo.executions where id = %s"
    return cluster.execute_sql(query, execution_id)[0]


def start_with_intercepted_message(cluster):
    """Return the id and the tag of an execution that was inserted with an owner, and its undelivered start message."""

    def run_trial(tag):
        with cluster.interceptor.intercept_messages(START_SUBJECT, tag) as starts:
            execution_id = cluster.start_flow("no-call", tag=tag)
            wait_until(lambda: starts.messages or cluster.count_runs(tag))
        return starts.messages and (execution_id, tag, starts.messages[0])

    return repeat_until_hit(run_trial)


def run_later_start(cluster):
    """Complete an execution whose start message follows every earlier one on the orchestrator's subscription."""

    def run_trial(tag):
        with cluster.interceptor.record_messages(START_SUBJECT, tag) as starts:
            cluster.wait_for_output(cluster.start_flow("no-call", tag=tag))
        return starts.messages

    repeat_until_hit(run_trial)


def assert_ran_once(cluster, execution_id, tag):
    assert cluster.wait_for_output(execution_id)["results"] == [tag]
    assert cluster.count_runs(tag) == 1


def test_an_execution_whose_start_message_is_lost_or_late_runs_once(cluster):
    execution_id, tag, message = start_with_intercepted_message(cluster)
    assert_ran_once(cluster, execution_id, tag)
    completed_execution = cluster.client.execution(execution_id)
    message.deliver()
    run_later_start(cluster)
    assert cluster.count_runs(tag) == 1
    assert cluster.client.execution(execution_id) == completed_execution


def test_a_forged_start_message_is_ignored(cluster):
    execution_id, tag, message = start_with_intercepted_message(cluster)
    forged_start = message.parse_payload()
    (execution,) = forged_start["executions"]
    # The new creation time passes the age check, so only the message authentication code rejects the message.
    execution |= {"input": execution["input"].replace(tag, f"forged-{tag}"), "created_at": time.time() + 60}
    cluster.publish_message(message.subject, forged_start)
    assert_ran_once(cluster, execution_id, tag)
    run_later_start(cluster)
    assert cluster.count_runs(f"forged-{tag}") == 0


def test_a_second_turn_waits_for_an_eager_start_that_has_no_commit_yet(cluster):
    def run_trial(tag):
        gate = enqueue_gate(cluster, tag)
        commit_rule = cluster.postgres_proxies["orchestrator"].hold_traffic(tag.encode())
        execution_id = cluster.start_flow("no-call", tag=tag)
        gate.wait_until_reached()
        gate.open()
        if fetch_ownership(cluster, execution_id) == ("queued", True, False):
            return execution_id, tag, commit_rule
        commit_rule.release()
        return None

    first_id, tag, commit_rule = repeat_until_hit(run_trial)
    second_id = cluster.client.start("no-call", {"tag": f"{tag}-second"}, conversation_id=first_id).execution_id
    assert fetch_ownership(cluster, first_id) == ("queued", True, False)
    assert fetch_ownership(cluster, second_id) == ("queued", False, False)
    commit_rule.release()
    assert cluster.wait_for_output(second_id)["results"] == [tag, f"{tag}-second"]
    assert_ran_once(cluster, first_id, tag)


@pytest.mark.parametrize(
    "options",
    [{}, {"labels": {"order": "7"}, "priority": 5, "deadline": 600.5}],
    ids=["defaults", "options"],
)
def test_the_response_built_from_the_completion_message_equals_a_later_read(cluster, options):
    value = {"text": 'año "\\ \n', "numbers": [0.1, 1.0, 2**70], "empty": None}
    base_url = f"{cluster.get_replica('api').url}/v1"

    def run_trial(tag):
        gate = enqueue_gate(cluster, tag)
        body = {"input": {"tag": tag, "value": value}, **options}
        response = pool.submit(client.post, "/flows/no-call/executions", json=body, headers={"Prefer": "wait=30"})
        gate.wait_until_reached()
        with cluster.interceptor.record_messages(ENDED_SUBJECT) as completions:
            # The API can't read the execution now, so only the message can complete the response.
            read_rule = cluster.postgres_proxies["api"].hold_traffic(all_connections=True)
            gate.open()
            wait_until(lambda: completions.messages)
        has_output = tag.encode() in completions.messages[0].payload
        started = response.result(10).json() if has_output else None
        read_rule.release()
        response.result()
        return started

    with (
        httpx.Client(base_url=base_url, headers={"Authorization": "Bearer token-root"}, timeout=60) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        started = repeat_until_hit(run_trial)
        assert (started["status"], started["output"]["value"]) == ("completed", value)
        assert started == client.get(f"/executions/{started['execution_id']}").json()


def test_the_output_in_a_forged_completion_message_is_not_returned(cluster):
    def run_trial(tag):
        gate = enqueue_gate(cluster, tag)
        with cluster.interceptor.record_messages(START_SUBJECT, tag) as starts:
            response = pool.submit(cluster.client.start, "no-call", {"tag": tag}, wait=30)
            gate.wait_until_reached()
        if starts.messages:
            execution_id = starts.messages[0].parse_payload()["executions"][0]["id"]
            completion = {"id": execution_id, "output": '"forged"', "ended_at": time.time(), "mac": "0" * 64}
            notification = {"v": 1, "ended": [execution_id], "completed_executions": [completion]}
            cluster.publish_message(cluster.subjects.get_notification_subject("ended"), notification)
            assert (response.result(20).output, response.result().ended_at) == (None, None)
        gate.open()
        assert_ran_once(cluster, response.result().execution_id, tag)
        return starts.messages

    with ThreadPoolExecutor(1) as pool:
        repeat_until_hit(run_trial)


def test_a_start_for_a_dead_orchestrator_is_released_without_a_takeover(cluster):
    def run_trial(tag):
        cluster.start_stopped_replicas()
        run_later_start(cluster)
        cluster.get_replica("orchestrator").kill()
        with cluster.interceptor.record_messages(START_SUBJECT, tag, direction=TO_SERVER) as starts:
            execution_id = cluster.start_flow("no-call", tag=tag)
            wait_until(lambda: fetch_ownership(cluster, execution_id) == ("queued", False, True))
        return starts.messages and (execution_id, tag)

    execution_id, tag = repeat_until_hit(run_trial)
    assert cluster.execute_sql("select takeovers from recibo.executions where id = %s", execution_id) == [(0,)]
    cluster.start_stopped_replicas()
    assert_ran_once(cluster, execution_id, tag)


@pytest.mark.slow
def test_an_execution_is_taken_over_if_its_orchestrator_dies_before_the_first_commit(cluster):
    execution_id, tag, _ = start_with_intercepted_message(cluster)
    cluster.get_replica("orchestrator").kill()
    assert fetch_ownership(cluster, execution_id) == ("queued", True, False)
    cluster.start_stopped_replicas()
    assert_ran_once(cluster, execution_id, tag)
