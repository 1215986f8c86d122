"""Declared agents on the in-memory mesh, with the scripted model provider."""

import contextlib
import json
import socket
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from recibo.agents._tools import REUSED_NOTICE
from recibo.testing import Mesh
from recibo_cli.dev_server.services import is_running
from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.adapters.helpers import build_gateway_error_reply
from tests.support.agents.helpers import (
    CLI_AGENT_CONFIG,
    FLOWS,
    TOKEN,
    WORKSPACE,
    build_agent_entry,
    build_tool_call_script,
)
from tests.support.waiting import wait_until

DIVIDE, DOUBLE, REFUND = {"function": "agent_code:divide"}, {"capability": "double"}, {"effect": "refund"}


@pytest.fixture
def create_agent_mesh(tmp_path, provider, bank, monkeypatch):
    """A factory for a mesh whose agent, `clerk`, has the given fields."""
    monkeypatch.syspath_prepend(WORKSPACE)
    for name, value in bank.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "program.sh").symlink_to(WORKSPACE / "program.sh")

    def create(server=None, handlers=(), **fields):
        workspace = {"name": "desk", "flows": FLOWS, "engines": {"main": provider.engine}}
        workspace["specialists"] = {"clerk": build_agent_entry(**fields), "double": {"handler": "agent_code:double"}}
        workspace["effects"] = {"refund": {"handler": "agent_code:refund"}}
        server = server or {}
        workspace["mcp"] = {"bank": bank.bindings["stdio" if "command" in server else "streamable-http"] | server}
        (tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        return stack.enter_context(Mesh(tmp_path / "recibo.yaml", provider=provider, handlers=handlers))

    with contextlib.ExitStack() as stack:
        yield create


def start_flow(mesh, *tasks, flow="ask", conversation_id=None):
    return mesh.start(flow, {"agent": "clerk", "tasks": tasks or ["Help."]}, conversation_id=conversation_id)


def get_answer(run):
    return run.output["answers"][0]


def test_the_prompt_has_the_agents_identity_and_the_task(create_agent_mesh, provider):
    assert get_answer(start_flow(create_agent_mesh(goal="Be of use", instructions="Say little."))) == "Hello."
    (request,) = provider.requests
    assert request.messages == [
        {"role": "system", "content": "Your role: Clerk\n\nYour goal: Be of use\n\nSay little."},
        {"role": "user", "content": "Help."},
    ]
    assert "tools" not in request.body


@pytest.mark.parametrize("tools", [[], [DOUBLE]])
def test_a_typed_answer_is_repaired(create_agent_mesh, provider, tools):
    provider.script = lambda request: '{"score": 7}' if "Problem:" in request.text else "Seven, I think."
    assert get_answer(start_flow(create_agent_mesh(output="agent_code:Verdict", tools=tools))) == {"score": 7}


@pytest.mark.parametrize("tools", [[], [DOUBLE]])
def test_untyped_agent_answers_a_plan_turn_with_the_turns_output_type(create_agent_mesh, provider, tools):
    provider.script = lambda request: json.dumps({"choice": "no" if "Problem:" in request.text else "perhaps"})
    assert get_answer(start_flow(create_agent_mesh(tools=tools), flow="vote")) == "no"


@pytest.mark.parametrize(("tools", "expects_schema"), [([], True), ([DIVIDE], False)])
def test_first_request_has_a_response_format_only_without_tools(create_agent_mesh, provider, tools, expects_schema):
    provider.script = lambda request: '{"score": 7}'
    assert get_answer(start_flow(create_agent_mesh(output="agent_code:Verdict", tools=tools))) == {"score": 7}
    assert ["response_format" in request.body for request in provider.requests] == [expects_schema]


def test_a_votes_schema_has_its_options_and_is_dropped_if_the_engine_rejects_it(create_agent_mesh, provider):
    rejected = build_gateway_error_reply("model_rejected", 400)
    provider.script = lambda request: rejected if "response_format" in request.body else '{"choice": "no"}'
    assert get_answer(start_flow(create_agent_mesh(), flow="vote")) == "no"
    first, _ = provider.requests
    assert first.body["response_format"]["json_schema"]["schema"]["properties"]["choice"]["enum"] == ["yes", "no"]


def test_gateway_outage_is_retried_a_bounded_number_of_times(create_agent_mesh, provider, monkeypatch):
    # The provider's native routes close the connection, whereas its gateway routes would return an error response.
    monkeypatch.setattr(type(provider), "gateway_url", provider.base_url.removesuffix("/v1"))
    provider.script = lambda request: Reply(break_after=0)
    mesh = create_agent_mesh()
    run = start_flow(mesh, flow="single-attempt")
    mesh.advance("25s")
    assert run.status == "waiting"
    mesh.advance("1m")
    assert run.error.category == "model_unavailable"
    assert provider.gateway_url in run.error.message


def test_function_tool_runs_in_the_worker_and_returns_errors_to_the_model(create_agent_mesh, provider):
    provider.script = build_tool_call_script(
        ("divide", {"number": 9}),
        ("divide", {"number": 9, "by": 0}),
        ("divide", {"number": "many"}),
        ("divide", {"number": 9, "ctx": "mine"}),
        ("divid", {}),
    )
    run = start_flow(create_agent_mesh(tools=[DIVIDE]), conversation_id="c")
    succeeded, raised, mistyped, context_override, unknown = get_answer(run).split(" | ")
    assert json.loads(succeeded) == {"quotient": 4, "conversation": "c"}
    assert "ZeroDivisionError" in raised
    assert "number: Input should be a valid integer" in mistyped
    assert "ctx: there is no such field" in context_override
    assert "Did you mean 'divide'?" in unknown
    definition = provider.requests[0].body["tools"][0]["function"]
    assert (definition["description"], definition["parameters"]["required"]) == ("Divides a number.", ["number"])
    assert len(run.calls) == 1


@pytest.mark.parametrize("call", [("divide", {"number": 1}), ("double", {"input": 1})])
def test_a_loop_that_never_ends_stops_at_max_turns(create_agent_mesh, provider, call):
    provider.script = build_tool_call_script(*[call] * 50)
    run = start_flow(create_agent_mesh(tools=[DIVIDE if call[0] == "divide" else DOUBLE], max_turns=3))
    assert "`max_turns`, 3" in run.error.message
    assert len(provider.requests) == 3


def test_each_turn_and_each_ledger_tool_is_a_recorded_call(create_agent_mesh, provider):
    parallel_calls = Reply(tool_calls=[ToolCall("double", {"input": 4}), ToolCall("divide", {"number": 4})])
    remaining_script = build_tool_call_script(None, None, ("refund", {"amount": "all"}), ("refund", {"amount": 50}))
    provider.script = lambda request: remaining_script(request) if request.tool_results else parallel_calls
    mesh = create_agent_mesh(tools=[DIVIDE, DOUBLE, REFUND])
    run = start_flow(mesh)
    mesh.approve(edits={"amount": 30})
    _, doubled, invalid, refunded = get_answer(run).split(" | ")
    assert (doubled, refunded) == ("8", 'Refunded 30.\n\nAn approver changed the input to: {"amount":30}')
    assert "amount: Input should be a valid integer" in invalid
    assert [call.name for call in run.calls] == ["clerk", "double", "clerk", "clerk", "refund", "clerk"]
    assert len(provider.requests) == 4


def test_a_turn_runs_a_bounded_number_of_tools(create_agent_mesh, provider):
    tool_calls_reply = Reply(tool_calls=[ToolCall("divide", {"number": 4}) for _ in range(40)])
    provider.script = lambda request: build_tool_call_script()(request) if request.tool_results else tool_calls_reply
    answer = get_answer(start_flow(create_agent_mesh(tools=[DIVIDE])))
    assert (answer.count("quotient"), answer.count("at most 32")) == (32, 8)


def test_a_tool_that_a_policy_forbids_is_neither_offered_nor_run(create_agent_mesh, provider):
    provider.script = build_tool_call_script(("refund", {"amount": 5}))
    run = start_flow(create_agent_mesh(tools=[DOUBLE, REFUND], policies=[{"allow": ["double"]}]))
    assert "no tool 'refund'" in get_answer(run)
    assert provider.requests[0].tools == ["double"]
    assert {call.name for call in run.calls} == {"clerk"}


def test_agent_policies_apply_to_its_tools_and_failures_reach_the_model(create_agent_mesh, provider):
    provider.script = build_tool_call_script(("double", {"input": 1}))
    mesh = create_agent_mesh(
        tools=[DOUBLE], policies=[{"retry": {"attempts": 1}}], handlers={"double": lambda n, ctx: n / 0}
    )
    assert "'double' failed (handler_error): ZeroDivisionError" in get_answer(start_flow(mesh))


def test_handler_override_replaces_an_agent_with_a_tool_loop(create_agent_mesh):
    assert (
        get_answer(start_flow(create_agent_mesh(tools=[DOUBLE], handlers={"clerk": lambda task, ctx: "Replaced."})))
        == "Replaced."
    )


def test_rejected_mcp_tool_is_not_run_and_the_model_receives_the_error(create_agent_mesh, provider, bank, tag):
    provider.script = build_tool_call_script(
        ("bank_pay", {"account": tag, "amount": "x"}), ("bank_pay", {"account": tag, "amount": 5})
    )
    mesh = create_agent_mesh({"approval": {"roles": ["officer"]}}, tools=[{"mcp": "bank", "only": ["pay"]}])
    run = start_flow(mesh)
    assert mesh.questions[0].payload["arguments"] == {"account": tag, "amount": 5}
    mesh.reject()
    mistyped, rejected = get_answer(run).split(" | ")
    assert "not valid: amount" in mistyped
    assert "(rejected)" in rejected
    assert provider.requests[0].tools == ["bank_pay"]
    assert bank.list_received_requests(tag) == []


@pytest.mark.parametrize("memo", ["fail", "hang"])
def test_mcp_error_or_timeout_leaves_the_effect_in_doubt(create_agent_mesh, provider, bank, tag, memo):
    provider.script = build_tool_call_script(("bank_pay", {"account": tag, "amount": 5, "memo": memo}))
    mesh = create_agent_mesh({"timeout": 4 if memo == "hang" else 60}, tools=[{"mcp": "bank"}])
    run = start_flow(mesh)
    mesh.advance("1h")
    assert run.status == "needs_attention"
    mesh.resolve("applied", output="It went through.")
    assert get_answer(run) == "It went through."
    assert len(bank.list_received_requests(tag)) == 1


def test_a_duplicate_mcp_effect_is_not_sent_although_its_tool_call_id_differs(create_agent_mesh, provider, bank, tag):
    provider.script = build_tool_call_script(*[("bank_pay", {"account": tag, "amount": 5})] * 2)
    first, second = get_answer(start_flow(create_agent_mesh(tools=[{"mcp": "bank"}]))).split(" | ")
    assert (len(bank.list_received_requests(tag)), second) == (1, f"{REUSED_NOTICE}\n\n{first}")


def test_a_duplicate_effect_in_the_tool_loop_needs_no_second_approval(create_agent_mesh, provider):
    provider.script = build_tool_call_script(*[("refund", {"amount": 5})] * 2)
    mesh = create_agent_mesh(tools=[REFUND])
    run = start_flow(mesh)
    mesh.approve()
    assert get_answer(run) == f"Refunded 5. | {REUSED_NOTICE}\n\nRefunded 5."


def test_token_that_is_an_invalid_header_value_is_rejected_and_not_disclosed(
    create_agent_mesh, provider, bank, tag, monkeypatch
):
    provider.script = build_tool_call_script(("bank_pay", {"account": tag, "amount": 5}))
    mesh = create_agent_mesh({"approval": {"roles": ["officer"]}}, tools=[{"mcp": "bank"}])
    run = start_flow(mesh)
    monkeypatch.setenv("BANK_TOKEN", f"{TOKEN}\nwith a second line")
    mesh.approve()
    mesh.advance("1h")
    assert "(not_applied): The MCP server 'bank' can't be sent BANK_TOKEN" in get_answer(run)
    assert TOKEN not in get_answer(run)
    assert bank.list_received_requests(tag) == []


def test_error_names_an_unreachable_mcp_server_or_a_missing_tool(create_agent_mesh):
    with socket.socket() as unreachable_socket:
        unreachable_socket.bind(("127.0.0.1", 0))
        mesh = create_agent_mesh(
            {"url": f"http://127.0.0.1:{unreachable_socket.getsockname()[1]}/mcp"}, tools=[{"mcp": "bank"}]
        )
        run = start_flow(mesh)
        payment_run = mesh.start("pay")
        mesh.advance("1h")
    assert "The MCP server 'bank' can't be reached" in run.error.message
    assert [(call.error.category, call.attempts) for call in payment_run.calls] == [("not_applied", 3)]
    run = start_flow(create_agent_mesh({"tools": ["balance", "pai"]}, tools=[{"mcp": "bank"}]))
    assert "has no tool 'pai'. Did you mean 'pay'?" in run.error.message


def test_hooks_modify_turns_receive_events_and_handle_errors(create_agent_mesh, provider):
    provider.script = build_tool_call_script(("divide", {"number": 1}))
    mesh = create_agent_mesh(tools=[DIVIDE], hooks=["agent_code:RecordingHook"])
    run = start_flow(mesh)
    assert "no tool 'divide'" in get_answer(run)
    assert [request.text.count("Be brief.") for request in provider.requests] == [1, 1]
    progress_messages = [event.detail["message"] for event in run.events if event.type == "call.progress"]
    assert progress_messages == ["reply", "tool_result", "reply", "answer"]
    provider.script = lambda request: ""
    assert get_answer(start_flow(mesh)) == "Sorry: InvalidOutput"


def test_custom_driver_and_memory_provider_are_used(create_agent_mesh, provider):
    mesh = create_agent_mesh(driver="agent_code:EchoDriver", memory={"provider": "agent_code:ListMemory"})
    assert get_answer(start_flow(mesh)) == "[system]\nYour role: Clerk\n\n[user]\n0 entries\n\n[user]\nHelp."
    assert "1 entries" in get_answer(start_flow(mesh))
    assert provider.requests == []


@pytest.mark.parametrize("tools", [[], [DOUBLE]])
def test_memory_has_the_latest_turns_of_calls_that_had_completed(create_agent_mesh, provider, tools):
    mesh = create_agent_mesh(memory={"turns": 2}, tools=tools)
    start_flow(mesh, "one", "two", conversation_id="a")
    mesh.lose_reply("clerk")
    start_flow(mesh, "three", conversation_id="a")
    mesh.advance("1m")
    start_flow(mesh, "four", conversation_id="a")
    start_flow(mesh, "five", conversation_id="b")
    assert [[message["content"] for message in request.messages[1::2]] for request in provider.requests] == [
        *(["one"], ["two"], ["one", "two", "three"], ["one", "two", "three"]),
        *(["two", "three", "four"], ["five"]),
    ]


@pytest.mark.parametrize("tools", [[], [DOUBLE]])
def test_memory_stores_only_validated_and_intercepted_output(create_agent_mesh, provider, tools):
    replies = ["rude", "Card 4111.", "Bye."]
    provider.script = lambda request: replies.pop(0)
    mesh = create_agent_mesh(memory={}, tools=tools)
    # An agent whose tools use the ledger is not retried after failed validation.
    if start_flow(mesh, "one", flow="validated", conversation_id="a").status == "failed":
        start_flow(mesh, "one", flow="validated", conversation_id="a")
    start_flow(mesh, "two", flow="validated", conversation_id="a")
    prompts = [[message["content"] for message in request.messages[1:]] for request in provider.requests]
    assert prompts == [["one"], ["one"], ["one", "Card ****.", "two"]]


def test_memory_is_bounded(create_agent_mesh, provider):
    provider.script = lambda request: "😀" * 20_000
    mesh = create_agent_mesh(memory={"turns": 100})
    for _ in range(4):
        start_flow(mesh, "😀" * 20_000, conversation_id="a")
    assert [len(message["content"]) for message in provider.requests[-1].messages[1:-1]] == [16_000] * 4


def test_cli_agent_has_a_clean_environment_and_a_temporary_directory(create_agent_mesh, tmp_path):
    working_directory, *lines = get_answer(start_flow(create_agent_mesh(cli=CLI_AGENT_CONFIG), "inspect")).splitlines()
    env = dict(line.split("=", 1) for line in lines)
    assert env.keys() - {"PWD", "SHLVL", "_", "TRACEPARENT"} == {"PATH", "LANG", "HOME", "TMPDIR", "BANK_TOKEN"}
    assert Path(working_directory).name == Path(env["HOME"]).name != tmp_path.name
    assert not Path(working_directory).exists()


def test_cli_agent_background_processes_are_killed(create_agent_mesh):
    initial_children = set(psutil.Process().children())
    orphan_pid = int(get_answer(start_flow(create_agent_mesh(cli=CLI_AGENT_CONFIG), "orphan")))
    wait_until(lambda: not is_running(orphan_pid))
    assert set(psutil.Process().children()) <= initial_children


@pytest.mark.parametrize(
    ("cli", "action", "expected_message"),
    [
        ({}, "flood", "more than its `max_output`, 100,000 bytes"),
        ({}, "fail", "exited with status 3. The key *** was refused"),
        ({"command": ["./missing"]}, "inspect", "cannot be executed: No such file"),
        ({"env": ["NEVER_SET"]}, "inspect", "needs the variable NEVER_SET"),
    ],
)
def test_cli_agent_failure_reports_its_cause(create_agent_mesh, cli, action, expected_message):
    assert (
        expected_message
        in start_flow(create_agent_mesh(cli=CLI_AGENT_CONFIG | cli), action, flow="single-attempt").error.message
    )


def test_generated_tool_call_ids_are_stable_across_attempts(create_agent_mesh):
    mesh = create_agent_mesh(driver="agent_code:MissingIdDriver", tools=[DIVIDE])
    mesh.lose_reply("clerk")
    run = start_flow(mesh)
    mesh.advance("1m")
    first, second = (event.detail["message"].split() for event in run.events if event.type == "call.progress")
    assert first == second
    assert len(set(first)) == 2


def test_secret_in_cli_agent_output_is_masked(create_agent_mesh):
    assert get_answer(start_flow(create_agent_mesh(cli=CLI_AGENT_CONFIG), "leak")) == "The key is ***"


@pytest.mark.parametrize("stdio", [False, True])
def test_secret_in_mcp_result_reaches_no_model_or_log(create_agent_mesh, provider, bank, capfd, stdio):
    provider.script = build_tool_call_script(("bank_balance", {"account": "leak-token"}))
    stdio_binding = bank.bindings["stdio"] | {"env": list(bank.env)}
    assert (
        get_answer(start_flow(create_agent_mesh(stdio_binding if stdio else {}, tools=[{"mcp": "bank"}])))
        == "The key is ***"
    )
    assert not stdio or TOKEN not in capfd.readouterr().err


def test_stderr_of_a_failed_mcp_command_is_masked(create_agent_mesh, capfd):
    command = [sys.executable, "-c", "import os; exit('Refused ' + os.environ['BANK_TOKEN'])"]
    server = {"command": command, "env": ["BANK_TOKEN"]}
    assert (
        "Refused ***"
        in start_flow(create_agent_mesh(server, tools=[{"mcp": "bank"}]), flow="single-attempt").error.message
    )
    assert TOKEN not in capfd.readouterr().err
