"""Tools, chat models and synchronous nodes on a real mesh."""

import itertools
import threading
from pathlib import Path

import httpx
import pytest

from recibo.agents._tools import REUSED_NOTICE
from recibo_testing.fake_provider.server import Provider, Reply, ToolCall
from tests.support.cluster import CORE_SERVICES, SHORT_TIMEOUTS_ENV
from tests.support.dev_server.helpers import run_recibo
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

WORKERS = ("work", "pay", "pay-approved")


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def mesh(new_cluster, provider):
    # Tests block effects for several seconds, and a stalled worker must not lose its lease meanwhile.
    env = SHORT_TIMEOUTS_ENV | {"RECIBO_LEASE": "5"}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=WORKERS, env=env) as cluster:
        main = provider.engine | {"api_key_env": "MAIN_KEY", "max_output_tokens": 50}
        cluster.workspace["engines"] = {"main": main, "other": provider.engine, "forbidden": provider.engine}
        cluster.workspace["flows"]["agent"]["engines"] = ["main"]
        cluster.workspace["flows"]["model-reply"]["engines"] = ["other", "main"]
        cluster.workspace["flows"]["budgeted-parent"]["budget"] = {"tokens": 1000}
        cluster.save_workspace()
        cluster.add_replica("gateway", {"MAIN_KEY": "the-providers-key"})
        for name in (*CORE_SERVICES, *WORKERS):
            cluster.add_replica(name)
        cluster.start_stopped_replicas()
        yield cluster


def start_chat(mesh, flow, tag):
    return mesh.start_flow(flow, messages=[{"role": "user", "content": tag}])


def build_tool_call_script(*calls):
    return lambda request: "Done." if request.tool_results else Reply(tool_calls=[ToolCall(*call) for call in calls])


def build_varying_payment_script(tag):
    """Return a provider script that requests a payment with different arguments each time."""
    numbers = itertools.count(1)
    return lambda request: build_tool_call_script(("pay", {"tag": tag, "value": f"wording {next(numbers)}"}))(request)


def get_tool_messages(output):
    return [(message["status"], message["content"]) for message in output["messages"] if message["type"] == "tool"]


def fetch_model_requests(mesh, execution_id):
    return [request for call in mesh.fetch_calls(execution_id) for request in call.model_requests]


def wait_for_approval(mesh, execution_id):
    return mesh.wait_for_questions(execution_id)[0]


# Tools


@pytest.mark.parametrize("flow", ["agent", "react"])
def test_parallel_tool_calls_each_get_their_own_result_or_error(mesh, provider, tag, flow):
    mesh.target.enqueue_responses(
        f"{tag}-fails", build_scripted_response("not_applied", retry=False, message="No such account.")
    )
    provider.script = build_tool_call_script(
        *[("pay", {"tag": tag})] * 2,
        *[("pay-once", {"tag": f"{tag}-keyed"})] * 2,
        ("work", {"tag": f"{tag}-work"}),
        ("pay", {"value": 1}),
        ("pay", {"tag": f"{tag}-fails"}),
        ("pay-soon", {"tag": f"{tag}-late"}),
    )
    results = get_tool_messages(mesh.wait_for_output(start_chat(mesh, flow, tag)))

    assert [status for status, _ in results] == ["success"] * 5 + ["error"] * 3
    expected_texts = [tag, tag, "-keyed", "-keyed", "-work", "tag: Field required", "No such account.", "(expired)"]
    assert [text for (_, content), text in zip(results, expected_texts, strict=True) if text not in content] == []
    assert [len(mesh.target.applied[tag + suffix]) for suffix in ("", "-keyed", "-fails", "-late")] == [1, 1, 0, 0]
    tool_definition = provider.seen(tag)[0].body["tools"][0]["function"]
    assert (tool_definition["name"], tool_definition["parameters"]["required"]) == ("pay", ["tag"])


def test_a_forbidden_effect_is_a_tool_message(mesh, provider, tag):
    provider.script = build_tool_call_script(("pay", {"tag": tag}))
    [(status, content)] = get_tool_messages(mesh.wait_for_output(start_chat(mesh, "restricted", tag)))
    assert (status, "(forbidden)" in content, mesh.target.list_handler_requests(tag)) == ("error", True, [])


