"""Direct dispatch under lost messages, stale credits, crashes and conflicting writes."""

import time
from collections import Counter
from typing import Any, NamedTuple

import pytest

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import MAX_GRANT_AGE_SECONDS
from recibo_platform.messaging.encoding import encode_message
from tests.e2e.recovery.direct_dispatch_support import (
    WORKER_LEASE_SECONDS,
    list_permission_violations,
    repeat_until_hit,
    run_proxied_cluster,
)
from tests.e2e.recovery.support import enqueue_gate, terminate_service
from tests.support.fake_external_service import build_scripted_response
from tests.support.fault_injection_proxy import TO_CLIENT
from tests.support.nats_proxy import (
    ACKNOWLEDGEMENT_SUBJECT,
    GRANT_SUBJECT,
    HEARTBEAT_SUBJECT,
    LEDGER_SYNC_SUBJECT,
    REPLY_SUBJECT,
)
from tests.support.waiting import wait_until

REPORT_TIMEOUT_SECONDS = 20
"""The limit for a worker's report of a grant that it didn't start. It is far below the attempt's timeout of 60 s."""
LOG_TRANSACTIONS_SQL = """
    create table public.transaction_log (execution_id text, transaction_id xid8 default pg_current_xact_id());
    create function log_transaction() returns trigger language plpgsql as $$ begin
        insert into public.transaction_log values (left(new.id, 28)); return null; end $$;
    create trigger log_transaction after insert or update on recibo.executions
        for each row execute function log_transaction();
    create trigger log_transaction after insert or update on recibo.calls
        for each row execute function log_transaction();
"""


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, postgres):
    with run_proxied_cluster(tmp_path_factory.mktemp("cluster"), postgres.url) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start_stopped_replicas()
    yield shared_cluster
    shared_cluster.clear_faults()


def start_chain(cluster, tag, *names):
    return cluster.start_flow("chain", tag=tag, names=names)


def fetch_attempts(cluster, execution_id):
    """Return the stored attempts of each of the execution's calls."""
    query = "select receipt -> 'attempts' from recibo.calls where starts_with(id, %s) order by number"
    return [attempts or [] for (attempts,) in cluster.execute_sql(query, execution_id)]


def is_first_call_direct(cluster, execution_id):
    """Wait for the execution's first call, and return whether it was granted directly."""
    attempts = wait_until(lambda: fetch_attempts(cluster, execution_id))[0]
    return bool(attempts and attempts[0].get("direct"))


def are_all_calls_direct(cluster, execution_id):
    """Wait for the execution to complete, and return whether each call ran in one direct attempt."""
    cluster.wait_for_output(execution_id)
    return all(len(attempts) == 1 and attempts[0].get("direct") for attempts in fetch_attempts(cluster, execution_id))


def run_direct_calls(cluster, *names):
    """Return the id of a completed execution that called each of `names` directly."""

    def run_trial(tag):
        execution_id = start_chain(cluster, tag, *names)
        return are_all_calls_direct(cluster, execution_id) and execution_id

    return repeat_until_hit(run_trial)


def wait_for_first_call_state(cluster, execution_id, state):
    return wait_until(lambda: [call for call in cluster.fetch_calls(execution_id)[:1] if call.state == state])[0]


def assert_not_started(cluster, execution_id, reason):
    """Assert that the first call's direct attempt ends as not started for `reason`, and is not counted."""

    def fetch_ended_attempt():
        attempt = fetch_attempts(cluster, execution_id)[0][0]
        return attempt if attempt.get("outcome") else None

    attempt = wait_until(fetch_ended_attempt, REPORT_TIMEOUT_SECONDS)
    assert (attempt.get("direct"), attempt["outcome"], attempt.get("spent")) == (True, "deferred", False)
    assert reason in attempt["message"]


