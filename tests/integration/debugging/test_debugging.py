"""Steps, node outcomes, tracebacks and changed forks, through the client and the CLI."""

import json
from unittest import mock

import httpx
import pytest
from langgraph_sdk import get_sync_client

from recibo.errors import ApiError
from recibo_contracts.http import Attention
from recibo_platform.engine.calls import batch_commit
from recibo_platform.engine.executions import execution_service
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.debugging.helpers import (
    find_checkpoint,
    list_paid_amounts,
    run_to_status,
    start_cancelled_parent,
    start_parent_of_failing_child,
    wait_until_finalized,
)
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

HANDLER_NODE = "__error_handler__risky"


def list_changes(step):
    return {change.field: (change.kind, change.value) for change in step.changes}


def list_numbered_steps(mesh, execution_id):
    return [(step.number, step.nodes) for step in mesh.client.list_steps(execution_id).items]


def list_fork_effects(mesh, fork_id):
    return [(group.name, group.disposition) for group in mesh.client.get_diagnostics(fork_id).fork.effects]


def fetch_items(mesh, path):
    response = httpx.get(f"{mesh.get_replica('api').url}/v1/{path}", headers={"Authorization": "Bearer token-root"})
    return response.raise_for_status().json()["items"]


def run_cli(mesh, *arguments, principal="root", input=""):
    env = {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": f"token-{principal}"}
    return InProcessCli(mesh.workspace_directory, env)(*arguments, stdin=input).stdout


@pytest.mark.parametrize(
    ("flow", "status", "expected_outcomes"),
    [
        ("join-beside-node", "completed", dict.fromkeys(("a", "b", "join", "other"), "completed")),
        ("failing-join", "failed", {"a": "completed", "b": "completed", "join": "failed", "other": "interrupted"}),
        ("failing-handler", "failed", {"risky": "failed", HANDLER_NODE: "failed"}),
        ("unreached-join", "completed", {"a": "completed"}),
        ("functional", "completed", {"handle_order": "completed"}),
    ],
)
def test_a_graph_has_the_recorded_outcome_of_each_node(mesh, tag, flow, status, expected_outcomes):
    execution_id = run_to_status(mesh, flow, status, tag=tag, amount=1)
    assert mesh.client.get_graph(execution_id).outcomes == expected_outcomes


def test_a_node_whose_sends_have_finished_is_completed_although_its_step_fails(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = mesh.start_flow("failing-sends", tag=tag)
    wait_until(lambda: mesh.client.get_graph(execution_id).outcomes == {"item": "completed", "fail": "running"})
    gate.open()
    mesh.wait_for_status(execution_id, "failed")
    assert mesh.client.get_graph(execution_id).outcomes == {"item": "completed", "fail": "failed"}


@pytest.mark.parametrize(
    ("handler_waits", "expected_outcomes"),
    [(False, {"risky": "recovered", HANDLER_NODE: "completed"}), (True, {"risky": "failed", HANDLER_NODE: "running"})],
)
def test_a_node_is_recovered_once_its_error_handler_completes(mesh, tag, handler_waits, expected_outcomes):
    execution_id = run_to_status(mesh, "handled-error", "waiting", tag=tag, amount=int(handler_waits))
    assert mesh.client.get_graph(execution_id).outcomes == {"wait": "running", **expected_outcomes}
    assert [error.node for error in mesh.client.get_diagnostics(execution_id).handled_errors] == ["risky"]
    for _ in range(1 + handler_waits):
        mesh.client.signal(execution_id, "go")
    mesh.wait_for_output(execution_id)
    graph = mesh.client.get_graph(execution_id)
    assert graph.outcomes == {"wait": "completed", "risky": "recovered", HANDLER_NODE: "completed"}
    assert ("risky", HANDLER_NODE) in {(edge.source, edge.target) for edge in graph.edges}
    (error,) = mesh.client.get_diagnostics(execution_id).handled_errors
    assert (error.node, error.step) == ("risky", 1)
    assert "in raise_error" in error.traceback and "ValueError: The card has" in error.traceback
    assert not any(text in error.traceback for text in (tag, "hunter2", "swordfish"))
    report = run_cli(mesh, "show", execution_id)
    assert "risky (recovered)" in report and "Handled exception of the node 'risky' in step 1" in report


def test_the_calls_and_events_of_a_fan_out_are_listed_across_event_rows(mesh, tag):
    with mock.patch.object(batch_commit, "MAX_EVENTS_PER_ROW", 4):
        execution_id = run_to_status(mesh, "fan-out", "completed", tag=tag, amount=33)
    events = list(mesh.client.events(execution_id, follow=False))
    assert [event.number for event in events] == sorted({event.number for event in events})
    call_ids = [event.call_id for event in events if event.type == "call.opened"]
    calls = mesh.fetch_calls(execution_id)
    assert (len(call_ids), [call.id for call in calls]) == (33, call_ids)
    # An operator's repair may change the spacing and the order of a receipt's keys.
    mesh.execute_sql("update recibo.calls set receipt = receipt::jsonb::json where id = any(%s)", call_ids[::5])
    groups = fetch_items(mesh, f"executions/{execution_id}/call-groups")
    assert {group["node"]: (group["kind"], group["count"], group["first"]) for group in groups} == {
        node: ("delegation", call_count, [call.id for call in calls if call.node == node][:20])
        for node, call_count in (("audit", 11), ("review", 22))
    }
    for event_type in ("call.opened", "call.completed", "execution.accepted", "execution.completed"):
        latest = fetch_items(mesh, f"executions/{execution_id}/history?type={event_type}&limit=10")
        expected_numbers = [event.number for event in reversed(events) if event.type == event_type][:10]
        assert [event["number"] for event in latest] == expected_numbers != []


def test_a_deferred_node_is_not_reached_while_another_node_runs(mesh, tag):
    execution_id = run_to_status(mesh, "deferred-node", "waiting", tag=tag)
    assert mesh.client.get_graph(execution_id).outcomes == {"a": "completed", "wait": "running"}
    mesh.client.signal(execution_id, "go")
    mesh.wait_for_output(execution_id)
    nodes = [list(step.nodes) for step in mesh.client.list_steps(execution_id).items]
    assert nodes == [["last"], ["wait"], ["a"], ["__start__"]]


def test_steps_have_their_changes_and_their_state(mesh, tag):
    execution_id = run_to_status(mesh, "counter", "completed", tag=tag, amount=12)
    page = mesh.client.list_steps(execution_id, node="count", limit=10)
    older_page = mesh.client.list_steps(execution_id, node="count", cursor=page.next)
    assert [step.number for step in (*page.items, *older_page.items)] == list(range(12, 0, -1))
    step = mesh.client.get_step(execution_id, 2)
    assert step.state == {"tag": tag, "amount": 10, "log": ["12", "11"]}
    assert list_changes(step) == {"amount": ("replaced", 10), "log": ("appended", ["11"])}
    with pytest.raises(ApiError, match="has no step 13"):
        mesh.client.get_step(execution_id, 13)
    assert "amount: 1 → 0" in (report := run_cli(mesh, "show", execution_id)) and "amount: 12 → 11" not in report
    assert "amount: 12 → 11" in run_cli(mesh, "show", execution_id, "--steps")
    assert json.loads(run_cli(mesh, "show", execution_id, "--step", "2", "--json"))["state"] == step.state


def test_the_change_of_a_delta_channel_is_its_write(mesh, tag):
    execution_id = run_to_status(mesh, "delta-log", "completed", tag=tag)
    assert list_changes(mesh.client.get_step(execution_id, 2)) == {"log": ("written", ["b"])}


def test_a_failed_node_has_a_traceback_without_local_variables_or_secrets(mesh, tag):
    execution_id = run_to_status(mesh, "failing-join", "failed", tag=tag)
    diagnostics = mesh.client.get_diagnostics(execution_id)
    assert diagnostics.failed_node == "join"
    assert "in raise_error" in diagnostics.traceback and "postgres://app:***@" in diagnostics.traceback
    assert not any(text in diagnostics.traceback for text in (tag, "hunter2", "swordfish", "langgraph"))
    assert "Traceback of the node 'join'" in run_cli(mesh, "show", execution_id)
    assert "graph_error: ValueError: The card has" in run_cli(mesh, "ls", "--id", execution_id)


def test_a_handlers_traceback_is_hidden_from_the_starter(mesh, tag):
    failures = (build_scripted_response("fail", message="first"), build_scripted_response("give_up", message="last"))
    mesh.target.enqueue_responses(tag, *failures)
    execution_id = mesh.get_client_for("sam").start("reviewed-payment", {"tag": tag}).execution_id
    mesh.wait_for_status(execution_id, "failed")
    (call,) = mesh.client.get_diagnostics(execution_id).call_tracebacks
    assert "in call_external_service" in call.traceback and call.traceback.endswith("NonRetryable: last")
    assert "in call_external_service" in run_cli(mesh, "show", call.call_id)
    for id in (execution_id, call.call_id):
        assert "Traceback" not in run_cli(mesh, "show", id, "--json", principal="sam")


def test_a_fork_with_changed_state_keeps_the_rules_for_effects(mesh, tag):
    source_id = run_to_status(mesh, "payment", "completed", tag=tag)
    state = {"log": {"__overwrite__": ["edited"]}}
    fork = mesh.get_client_for("olga").fork(source_id, find_checkpoint(mesh, source_id, "send"), state=state)
    assert mesh.wait_for_output(fork.execution_id)["log"] == ["edited", "paid 6", "review"]
    origin = mesh.client.get_diagnostics(fork.execution_id).fork
    assert (origin.step, origin.nodes, origin.forked_by, origin.changed_fields) == (2, ("send",), "olga", ("log",))
    assert list_fork_effects(mesh, fork.execution_id) == [("pay", "reused")]
    assert mesh.client.get_graph(fork.execution_id).outcomes["price"] == "inherited"
    assert mesh.execute_sql("select repeated_by from recibo.executions where id = %s", fork.execution_id) == [
        (["olga"],)
    ]

    wait_until_finalized(mesh, fork.execution_id, "completed")
    arguments = ("fork", source_id, find_checkpoint(mesh, source_id, "send"), "--state", "amount=9", "--json")
    fork_id = json.loads(run_cli(mesh, *arguments))["execution_id"]
    assert mesh.wait_for_status(fork_id, "needs_attention").attention.reason == "forked"
    assert list_paid_amounts(mesh, tag) == [6]
    mesh.client.retry(fork_id, release=True)
    assert (mesh.wait_for_output(fork_id)["amount"], list_paid_amounts(mesh, tag)) == (9, [6, 9])
    assert list_fork_effects(mesh, fork_id) == [("pay", "applied"), ("pay", "not_requested")]


def test_a_release_of_a_fork_covers_every_new_request_of_the_effect_and_says_so(mesh, tag):
    source_id = wait_until_finalized(mesh, mesh.start_flow("installments", tag=tag, amount=10), "completed")
    fork_id = mesh.client.fork(source_id, input={"tag": tag, "amount": 20}).execution_id
    assert "every other new request of 'pay'" in mesh.wait_for_status(fork_id, "needs_attention").attention.next_step
    assert mesh.client.get_diagnostics(fork_id).blocked_request.input["value"] == 20
    assert mesh.client.list_attention_items(search=f"{fork_id} pay").total == 1
    assert mesh.client.list_attention_items(search=f"{fork_id} refund").total == 0

    mesh.client.retry(fork_id, release=True)
    mesh.wait_for_output(fork_id)
    assert list_paid_amounts(mesh, tag) == [10, 11, 20, 21]


def test_an_attention_whose_message_has_a_nul_can_be_listed_and_inspected(mesh, tag):
    execution_id = mesh.start_flow("deferred-node", tag=tag)
    wait_until(lambda: mesh.client.calls(execution_id).items)
    attention = Attention(reason="contract_changed", message='"forked" \0', next_step="Retry it.").model_dump_json()
    mesh.execute_sql("update recibo.executions set attention = %s::json where id = %s", attention, execution_id)

    assert mesh.client.get_graph(execution_id).outcomes["wait"] == "stopped"
    assert mesh.client.get_diagnostics(execution_id).blocked_request is None
    assert mesh.client.list_attention_items(execution_id=execution_id).total == 1
    mesh.client.cancel(execution_id)


def test_a_fork_with_a_changed_input_runs_from_the_start_of_its_turn(mesh, tag):
    mesh.client.run("payment", {"tag": f"{tag}-earlier"}, conversation_id=tag)
    source_id = mesh.client.start("payment", {"tag": tag, "amount": 5}, conversation_id=tag).execution_id
    wait_until_finalized(mesh, source_id, "completed")
    stdout = run_cli(mesh, "fork", source_id, "--input", "-", "--json", input=json.dumps({"tag": tag, "amount": 7}))
    fork_id = json.loads(stdout)["execution_id"]
    assert mesh.wait_for_status(fork_id, "needs_attention").attention.reason == "forked"
    assert mesh.client.get_graph(fork_id).outcomes == {"price": "completed", "send": "stopped"}
    rows = [line.split() for line in run_cli(mesh, "inbox", "--attention").splitlines()]
    assert [fork_id, "payment", "forked", "pay"] in rows
    mesh.client.retry(fork_id, release=True)
    assert mesh.wait_for_output(fork_id)["log"] == ["paid 6", "review", "paid 8", "review"]
    assert list_numbered_steps(mesh, fork_id) == list_numbered_steps(mesh, source_id)
    assert list_paid_amounts(mesh, tag) == [6, 8]
    assert "the input" in run_cli(mesh, "show", fork_id)


def test_a_fork_from_the_start_numbers_its_steps_like_its_source(mesh, tag):
    source_id = run_to_status(mesh, "counter", "completed", tag=tag, amount=1)
    expected_steps = [(1, {"count": "completed"}), (0, {"__start__": "completed"})]
    fork_id = mesh.client.fork(source_id, find_checkpoint(mesh, source_id, "__start__")).execution_id
    for _ in range(2):
        assert list_numbered_steps(mesh, wait_until_finalized(mesh, fork_id, "completed")) == expected_steps
        fork_id = mesh.client.fork(fork_id, input={"tag": tag, "amount": 1}).execution_id


def test_a_fork_lists_the_effects_from_before_its_checkpoint(mesh, tag):
    source_id = run_to_status(mesh, "payment", "completed", tag=tag)
    fork = mesh.client.fork(source_id, find_checkpoint(mesh, source_id, "review"))
    assert list_fork_effects(mesh, fork.execution_id) == [("pay", "inherited")]


def test_a_fork_does_not_repeat_the_effect_of_an_earlier_failed_turn(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    wait_until_finalized(mesh, mesh.client.start("payment", {"tag": tag}, conversation_id=tag).execution_id, "failed")
    source_id = mesh.client.start("payment", {"tag": f"{tag}-other"}, conversation_id=tag).execution_id
    wait_until_finalized(mesh, source_id, "completed")
    fork_id = mesh.client.fork(source_id, input={"tag": tag, "amount": 5}).execution_id
    assert mesh.wait_for_output(fork_id)["log"][-2:] == ["paid 6", "review"]
    assert list_paid_amounts(mesh, tag) == [6]


def test_a_changed_fork_of_a_branch_keeps_its_author_as_a_requester(mesh, tag):
    with get_sync_client(url=mesh.get_replica("api").url, api_key="token-root") as sdk:
        thread_id = sdk.threads.create()["thread_id"]
        sdk.runs.wait(thread_id, "counter", input={"amount": 1})
        checkpoint = sdk.threads.get_state(thread_id)["checkpoint"]
        sdk.runs.wait(thread_id, "counter", input={"amount": 2})
        sdk.runs.wait(thread_id, "counter", input={"amount": 1}, checkpoint=checkpoint)
    source_id = mesh.client.executions(conversation_id=thread_id).items[0].execution_id
    wait_until_finalized(mesh, source_id, "completed")
    fork_id = mesh.get_client_for("olga").fork(source_id, input={"amount": 3}).execution_id
    assert mesh.wait_for_output(fork_id)["log"] == ["1", "3", "2", "1"]
    assert mesh.execute_sql("select repeated_by from recibo.executions where id = %s", fork_id) == [(["olga"],)]


def test_invalid_changes_create_no_fork(mesh, tag):
    source_id = run_to_status(mesh, "payment", "completed", tag=tag)
    for node, changes, message in (
        (None, {"input": {"tag": tag, "amount": "many"}}, "amount"),
        ("send", {"state": {"amuont": 1}}, "Did you mean"),
        ("__start__", {"state": {"amount": 1}}, "pass `input`"),
    ):
        with pytest.raises(ApiError, match=message):
            mesh.client.fork(source_id, node and find_checkpoint(mesh, source_id, node), **changes)
    assert not mesh.client.execution(source_id).superseded


def test_a_failed_child_leads_to_the_retry_of_its_parent(mesh, tag):
    parent_id, child_id = start_parent_of_failing_child(mesh, tag, "payment")
    assert f"recibo retry {parent_id}" in run_cli(mesh, "show", child_id)
    with pytest.raises(ApiError, match=f"recibo retry {parent_id}"):
        mesh.client.fork(child_id, find_checkpoint(mesh, child_id, "review"))
    mesh.client.retry(parent_id)
    mesh.wait_for_output(parent_id)
    assert list_paid_amounts(mesh, tag) == [6]


def test_a_fork_starts_a_failed_child_again_if_that_child_applied_nothing(mesh, tag):
    parent_id, child_id = start_parent_of_failing_child(mesh, tag, "reviewed-payment")
    mesh.wait_for_output(mesh.client.fork(parent_id, find_checkpoint(mesh, parent_id, "child")).execution_id)
    with pytest.raises(ApiError, match=f"recibo fork {parent_id}"):
        mesh.client.fork(child_id, find_checkpoint(mesh, child_id, "review"))
    assert list_paid_amounts(mesh, tag) == [5]


def test_a_cancelled_child_is_not_forked_after_its_parent_was(mesh, tag):
    parent_id, child_id = start_cancelled_parent(mesh, tag)
    mesh.wait_for_output(mesh.client.fork(parent_id, find_checkpoint(mesh, parent_id, "child")).execution_id)
    assert mesh.client.get_diagnostics(child_id).superseded_ancestor_id == parent_id
    with pytest.raises(ApiError, match=f"recibo fork {parent_id}"):
        mesh.client.fork(child_id, find_checkpoint(mesh, child_id, "review"))
    assert list_paid_amounts(mesh, tag) == [5]


def test_a_fork_stops_before_it_repeats_a_failed_child_that_applied_an_effect(mesh, tag):
    parent_id, child_id = start_parent_of_failing_child(mesh, tag, "payment")
    fork_id = mesh.client.fork(parent_id, find_checkpoint(mesh, parent_id, "child")).execution_id
    assert f"child execution {child_id}" in mesh.wait_for_status(fork_id, "needs_attention").attention.message
    assert list_paid_amounts(mesh, tag) == [6]


def test_forks_and_scheduled_executions_export_a_root_span(mesh, tag):
    source_id = run_to_status(mesh, "join-beside-node", "completed", tag=tag)
    with mock.patch.object(execution_service, "export_span") as export_span:
        mesh.client.fork(source_id, input={"tag": tag})
        mesh.execute_sql("update recibo.schedules set next_at = now()")
        wait_until(lambda: export_span.call_count == 2)
    for (_, _, context, parent, _, attributes), _ in export_span.call_args_list:
        stored = mesh.execute_sql("select traceparent from recibo.executions where id = %s", attributes["execution_id"])
        assert (parent, stored) == (None, [(context.traceparent,)])