def test_a_rejection_produces_a_tool_message_but_parking_and_cancellation_do_not(mesh, provider, tag):
    outcomes_by_id = {}
    for flow, tool, outcome in itertools.product(
        ("agent", "react"), ("pay-approved", "pay_with_sync_tool"), ("yes", "cancel")
    ):
        provider.script = build_tool_call_script((tool, {"tag": f"{tag}-{outcome}"}))
        wait_for_approval(mesh, execution_id := start_chat(mesh, flow, f"{tag}-{outcome}"))
        outcomes_by_id[execution_id] = outcome
    provider.script = build_tool_call_script(("pay-approved", {"tag": f"{tag}-no"}))
    mesh.client.reject(wait_for_approval(mesh, rejected := start_chat(mesh, "agent", tag)).id, comment="Too much.")
    for execution_id, outcome in outcomes_by_id.items():
        if outcome == "yes":
            mesh.wait_until_parked(execution_id)
            mesh.get_client_for("ana").approve(wait_for_approval(mesh, execution_id).id)
            assert [status for status, _ in get_tool_messages(mesh.wait_for_output(execution_id))] == ["success"]
        else:
            mesh.client.cancel(execution_id)
            mesh.wait_for_status(execution_id, "cancelled")

    [(status, content)] = get_tool_messages(mesh.wait_for_output(rejected))
    assert (status, "(rejected)" in content, "Too much." in content) == ("error", True, True)
    assert [len(mesh.target.applied[f"{tag}-{outcome}"]) for outcome in ("yes", "cancel", "no")] == [4, 0, 0]
    assert [request.tool_results for request in provider.seen(f"{tag}-cancel")] == [[]] * 4


def test_a_crashed_agent_pays_once_although_the_model_would_return_different_arguments(mesh, provider, tag):
    started_by_flow = {}
    for flow in ("agent", "react", "one-node", "retried"):
        mesh.target.enqueue_responses(call_tag := f"{tag}-{flow}", gate := Gate(execute_first=True))
        provider.script = (
            build_varying_payment_script(call_tag)
            if flow != "retried"
            else lambda request: f"text {len(provider.requests)}"
        )
        execution_id = (
            start_chat(mesh, flow, call_tag) if flow in ("agent", "react") else mesh.start_flow(flow, tag=call_tag)
        )
        started_by_flow[flow] = execution_id, gate, gate.wait_until_reached().value
    provider.script = build_varying_payment_script(f"{tag}-again")
    mesh.kill_and_restart("orchestrator")

    for flow, (execution_id, gate, applied_value) in started_by_flow.items():
        gate.open()
        assert applied_value in str(mesh.wait_for_output(execution_id))
        assert [request.value for request in mesh.target.list_handler_requests(f"{tag}-{flow}")] == [applied_value]
    assert mesh.target.list_handler_requests(f"{tag}-again") == []
    sources = {
        flow: [request.source for request in fetch_model_requests(mesh, started_by_flow[flow][0])]
        for flow in started_by_flow
    }
    assert sources["agent"] == sources["react"] == ["provider", "provider"]
    assert sources["one-node"] == ["provider", "journal"]
    assert sources["retried"] == ["provider", "journal", "journal"]


def test_a_failed_turns_payment_is_reused_by_the_next_turn_across_a_sigkill(mesh, provider, tag):
    def request_payment(request):
        return Reply(status=400) if request.tool_results else Reply(tool_calls=[ToolCall("pay", {"tag": tag})])

    def start_turn():
        question = {"messages": [{"role": "user", "content": tag}]}
        return mesh.client.start("agent", question, conversation_id=tag).execution_id

    provider.script = request_payment
    mesh.wait_for_status(failed := start_turn(), "failed")
    tool_calls = {1: ToolCall("work", {"tag": f"{tag}-work"}), 2: ToolCall("pay", {"tag": tag})}
    provider.script = lambda request: (
        Reply(tool_calls=[tool_call]) if (tool_call := tool_calls.get(len(request.tool_results))) else "Done."
    )
    mesh.target.enqueue_responses(f"{tag}-work", gate := Gate())
    second = start_turn()
    gate.wait_until_reached()
    mesh.kill_and_restart("orchestrator")
    gate.open()

    first_result, _, second_result = (content for _, content in get_tool_messages(mesh.wait_for_output(second)))
    assert (len(mesh.target.list_handler_requests(tag)), second_result) == (1, f"{REUSED_NOTICE}\n\n{first_result}")
    (original,), (duplicate,) = (
        [call for call in mesh.fetch_calls(id) if call.name == "pay"] for id in (failed, second)
    )
    assert duplicate.reuses == original.id


