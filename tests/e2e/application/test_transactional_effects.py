"""A `postgres_effect` is applied once, and is never in doubt, on real processes."""

from tests.support.fake_external_service import Gate, build_scripted_response, respond_with_success
from tests.support.waiting import wait_until


def start_blocked_credit(mesh, tag, stage, then=respond_with_success, **options):
    mesh.target.enqueue_responses(f"{tag}/{stage}", gate := Gate(then))
    return mesh.start_flow("crediting", tag=tag, options=options), gate


def wait_for_outcome(mesh, database, execution_id, tag):
    """Return the call's state and the number of its rows in the target, after checking that it was never in doubt."""
    call = wait_until(lambda: next((call for call in mesh.fetch_calls(execution_id) if call.settled_at), None))
    credit_ids = [id for (id,) in database.execute("select id from credits where tag = %s", (tag,))]
    assert credit_ids == ([call.output] if call.state == "completed" else [])
    assert not {"call.in_doubt", "call.alert"} & set(mesh.fetch_event_types(execution_id))
    return call.state, len(credit_ids)


def test_a_postgres_effect_is_never_in_doubt_if_its_worker_is_killed_around_each_commit(mesh, database, tag):
    expected_outcomes = {
        ("before commit", "before fence", 3): ("completed", 1),
        ("before commit", "after fence", 3): ("completed", 1),
        ("before commit", "after fence", 1): ("failed", 0),
        ("after commit", "before fence", 3): ("completed", 1),
        ("after commit", "after fence", 1): ("completed", 1),
    }
    executions, attempt_gates, lookup_gates = [], [], []
    for index, (attempt_stage, lookup_stage, attempts) in enumerate(expected_outcomes):
        mesh.target.enqueue_responses(f"{tag}{index}/{lookup_stage}", lookup_gate := Gate())
        execution_id, gate = start_blocked_credit(mesh, f"{tag}{index}", attempt_stage, attempts=attempts)
        executions.append((execution_id, f"{tag}{index}"))
        attempt_gates.append(gate)
        lookup_gates.append(lookup_gate)
    for gates in (attempt_gates, lookup_gates):
        for gate in gates:
            gate.wait_until_reached()
        mesh.kill_and_restart("credit")
        for gate in gates:
            gate.open()
    outcomes = [wait_for_outcome(mesh, database, *execution) for execution in executions]
    assert outcomes == list(expected_outcomes.values())


def test_a_postgres_effect_is_never_in_doubt_after_a_timeout_or_a_cancellation(mesh, database, tag):
    timed_out = {
        f"{tag} {stage}": start_blocked_credit(mesh, f"{tag} {stage}", stage, timeout=1.5, attempts=1)
        for stage in ("before commit", "after commit")
    }
    cancelled_id, gate = start_blocked_credit(mesh, tag, "after commit", build_scripted_response("fail"))
    gate.wait_until_reached()
    mesh.client.cancel(cancelled_id)
    gate.open()
    assert wait_for_outcome(mesh, database, cancelled_id, tag) == ("completed", 1)
    # On a stalled machine the second attempt may time out before its commit, which `wait_for_outcome` also checks.
    outcomes = [wait_for_outcome(mesh, database, execution_id, name) for name, (execution_id, _) in timed_out.items()]
    assert outcomes[0] == ("failed", 0)
    for _, timeout_gate in timed_out.values():
        timeout_gate.open()