def assert_each_call_ran_once(cluster, execution_id):
    """Assert that each handler ran once, as attempt 1, and that the graph and the ledger have that run's result."""
    output = cluster.wait_for_output(execution_id)
    calls = cluster.fetch_calls(execution_id)
    assert len(calls) == len(output["names"])
    for call, result in zip(calls, output["results"], strict=True):
        requests = cluster.target.list_handler_requests(result["tag"])
        assert [(request.attempt, request.serial) for request in requests] == [(1, result["serial"])]
        assert (call.attempts, call.output) == (1, result)
    assert cluster.fetch_event_types(execution_id).count("call.completed") == len(calls)


def fetch_worker_id(cluster, capability):
    query = "select id from recibo.leases where starts_with(id, %s) order by lease_until desc limit 1"
    return wait_until(lambda: cluster.execute_sql(query, f"{capability}/"))[0][0].partition("/")[2]


def publish_stale_offer(cluster, capability, worker_id):
    """Offer one credit in the name of `worker_id`, under a policy that allows direct dispatch."""
    policy_source = "pay-again" if capability.startswith("pay") else "work"
    query = "select worker_policy::text from recibo.capabilities where name = %s"
    ((policy,),) = wait_until(lambda: cluster.execute_sql(query, policy_source))
    offer = messages.WorkerCredits(
        v=messages.SCHEMA_VERSION,
        worker=worker_id,
        credits=1,
        clock=time.monotonic(),
        worker_policy=messages.WorkerPolicy.model_validate_json(policy),
    )
    cluster.publish_message(cluster.subjects.get_ledger_subject(capability, "credits"), encode_message(offer))


def start_with_stale_offer(cluster, name, worker_id):
    """Return the id of an execution whose call to `name` was granted to `worker_id` because of a stale offer."""

    def run_trial(tag):
        publish_stale_offer(cluster, name.removeprefix("outdated-"), worker_id)
        execution_id = start_chain(cluster, tag, name)
        return is_first_call_direct(cluster, execution_id) and execution_id

    return repeat_until_hit(run_trial)


def start_with_intercepted_grant(cluster, name):
    """Return the id of an execution whose direct grant for `name` was intercepted, and that message."""

    def run_trial(tag):
        with cluster.interceptor.intercept_messages(GRANT_SUBJECT, tag) as grants:
            execution_id = start_chain(cluster, tag, name)
            return is_first_call_direct(cluster, execution_id) and (
                execution_id,
                wait_until(lambda: grants.messages)[0],
            )

    return repeat_until_hit(run_trial)


class UncommittedResult(NamedTuple):
    """An execution whose graph has continued with a result that is not committed."""

    execution_id: str
    tag: str
    commit_rule: Any
    """Holds the orchestrator's commit of the result."""
    fallback_rule: Any
    """Intercepts the worker's report of the result to the ledger."""


def start_with_uncommitted_result(cluster, *names, flow="chain"):
    def run_trial(tag):
        marker = f"first-result-{tag}"
        cluster.target.enqueue_responses(
            f"{tag}/0", lambda request: {"do": "return", "result": request.execute_action() | {"value": marker}}
        )
        commit_rule = cluster.postgres_proxies["orchestrator"].hold_traffic(marker.encode())
        fallback_rule = cluster.interceptor.intercept_messages(LEDGER_SYNC_SUBJECT, marker)
        execution_id = cluster.start_flow(flow, tag=tag, names=names)
        # The ledger can't learn the result, so an orchestrator that writes it has got it from the worker's reply.
        wait_until(lambda: commit_rule.triggered_event.is_set() or fallback_rule.messages)
        if commit_rule.triggered_event.is_set():
            assert is_first_call_direct(cluster, execution_id)
            assert cluster.fetch_calls(execution_id)[0].state == "running"
            return UncommittedResult(execution_id, tag, commit_rule, fallback_rule)
        commit_rule.release()
        fallback_rule.release()
        cluster.wait_for_output(execution_id)
        return None

    return repeat_until_hit(run_trial)


