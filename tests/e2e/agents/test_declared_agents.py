"""Declared agents in real workers, with the real gateway and real MCP servers."""

import base64
import os
import shutil
import threading
from pathlib import Path

import nats
import pytest

from recibo import ApiError
from recibo_cli.dev_server.services import is_running
from recibo_contracts import messages
from recibo_testing.conformance.span_collector import SpanCollector
from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.agents.helpers import (
    CLI_AGENT_CONFIG,
    FLOWS,
    TOKEN,
    WORKSPACE,
    build_agent_entry,
    build_tool_call_script,
)
from tests.support.cluster import CORE_SERVICES
from tests.support.waiting import wait_until

TRANSPORTS = ("stdio", "sse", "streamable-http")
AGENTS = {
    "teller": build_agent_entry(tools=[{"mcp": transport} for transport in TRANSPORTS]),
    "friend": build_agent_entry(memory={}, tools=[{"function": "agent_code:divide"}]),
    "cashier": build_agent_entry(tools=[{"capability": "friend"}, {"effect": "refund"}]),
    "program": build_agent_entry(cli=CLI_AGENT_CONFIG) | {"engines": ["main"]},
}


@pytest.fixture(scope="module")
def collector():
    with SpanCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def mesh(new_cluster, shared_provider, bank, collector):
    with new_cluster(
        WORKSPACE / "agent_code.py", workers={name: ("specialists", AGENTS[name]) for name in AGENTS}
    ) as mesh:
        shutil.copytree(WORKSPACE, mesh.workspace_directory, dirs_exist_ok=True)
        mesh.workspace |= {"flows": FLOWS, "engines": {"main": shared_provider.engine}, "mcp": bank.bindings}
        mesh.workspace["effects"] = {"refund": {"handler": "agent_code:refund"}}
        mesh.save_workspace()
        mesh.env |= bank.env | {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": collector.url}
        mesh.env["RECIBO_ENCRYPTION_KEYS"] = base64.b64encode(os.urandom(32)).decode()
        mesh.start("gateway", *CORE_SERVICES, *AGENTS, *TRANSPORTS)
        yield mesh


def start_flow(mesh, name, task, conversation=None, flow="ask", labels=None):
    input = {"agent": name, "tasks": [task]}
    return mesh.client.start(flow, input, conversation_id=conversation, labels=labels).execution_id


def wait_for_answer(mesh, execution_id):
    return mesh.wait_for_output(execution_id)["answers"][0]


@pytest.mark.parametrize("server", TRANSPORTS)
def test_an_agent_uses_an_mcp_servers_allowed_tools_in_one_trace(mesh, provider, bank, collector, tag, server):
    account = {"account": tag}
    provider.script = build_tool_call_script(
        (f"{server}_balance", account), (f"{server}_close", account), (f"{server}_pay", account | {"amount": 5})
    )
    execution_id = start_flow(mesh, "teller", tag)
    balance, closed, paid = wait_for_answer(mesh, execution_id).split(" | ")
    assert (balance, paid) == ("It holds 70.", "Paid 5.")
    assert "there is no tool" in closed
    assert provider.requests[0].tools == [f"{item}_{tool}" for item in TRANSPORTS for tool in ("balance", "pay")]
    (effect,) = [call for call in mesh.fetch_calls(execution_id) if call.kind == "effect"]
    balance_request, payment = bank.list_received_requests(tag)
    assert (effect.name, effect.id) == (server, payment["meta"]["recibo/idempotency-key"])
    # Only a revision with no `initialize` request puts its version in each request.
    assert server == "sse" or "io.modelcontextprotocol/protocolVersion" in payment["meta"]
    if server == "stdio":
        assert not [name for name in balance_request["env"] if name.startswith("RECIBO_") or name == "BANK_TOKEN"]
    else:
        assert balance_request["authorization"] == payment["authorization"] == f"Bearer {TOKEN}"
    assert TOKEN not in mesh.read_service_logs()

    def find_tool_call_id(request):
        _, trace, parent, _ = request["meta"]["traceparent"].split("-")
        assert trace == mesh.client.execution(execution_id).trace_id
        spans = [span for span in collector.list_trace_spans(trace) if span.id == parent]
        spans += collector.list_ancestors(spans[0]) if spans else []
        return next((span.tags["tool_call_id"] for span in spans if "tool_call_id" in span.tags), None)

    assert (wait_until(lambda: find_tool_call_id(balance_request)), wait_until(lambda: find_tool_call_id(payment))) == (
        "call_0",
        "call_2",
    )


def test_a_capability_and_an_effect_have_spans_with_their_tool_call_ids(mesh, provider, collector, tag):
    tool_script = build_tool_call_script(("friend", {"input": "Hello."}), ("refund", {"amount": 5}))
    provider.script = lambda request: tool_script(request) if "refund" in request.tools else "Hello."
    execution_id = start_flow(mesh, "cashier", tag)
    trace = mesh.client.execution(execution_id).trace_id

    def get_tool_call_ids():
        tags = [span.tags for span in collector.list_trace_spans(trace) if "tool_call_id" in span.tags]
        return {item["gen_ai.tool.name"]: item["tool_call_id"] for item in tags}

    wait_until(lambda: len(get_tool_call_ids()) == 2)
    assert get_tool_call_ids() == {"friend": "call_0", "refund": "call_1"}
    mesh.client.cancel(execution_id)


def test_crash_after_an_mcp_payment_pays_once_although_the_model_would_change_arguments(mesh, provider, bank, tag):
    release_event = threading.Event()

    def script(request):
        if request.tool_results:
            return Reply("Done.", hold=release_event)
        arguments = {"account": tag, "amount": 5, "memo": f"wording {len(provider.requests)}"}
        return Reply(tool_calls=[ToolCall("sse_pay", arguments)])

    provider.script = script
    execution_id = start_flow(mesh, "teller", tag)
    wait_until(lambda: provider.seen("Paid 5."))
    for name in ("orchestrator", "teller"):
        mesh.get_replica(name).kill()
    release_event.set()
    mesh.start_stopped_replicas()
    assert wait_for_answer(mesh, execution_id) == "Done."
    assert [payment["memo"] for payment in bank.list_received_requests(tag)] == ["wording 1"]
    assert [(call.name, call.attempts) for call in mesh.fetch_calls(execution_id)] == [
        ("teller", 1),
        ("sse", 1),
        ("teller", 2),
    ]
    assert len(provider.requests) == 2


def test_direct_call_to_an_agent_with_ledger_tools_is_rejected(mesh, provider):
    with pytest.raises(ApiError, match="Only a flow can call it"):
        mesh.client.delegate("teller", "Pay.")
    assert provider.requests == []


def test_worker_killed_in_the_tool_loop_repeats_no_model_call_after_memory_grows(mesh, provider, tag):
    wait_for_answer(mesh, start_flow(mesh, "friend", "earlier", tag))
    release_event, tool_script = (
        threading.Event(),
        build_tool_call_script(("divide", {"number": 8}), ("divide", {"number": 4})),
    )

    def script(request):
        if "meanwhile" in request.text:
            return "Noted."
        return Reply("Done.", hold=release_event) if len(request.tool_results) == 2 else tool_script(request)

    provider.script = script
    execution_id = start_flow(mesh, "friend", "halve", tag)
    wait_until(lambda: len(provider.seen("halve")) == 3)
    assert mesh.client.delegate("friend", "meanwhile", conversation_id=tag, wait=30).output == "Noted."
    mesh.kill_and_restart("friend")
    release_event.set()
    assert wait_for_answer(mesh, execution_id) == "Done."
    assert mesh.fetch_calls(execution_id)[0].attempts == 2
    assert ["earlier" in request.text for request in provider.seen("halve")] == [True] * 3


def test_memory_is_shared_by_replicas_scoped_to_its_conversation_and_erased_with_it(mesh, provider, tag):
    wait_for_answer(mesh, start_flow(mesh, "friend", f"I am {tag}.", tag, labels={"customer": tag}))
    mesh.start("friend")
    mesh.get_replica("friend").stop()
    wait_for_answer(mesh, start_flow(mesh, "friend", "Who am I?", tag, labels={"customer": tag}))
    wait_for_answer(mesh, start_flow(mesh, "friend", "Who am I?", f"{tag}-other"))
    _, same, other = ([message["content"] for message in request.messages[1:]] for request in provider.requests)
    assert (same, other) == ([f"I am {tag}.", "Hello.", "Who am I?"], ["Who am I?"])

    def fetch_memory_rows(conversation):
        return mesh.execute_sql("select turn from recibo.memory_entries where conversation_id = %s", conversation)

    assert [tag.encode() in turn for (turn,) in fetch_memory_rows(tag)] == [False, False]
    mesh.client.erase(labels={"customer": tag})
    assert (len(fetch_memory_rows(tag)), len(fetch_memory_rows(f"{tag}-other"))) == (0, 1)


def test_memory_stores_only_validated_and_intercepted_output(mesh, provider, tag):
    replies = ["rude", "Card 4111.", "Bye."]
    provider.script = lambda request: replies.pop(0)
    wait_for_answer(mesh, start_flow(mesh, "friend", "one", tag, flow="validated"))
    wait_for_answer(mesh, start_flow(mesh, "friend", "two", tag, flow="validated"))
    prompts = [[message["content"] for message in request.messages[1:]] for request in provider.requests]
    assert prompts == [["one"], ["one"], ["one", "Card ****.", "two"]]


def test_gateway_crash_retries_the_request_without_counting_an_attempt(mesh, provider, tag):
    release_event = threading.Event()
    provider.script = lambda request: Reply("Lost.", hold=release_event) if len(provider.requests) == 1 else "Done."
    execution_id = start_flow(mesh, "friend", tag, flow="single-attempt")
    in_progress_query = (
        "select 1 from recibo.model_requests where call_id like %s"
        " and last_heartbeat_at > (record ->> 'at')::timestamptz"
    )
    wait_until(lambda: mesh.execute_sql(f"{in_progress_query} + interval '1 second'", f"{execution_id}%"))
    mesh.kill_and_restart("gateway")
    assert wait_for_answer(mesh, execution_id) == "Done."
    release_event.set()
    assert (mesh.fetch_calls(execution_id)[0].attempts, len(provider.requests)) == (1, 2)


async def test_memory_access_requires_the_token_of_an_active_attempt(mesh, provider, tag):
    wait_for_answer(mesh, start_flow(mesh, "friend", "earlier", tag))
    release_event = threading.Event()
    provider.script = lambda request: Reply("Done.", hold=release_event)
    execution_id = start_flow(mesh, "friend", "later", tag)
    wait_until(lambda: provider.seen("later"))
    (call,) = mesh.fetch_calls(execution_id)
    ((token,),) = mesh.execute_sql(
        "select receipt -> 'attempts' -> 0 ->> 'token' from recibo.calls where id = %s", call.id
    )

    async def fetch_memory_prompts(capability, token):
        request = (
            messages.MemoryRequest(v=messages.SCHEMA_VERSION, call=call.id, token=token, turns=5)
            .model_dump_json()
            .encode()
        )
        async with await nats.connect(mesh.nats_url, inbox_prefix=mesh.subjects.get_inbox_prefix(capability)) as client:
            reply = await client.request(mesh.subjects.get_ledger_subject(capability, "memory"), request, 30)
        return [turn.prompt for turn in messages.MemoryResponse.model_validate_json(reply.data).turns]

    assert await fetch_memory_prompts("friend", token) == ["earlier"]
    assert await fetch_memory_prompts("friend", "0" * 24) == await fetch_memory_prompts("teller", token) == []
    release_event.set()
    wait_for_answer(mesh, execution_id)
    assert await fetch_memory_prompts("friend", token) == []


def test_cli_agent_receives_gateway_settings_and_no_worker_settings(mesh):
    output = wait_for_answer(mesh, start_flow(mesh, "program", "inspect"))
    assert f"OPENAI_BASE_URL={mesh.get_replica('gateway').url}/v1" in output
    assert "TRACEPARENT=00-" in output
    assert "RECIBO_" not in output


@pytest.mark.parametrize("termination", ["cancel", "deadline", "sigkill"])
def test_cli_agent_process_group_is_killed(mesh, tmp_path, termination):
    pid_file = tmp_path / "pids"
    execution_id = start_flow(
        mesh, "program", f"hang {pid_file}", flow="expire" if termination == "deadline" else "ask"
    )
    wait_until(pid_file.exists)
    *pids, working_directory = pid_file.read_text().split()
    if termination == "deadline":
        assert mesh.wait_for_status(execution_id, "failed").error.category == "timeout"
    else:
        assert all(is_running(int(pid)) for pid in pids)
        if termination == "sigkill":
            mesh.get_replica("program").kill()
        mesh.client.cancel(execution_id)
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids) and not Path(working_directory).exists())
