"""Specialists whose entries in recibo.yaml list effects, in the test kit with a scripted provider."""

import asyncio
import itertools
from typing import Any

import openai
import pytest
import yaml
from langchain.agents import create_agent

from recibo import Capability, Policy, capability_tool, delegate, perform
from recibo.testing import Mesh, NotDeterministic, Provider, Reply, ToolCall
from recibo_contracts.config.workspace import Workspace
from tests.support.chat.flows import Bank, Payment, ScriptedModel, build_input, pay, wire
from tests.support.specialist_effects.flows import FLOWS, PAYMENT, clerk, create_governed_node
from tests.support.testing_kit.flows import build_sequential_graph

OFFICER = {"by": "olga", "roles": ["officer"]}


async def wire_invoice(invoice: str) -> str:
    """Pay an invoice."""
    return await perform(wire, Payment(invoice=invoice))


@pytest.fixture
def create_mesh(tmp_path):
    def create_mesh(entry, graph, handlers, provider=None):
        effects = {name: {"handler": "replaced:handler"} for name in ("pay", "wire")}
        engines = {"main": provider.engine} if provider else {}
        workspace = {
            "name": "test",
            "specialists": {"clerk": entry} if entry else {},
            "effects": effects,
            "engines": engines,
        }
        (workspace_file := tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        return Mesh(workspace_file, flows={"flow": graph}, handlers=handlers, provider=provider)

    return create_mesh


def test_a_declared_agents_function_waits_for_an_approval_and_pays_for_each_response_once(create_mesh):
    async def delegate_task(state):
        return {"results": [await delegate(Capability("clerk", str, str), "Pay.")]}

    def respond(request):
        return request.tool_results[0] if request.tool_results else Reply(tool_calls=[tool_call])

    bank, tool_call = Bank(), ToolCall("wire_invoice", {"invoice": "A"})
    entry = {
        "agent": {"role": "Clerk", "tools": [{"function": f"{__name__}:wire_invoice"}]},
        "effects": ["wire"],
    }
    with (
        Provider(respond) as provider,
        create_mesh(entry, build_sequential_graph(delegate_task), bank.build_handlers(), provider) as mesh,
    ):
        run = mesh.start("flow", {})
        mesh.approve(run, **OFFICER)
        assert (run.output["results"], bank.transfers, len(provider.requests)) == (["transfer-1"], ["wire A"], 2)
        assert [event.detail["tool_name"] for event in run.events if "tool_name" in event.detail] == ["wire_invoice"]


def test_a_node_that_delegates_with_another_input_on_replay_stops_before_a_second_effect(create_mesh):
    bank, numbers = Bank(), itertools.count()

    async def delegate_task(state):
        return {"results": [await delegate(clerk, next(numbers))]}

    handlers = {clerk: lambda number, ctx: perform(pay, PAYMENT), **bank.build_handlers()}
    entry = {"handler": "replaced:handler", "effects": ["pay"]}
    with create_mesh(entry, build_sequential_graph(delegate_task), handlers) as mesh, pytest.raises(NotDeterministic):
        mesh.start("flow", {})
    assert bank.transfers == ["pay A"]


@pytest.mark.parametrize(("effects", "status"), [([wire], "completed"), ([pay, wire], "needs_attention")])
@pytest.mark.parametrize("entry", [{"handler": "replaced:handler", "effects": ["pay", "wire"]}, None])
def test_a_fallback_follows_a_timed_out_delegation_only_if_it_applied_nothing(create_mesh, entry, effects, status):
    async def delegate_with_fallback(state):
        try:
            async with asyncio.timeout(3600):
                return {"results": await delegate(clerk, "task")}
        except TimeoutError:
            return {"results": [await perform(pay, Payment(invoice="fallback"))]}

    async def handle_task(task, ctx):
        return [await perform(effect, PAYMENT) for effect in effects]

    bank = Bank()
    handlers = {clerk: handle_task, **bank.build_handlers()}
    with create_mesh(entry, build_sequential_graph(delegate_with_fallback), handlers) as mesh:
        run = mesh.start("flow", {})
        mesh.advance("2h")
        assert (run.status, bank.transfers) == (status, ["pay fallback" if status == "completed" else "pay A"])
        if status == "needs_attention":
            run.retry()
            mesh.approve(run, **OFFICER)
            assert (run.status, bank.transfers) == ("completed", ["pay A", "wire A"])


def test_a_repeated_delegation_that_changes_its_effect_stops_for_an_operator(create_mesh):
    bank, invoices = Bank(), iter("AABBB")

    async def handle_task(task, ctx):
        await perform(pay, Payment(invoice=next(invoices)))
        if bank.transfers == ["pay A"]:
            await perform(wire, PAYMENT)

    entry = {"handler": "replaced:handler", "effects": ["pay", "wire"]}
    with create_mesh(entry, FLOWS["retry"], {clerk: handle_task, **bank.build_handlers()}) as mesh:
        run = mesh.start("flow", {})
        with pytest.raises(NotDeterministic, match="with another input"):
            mesh.reject(run, **OFFICER)
        assert bank.transfers == ["pay A"]
        run.retry(release=True)
        assert (run.status, bank.transfers) == ("completed", ["pay A", "pay B"])


def test_a_retry_after_a_timeout_does_not_apply_a_delegations_effect_with_another_input(create_mesh):
    bank, invoices = Bank(), iter("AB")

    async def delegate_with_timeout(state):
        async with asyncio.timeout(3600):
            return {"results": await delegate(clerk, "task")}

    async def handle_task(task, ctx):
        return [await perform(pay, Payment(invoice=next(invoices))), await perform(wire, PAYMENT)]

    entry = {"handler": "replaced:handler", "effects": ["pay", "wire"]}
    handlers = {clerk: handle_task, **bank.build_handlers()}
    with create_mesh(entry, build_sequential_graph(delegate_with_timeout), handlers) as mesh:
        run = mesh.start("flow", {})
        mesh.advance("2h")
        with pytest.raises(NotDeterministic, match="with another input"):
            run.retry()
        assert bank.transfers == ["pay A"]


def test_a_model_that_calls_a_specialist_twice_causes_one_effect(create_mesh):
    bank, capability = Bank(), Capability("clerk", Payment, Any)
    handlers = {capability: lambda payment, ctx: perform(pay, payment), **bank.build_handlers()}
    agent = create_agent(ScriptedModel(), [capability_tool(capability)])
    with create_mesh({"handler": "replaced:handler", "effects": ["pay"]}, agent, handlers) as mesh:
        run = mesh.start("flow", build_input(*[[["clerk", {"invoice": "A"}]]] * 2))
        assert (run.status, bank.transfers) == ("completed", ["pay A"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"specialists": {"a": {"handler": "m:a", "effects": ["pya"]}}}, "there is no effect 'pya'"),
        ({"specialists": {"a": {"url": "http://127.0.0.1", "effects": ["pay"]}}}, "only a specialist with a `handler`"),
        ({"effects": {"pay": {"handler": "m:pay", "effects": ["pay"]}}}, "only a specialist with a `handler`"),
        ({"specialists": {"a": {"handler": "m:a", "effects": ["pay"]}}, "expose": ["a"]}, "only a flow can call it"),
    ],
)
def test_an_invalid_list_of_effects_is_rejected(fields, message):
    with pytest.raises(ValueError, match=message):
        Workspace.model_validate({"name": "test", "effects": {"pay": {"handler": "m:pay"}}} | fields)