# No faults


def test_direct_dispatch_works_under_the_generated_nats_permissions(cluster):
    acknowledgements = cluster.interceptor.record_messages(ACKNOWLEDGEMENT_SUBJECT, "committed_tokens")
    assert_each_call_ran_once(cluster, run_direct_calls(cluster, "work", "pay-again"))
    wait_until(lambda: run_direct_calls(cluster, "work") and acknowledgements.messages)
    assert list_permission_violations(cluster) == []


def test_a_flow_of_four_calls_waits_for_six_commits(cluster):
    commit_counts = []

    def run_trial(tag):
        execution_id = cluster.start_flow("four-nodes", tag=tag, names=["work", "work", "work", "pay-again"])
        if not are_all_calls_direct(cluster, execution_id):
            return False
        query = "select count(distinct transaction_id::text) from public.transaction_log where execution_id = %s"
        commit_counts.append(cluster.execute_sql(query, execution_id)[0][0])
        # A trial has more commits if it was not started eagerly, or if a timer flushed a checkpoint early.
        return commit_counts[-1] <= 6

    cluster.execute_sql(LOG_TRANSACTIONS_SQL)
    try:
        repeat_until_hit(run_trial)
    finally:
        cluster.execute_sql("drop function log_transaction cascade")
    assert commit_counts[-1] == 6


@pytest.mark.parametrize("name", ["pay", "keyed", "pay-approved", "rate-limited"])
def test_a_call_that_needs_the_ledgers_claim_is_never_granted_directly(cluster, name):
    capability = "pay-again" if name == "keyed" else name
    worker_id = fetch_worker_id(cluster, capability)

    def run_trial(tag):
        # The orchestrator has a credit for the second call, and the first call shows that it uses credits.
        gate = enqueue_gate(cluster, f"{tag}/0")
        execution_id = start_chain(cluster, tag, "pay-again", name)
        gate.wait_until_reached()
        publish_stale_offer(cluster, capability, worker_id)
        gate.open()
        if name == "pay-approved":
            cluster.get_client_for("ana").approve(cluster.wait_for_questions(execution_id)[0].id)
        assert_each_call_ran_once(cluster, execution_id)
        assert [attempt.get("direct") for attempt in fetch_attempts(cluster, execution_id)[1]] == [None]
        return is_first_call_direct(cluster, execution_id)

    repeat_until_hit(run_trial)


def test_replicas_get_equal_shares_of_direct_grants(cluster):
    def count_runs_by_replica():
        results = cluster.wait_for_output(run_direct_calls(cluster, *["work"] * 12))["results"]
        return Counter(cluster.target.list_handler_requests(result["tag"])[0].pid for result in results)

    replica = cluster.start("work")
    try:
        # The shares differ until the new replica has offered credits.
        expected_counts = {service.pid: 6 for service in cluster.services["work"]}
        wait_until(lambda: count_runs_by_replica() == expected_counts)
    finally:
        terminate_service(cluster, replica)
        cluster.services["work"].remove(replica)


# Lost and late messages


def test_a_lost_grant_costs_no_attempt(cluster):
    execution_id, _ = start_with_intercepted_grant(cluster, "pay-again")
    assert_not_started(cluster, execution_id, "did not receive the grant")
    assert_each_call_ran_once(cluster, execution_id)


@pytest.mark.parametrize(
    "delay_seconds",
    [
        pytest.param(0, id="fence-retained"),
        pytest.param(MAX_GRANT_AGE_SECONDS + WORKER_LEASE_SECONDS / 4, id="fence-expired", marks=pytest.mark.slow),
    ],
)
def test_a_grant_that_arrives_after_it_was_fenced_never_runs(cluster, delay_seconds):
    execution_id, grant = start_with_intercepted_grant(cluster, "work")
    assert_not_started(cluster, execution_id, "did not receive the grant")
    deliver_at = time.monotonic() + delay_seconds
    wait_until(lambda: time.monotonic() >= deliver_at)
    grant.deliver()
    run_direct_calls(cluster, "work")  # The worker handles its grants in order.
    assert_each_call_ran_once(cluster, execution_id)