def test_parallel_and_later_duplicate_tool_calls_pay_once_across_a_sigkill(mesh, provider, tag):
    counts = {0: 2, 2: 1}  # By the number of tool results so far, the number of tool calls in the reply.
    provider.script = lambda request: (
        Reply(tool_calls=[ToolCall("pay", {"tag": tag}) for _ in range(count)])
        if (count := counts.get(len(request.tool_results)))
        else "Done."
    )
    mesh.target.enqueue_responses(tag, gate := Gate(execute_first=True))
    execution_id = start_chat(mesh, "agent", tag)
    gate.wait_until_reached()
    mesh.kill_and_restart("orchestrator")
    gate.open()

    results = [content for _, content in get_tool_messages(mesh.wait_for_output(execution_id))]
    assert sorted(result.startswith(REUSED_NOTICE) for result in results) == [False, True, True]
    assert len(mesh.target.list_handler_requests(tag)) == 1

    # A fork from after the first payment repeats only the last duplicate.
    checkpoint = [item for item in mesh.client.checkpoints(execution_id).items if "tools" in item.next][-1]
    fork = mesh.client.fork(execution_id, checkpoint.id).execution_id
    assert get_tool_messages(mesh.wait_for_output(fork))[-1][1].startswith(REUSED_NOTICE)
    assert len(mesh.target.list_handler_requests(tag)) == 1


# Models