def create_model_client(ctx):
    return openai.AsyncOpenAI(base_url=ctx.model.base_url, api_key=ctx.model.api_key, max_retries=0)


@pytest.mark.parametrize(("resending_attempt", "invoice"), [(1, "B"), (2, "A")])
def test_a_retry_gets_the_response_that_a_resending_client_received(resending_attempt, invoice):
    bank, invoices = Bank(), iter("ABC")

    async def handle_task(task, ctx):
        async with create_model_client(ctx) as client:
            for retry_count in range(2 if ctx.attempt == resending_attempt else 1):
                headers = {"x-stainless-retry-count": str(retry_count)}
                response = await client.responses.create(model="main", input="Which?", extra_headers=headers)
        await perform(pay, Payment(invoice=response.output_text))
        if ctx.attempt == 1:
            raise ConnectionError

    with (
        Provider(lambda request: next(invoices)) as provider,
        Mesh(flows=FLOWS, handlers={clerk: handle_task, **bank.build_handlers()}, provider=provider) as mesh,
    ):
        assert (mesh.start("once", {}).status, bank.transfers) == ("completed", [f"pay {invoice}"])


def test_a_response_id_is_valid_only_in_its_conversation():
    response_ids = [None]

    async def handle_task(task, ctx):
        async with create_model_client(ctx) as client:
            response = await client.responses.create(model="main", input="Hi.", previous_response_id=response_ids[-1])
        response_ids.append(response.id)

    with Provider() as provider, Mesh(flows=FLOWS, handlers={clerk: handle_task}, provider=provider) as mesh:
        runs = [mesh.start("once", {}, conversation_id=name) for name in ("first", "first", "second")]
        assert [run.status for run in runs] == ["completed", "completed", "failed"]
        assert "Previous response with id" in runs[2].error.message


@pytest.mark.parametrize(("effects", "expected_run_count"), [([pay], 1), ([], 2)])
def test_validation_repeats_a_specialist_with_no_entry_only_if_it_requested_no_effect(effects, expected_run_count):
    bank, call_ids = Bank(), set()

    async def handle_task(task, ctx):
        call_ids.add(ctx.delegation_id)
        return [await perform(effect, PAYMENT) for effect in effects]

    graph = build_sequential_graph(create_governed_node(Policy(validation=lambda output: False)))
    with Mesh(flows={"flow": graph}, handlers={clerk: handle_task, **bank.build_handlers()}) as mesh:
        assert "A policy refused the output" in mesh.start("flow", {}).output["results"][2]
    assert len(call_ids) == expected_run_count