def test_a_grant_that_arrives_late_is_queued_instead_of_run(cluster):
    run_direct_calls(cluster, "short-timeout")
    # Without heartbeats the worker can't fence the grant, so only the age limit rejects it.
    with cluster.interceptor.intercept_messages(HEARTBEAT_SUBJECT, capability="short-timeout"):
        execution_id, grant = start_with_intercepted_grant(cluster, "short-timeout")
        max_age_seconds = grant.parse_payload()["grant"]["seconds_left"] / 10
        wait_until(lambda: time.time() > grant.received_at + max_age_seconds)
        grant.deliver()
        assert_not_started(cluster, execution_id, "arrived late")
    assert_each_call_ran_once(cluster, execution_id)


def test_a_result_whose_reply_is_lost_is_reported_to_the_ledger(cluster):
    def run_trial(tag):
        with cluster.interceptor.intercept_messages(REPLY_SUBJECT, f"{tag}/0") as replies:
            execution_id = start_chain(cluster, tag, "work", "pay-again")
            assert_each_call_ran_once(cluster, execution_id)
        return replies.messages and is_first_call_direct(cluster, execution_id)

    repeat_until_hit(run_trial)


def test_a_result_whose_acknowledgement_is_lost_is_recorded_once(cluster, tag):
    acknowledgements = cluster.interceptor.intercept_messages(ACKNOWLEDGEMENT_SUBJECT, "committed_tokens")
    reports = cluster.interceptor.record_messages(LEDGER_SYNC_SUBJECT, "succeeded")

    def run_trial(_):
        execution_id = run_direct_calls(cluster, "work")
        calls, token = cluster.fetch_calls(execution_id), fetch_attempts(cluster, execution_id)[0][0]["token"].encode()
        wait_until(lambda: any(token in report.payload for report in reports.messages), REPORT_TIMEOUT_SECONDS)
        return any(token in message.payload for message in acknowledgements.messages) and (execution_id, calls)

    execution_id, calls_before_report = repeat_until_hit(run_trial)
    # The ledger handles a worker's reports in order, so it has handled the repeated result before this failure.
    cluster.target.enqueue_responses(f"{tag}/0", build_scripted_response("give_up"))
    cluster.wait_for_status(start_chain(cluster, tag, "work"), "failed")
    assert cluster.fetch_calls(execution_id) == calls_before_report
    assert_each_call_ran_once(cluster, execution_id)


# Stale credits


def test_a_grant_to_a_full_worker_costs_no_attempt(cluster, tag):
    gate = enqueue_gate(cluster, f"{tag}/0")
    start_chain(cluster, tag, "one-slot")
    gate.wait_until_reached()
    execution_id = start_with_stale_offer(cluster, "one-slot", fetch_worker_id(cluster, "one-slot"))
    assert_not_started(cluster, execution_id, "no free slot")
    gate.open()
    assert_each_call_ran_once(cluster, execution_id)


def test_a_grant_to_a_killed_worker_costs_no_attempt(cluster):
    worker_id = fetch_worker_id(cluster, "one-slot")
    cluster.get_replica("one-slot").kill()
    execution_id = start_with_stale_offer(cluster, "one-slot", worker_id)
    assert_not_started(cluster, execution_id, "not connected")
    cluster.start_stopped_replicas()
    assert_each_call_ran_once(cluster, execution_id)


@pytest.mark.parametrize("capability", ["pay", "pay-approved"])
def test_a_worker_rejects_a_grant_that_its_own_contract_does_not_allow(cluster, capability):
    execution_id = start_with_stale_offer(cluster, f"outdated-{capability}", fetch_worker_id(cluster, capability))
    assert_not_started(cluster, execution_id, "contract requires the ledger's claim")
    if capability == "pay-approved":
        (question,) = cluster.wait_for_questions(execution_id)
        assert cluster.count_runs(question.payload["tag"]) == 0
        cluster.get_client_for("ana").approve(question.id)
    assert_each_call_ran_once(cluster, execution_id)