def test_a_nodes_request_has_provenance_and_the_flows_default_engine(mesh, provider, tag):
    provider.script = lambda request: Reply("Hello.", input_tokens=12, output_tokens=3)
    execution_id = mesh.start_flow("model-reply", tag=tag)
    assert mesh.wait_for_output(execution_id)["log"] == ["Hello."]
    [call] = mesh.fetch_calls(execution_id)
    assert (call.node, [(request.engine, request.attempt) for request in call.model_requests]) == (
        "node",
        [("other", 1)],
    )
    env = {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"}
    assert (
        "other (scripted), 12 + 3 tokens"
        in run_recibo("show", execution_id, cwd=mesh.workspace_directory, env=env).stdout
    )


def test_a_flow_may_use_only_its_engines(mesh, provider, tag):
    error = mesh.wait_for_status(mesh.start_flow("model-reply", tag=tag, engine="forbidden"), "failed").error
    assert (error.category, provider.seen(tag)) == ("model_forbidden", [])
    assert "It may use: other, main." in error.message


def test_a_child_counts_against_the_budget_of_its_root_execution(mesh, provider, tag):
    provider.script = lambda request: Reply("Hello.", input_tokens=900, output_tokens=50)
    error = mesh.wait_for_status(mesh.start_flow("budgeted-parent", tag=tag), "failed").error
    assert "budget of 1,000 tokens" in error.message
    assert len(provider.seen(tag)) == 1


def test_tokens_reach_the_node_before_the_provider_response_ends(mesh, provider, tag):
    resume_event = threading.Event()
    provider.script = lambda request: Reply("12345678abcdefgh", hold=resume_event, hold_after=2)
    execution_id = mesh.start_flow("model-stream", tag=tag)
    wait_until(lambda: mesh.target.list_handler_requests(tag))
    resume_event.set()
    assert mesh.wait_for_output(execution_id)["log"] == ["12345678", "abcdefgh"]
    assert [request.output_tokens for request in fetch_model_requests(mesh, execution_id)] == [5]


def test_a_model_response_that_failed_its_node_is_requested_again_on_retry(mesh, provider, tag):
    answers = iter(["no", "1", "no", "2"])
    provider.script = lambda request: next(answers)
    assert mesh.wait_for_output(mesh.start_flow("parse-with-retry", tag=tag))["log"] == [1]
    mesh.wait_for_status(execution_id := mesh.start_flow("parse-once", tag=tag), "failed")
    mesh.client.retry(execution_id)
    assert mesh.wait_for_output(execution_id)["log"] == [2]


def test_a_gateway_token_is_valid_only_while_its_orchestrator_owns_the_execution(mesh, provider, tag):
    provider.script = lambda request: "Hello."
    mesh.target.enqueue_responses(tag, *(gates := [Gate(), Gate(), Gate()]))

    def request_completion_status(gate, transform_token=lambda token: token):
        url, token, engine = gate.wait_until_reached().value
        body = {"model": engine, "messages": [{"role": "user", "content": tag}]}
        headers = {"Authorization": f"Bearer {transform_token(token)}"}
        return httpx.post(f"{url}/chat/completions", json=body, headers=headers).status_code

    execution_id = mesh.start_flow("raw-model-access", tag=tag)
    assert [
        request_completion_status(gates[0]),
        request_completion_status(gates[0], lambda token: token.replace(".0.", ".1.")),
    ] == [200, 401]
    gates[0].open()
    mesh.wait_until_parked(execution_id)
    assert request_completion_status(gates[0]) == 401
    mesh.client.signal(execution_id, "go", True)
    assert [request_completion_status(gates[1]), request_completion_status(gates[0])] == [200, 401]
    mesh.get_replica("orchestrator").kill()
    owner_query = "select owner from recibo.executions where id = %s"
    # Expire the lease directly, instead of waiting for it.
    mesh.execute_sql(f"update recibo.leases set lease_until = now() where id = ({owner_query})", execution_id)
    wait_until(lambda: request_completion_status(gates[1]) == 401)
    mesh.start_stopped_replicas()
    assert [request_completion_status(gates[2]), request_completion_status(gates[1])] == [200, 401]
    mesh.client.cancel(execution_id)
    assert request_completion_status(gates[2]) == 401
    for gate in gates:
        gate.open()


def test_no_key_or_token_is_stored_or_logged(mesh, provider, tag):
    provider.script = build_tool_call_script(("work", {"tag": tag}))
    mesh.wait_for_output(execution_id := start_chat(mesh, "agent", tag))
    assert provider.seen(tag)[0].headers["authorization"] == "Bearer the-providers-key"
    blobs = mesh.execute_sql(
        "select recibo.read_payload(blob) from checkpoint_blobs "
        "union all select recibo.read_payload(blob) from checkpoint_writes"
    )
    checkpoints = mesh.execute_sql("select checkpoint, metadata from recibo.expanded_checkpoints")
    stored = f"{blobs} {checkpoints} {mesh.read_service_logs()}"
    assert tag in stored
    assert [
        text
        for text in ("the-providers-key", *(f"{call.id}.0." for call in mesh.fetch_calls(execution_id)))
        if text in stored
    ] == []


# Synchronous nodes


def test_a_sync_node_makes_every_kind_of_durable_call_across_parks(mesh, provider, tag):
    provider.script = lambda request: "Hello."
    execution_id = mesh.start_flow("every-call", tag=tag)
    question = mesh.wait_for_questions(execution_id)[0]
    mesh.wait_until_parked(execution_id)
    mesh.client.answer(question.id, 3)
    mesh.client.signal(execution_id, "go", "now")
    assert mesh.wait_for_output(execution_id)["log"] == ["Hello.", tag, tag, None, 3, "now", "Hello."]
    assert [request.name for request in mesh.target.list_handler_requests(tag)] == ["work", "pay"]
    assert len(provider.seen(tag)) == 2


def test_parking_releases_the_thread_of_a_node_that_suppresses_the_exception(mesh, tag):
    execution_ids = [mesh.start_flow("suppress-parking", tag=f"{tag}-{number}") for number in range(5)]
    for execution_id in execution_ids:
        mesh.wait_for_questions(execution_id)
        mesh.wait_until_parked(execution_id)
    wait_until(lambda: mesh.wait_for_output(mesh.start_flow("list-blocked-threads"))["log"] == [])
    assert [call.kind for execution_id in execution_ids for call in mesh.fetch_calls(execution_id)] == ["question"] * 5
    mesh.client.answer(mesh.wait_for_questions(execution_ids[0])[0].id, True)
    assert mesh.wait_for_output(execution_ids[0])["log"] == [f"{tag}-0"]


def test_a_sync_node_runs_a_subgraph_that_performs_an_effect(mesh, tag):
    assert mesh.wait_for_output(mesh.start_flow("nested", tag=tag))["log"] == [tag]
    assert len(mesh.target.applied[tag]) == 1


@pytest.mark.parametrize(
    ("node", "expected_message"),
    [
        ("omit_blocking", "inside recibo.blocking(...)"),
        ("omit_await", "was never awaited"),
        ("block_event_loop", "use `await` in place of blocking()"),
        ("invoke_model_on_event_loop", "`ainvoke` in place of `invoke`"),
        ("run_own_event_loop", "in place of asyncio.run"),
        ("invoke_graph_synchronously", "blocking(graph.ainvoke(...))"),
        ("store_token_in_state", "ModelAccess"),
    ],
)
def test_a_usage_error_fails_the_execution_with_the_correct_usage(mesh, tag, node, expected_message):
    assert (
        expected_message
        in mesh.wait_for_status(mesh.start_flow("usage-errors", tag=tag, engine=node), "failed").error.message
    )
    assert mesh.target.list_handler_requests(tag) == []