# Uncommitted results


def test_a_result_that_the_ledger_records_before_the_orchestrators_commit_is_recorded_once(cluster):
    held = start_with_uncommitted_result(cluster, "work", "pay-again")
    held.fallback_rule.release()
    recorded_call = wait_for_first_call_state(cluster, held.execution_id, "completed")
    assert cluster.count_runs(f"{held.tag}/1") == 0
    held.commit_rule.release()
    assert_each_call_ran_once(cluster, held.execution_id)
    assert cluster.fetch_calls(held.execution_id)[0] == recorded_call


def test_a_store_write_waits_for_the_commit_of_the_result_that_it_depends_on(cluster):
    held = start_with_uncommitted_result(cluster, "work", flow="store-result")
    query = "select value from store where key = %s"
    wait_until(lambda: held.fallback_rule.messages)  # The graph has had the result for a second by now.
    assert cluster.execute_sql(query, held.tag) == []
    held.commit_rule.release()
    held.fallback_rule.release()
    (result,) = cluster.wait_for_output(held.execution_id)["results"]
    assert cluster.execute_sql(query, held.tag) == [({"serial": result["serial"]},)]


@pytest.mark.slow
def test_a_graph_that_continued_with_a_superseded_result_ends_with_the_recorded_one(cluster):
    held = start_with_uncommitted_result(cluster, "short-timeout", "pay-again")
    cluster.kill_and_restart("short-timeout")
    recorded_call = wait_for_first_call_state(cluster, held.execution_id, "completed")
    first_run, second_run = cluster.target.list_handler_requests(f"{held.tag}/0")
    assert recorded_call.history[0].category in ("timeout", "worker_lost")
    assert recorded_call.output["serial"] == second_run.serial != first_run.serial
    held.commit_rule.release()
    assert cluster.wait_for_output(held.execution_id)["results"][0] == recorded_call.output
    assert cluster.fetch_calls(held.execution_id)[0].output == recorded_call.output
    assert [request.value for request in cluster.target.list_handler_requests(f"{held.tag}/1")] == [second_run.serial]


@pytest.mark.slow
def test_a_handler_runs_once_if_the_orchestrator_is_killed_with_its_result_uncommitted(cluster):
    held = start_with_uncommitted_result(cluster, "work", "pay-again")
    cluster.get_replica("orchestrator").kill()
    held.commit_rule.abort_connections()
    assert [call.state for call in cluster.fetch_calls(held.execution_id)] == ["running"]
    assert cluster.count_runs(f"{held.tag}/1") == 0
    held.fallback_rule.release()
    cluster.start_stopped_replicas()
    assert_each_call_ran_once(cluster, held.execution_id)


@pytest.mark.slow
def test_a_kill_between_the_commit_of_a_grant_and_its_message_costs_no_attempt(cluster):
    def run_trial(tag):
        response_rule = cluster.postgres_proxies["orchestrator"].hold_traffic(tag.encode(), block_direction=TO_CLIENT)
        execution_id = start_chain(cluster, tag, "pay-again")
        query = "select 1 from checkpoints where thread_id = %s"
        wait_until(lambda: cluster.execute_sql(query, execution_id))
        if fetch_attempts(cluster, execution_id) and is_first_call_direct(cluster, execution_id):
            return execution_id
        response_rule.release()
        cluster.wait_for_output(execution_id)
        return None

    execution_id = repeat_until_hit(run_trial)
    cluster.kill_and_restart("orchestrator")
    assert_not_started(cluster, execution_id, "did not receive the grant")
    assert_each_call_ran_once(cluster, execution_id)
