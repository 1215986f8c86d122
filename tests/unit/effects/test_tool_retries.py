"""A LangChain tool that runs again for the same tool call replays its durable calls."""

import asyncio
import contextlib
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.func import task
from langgraph.prebuilt import ToolNode

from recibo import blocking, delegate, perform, record, sleep
from recibo.testing import NotDeterministic
from recibo_orchestrator.deduplication import tool_retries
from recibo_orchestrator.execution import call_factory
from tests.support.effects.repeated_requests import (
    build_graph,
    check,
    notify,
    open_mesh,
    pay,
    pay_and_raise,
    pay_invoice,
    raise_connection_error,
)

PROMPT = {"messages": [{"role": "user", "content": "Pay."}]}


def build_tool_call(tool_call_id="call-1", **arguments):
    return {"type": "tool_call", "name": "settle", "id": tool_call_id, "args": arguments}


def build_tool(function):
    async def run_async(invoice: str = "A"):
        return await function()

    return StructuredTool.from_function(coroutine=run_async, name="settle", description="Pay an invoice.")


def build_sync_tool(function):
    def run_sync(invoice: str = "A"):
        return blocking(function())

    return StructuredTool.from_function(run_sync, name="settle", description="Pay an invoice.")


class SingleCallModel(BaseChatModel):
    _llm_type = "single-call"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        tool_calls = [] if messages[-1].type == "tool" else [build_tool_call()]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=tool_calls))])


def build_agent(tool, middleware=None):
    return create_agent(SingleCallModel(), [tool], middleware=[middleware or ToolRetryMiddleware(initial_delay=0)])


def build_retrying_graph(tool):
    async def run_tool(state):
        with contextlib.suppress(ConnectionError):
            await tool.with_retry(wait_exponential_jitter=False).ainvoke(build_tool_call())
        await sleep("1h")

    return build_graph(run_tool)


async def pay_in_subgraph():
    await build_graph(pay_invoice, raise_connection_error).compile().ainvoke({})


async def pay_in_finished_task():
    await task(pay_invoice)()
    await raise_connection_error()


async def pay_in_failing_task():
    await task(pay_and_raise)()


async def pay_in_nested_tool():
    await build_tool(pay_and_raise).ainvoke(build_tool_call("inner"))


@pytest.mark.parametrize(
    ("tool_factory", "body", "replay"),
    [
        (build_tool, pay_and_raise, True),
        (build_sync_tool, pay_and_raise, True),
        (build_sync_tool, pay_in_subgraph, False),
        (build_tool, pay_in_subgraph, True),
        (build_tool, pay_in_finished_task, True),
        (build_tool, pay_in_failing_task, False),
        (build_tool, pay_in_nested_tool, False),
    ],
)
def test_tool_retry_middleware_applies_the_effect_once(tool_factory, body, replay):
    with open_mesh(build_agent(tool_factory(body)), replay=replay) as (mesh, payments):
        assert "failed after 3 attempts" in mesh.start("main", PROMPT).output["messages"][-2]["content"]
    assert payments == ["A"]


def test_middleware_that_reruns_a_successful_tool_gets_the_recorded_results():
    @wrap_tool_call
    async def run_twice(request, handler):
        await handler(request)
        return await handler(request)

    async def notify_twice():
        message = str(await record("message", uuid4))
        return [await perform(notify, message), await perform(notify, message)]

    with open_mesh(build_agent(build_tool(notify_twice), run_twice)) as (mesh, payments):
        assert mesh.start("main", PROMPT).output["messages"][-2]["content"] == "[1, 2]"
    assert len(payments) == 2


async def pay_and_wait(state=None):
    await pay_invoice()
    await sleep("1h")


@pytest.mark.parametrize("body", [pay_and_wait, lambda: build_graph(pay_and_wait).compile().ainvoke({})])
def test_a_retry_after_a_timeout_replaces_only_the_withdrawn_call(body):
    @wrap_tool_call
    async def retry_on_timeout(request, handler):
        for _ in range(2):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(60):
                    return await handler(request)
        return await handler(request)

    with open_mesh(build_agent(build_tool(body), retry_on_timeout)) as (mesh, payments):
        run = mesh.start("main", PROMPT)
        mesh.advance("3h")
        assert (run.status, run.execution.attention, payments) == ("completed", None, ["A"])
        assert [call.state for call in run.calls if call.name == "sleep"] == ["cancelled", "cancelled", "completed"]


def test_a_retry_with_a_different_effect_input_stops_the_execution():
    async def pay_random_invoice():
        await perform(pay, str(uuid4()))
        await raise_connection_error()

    agent = build_agent(build_tool(pay_random_invoice))
    with open_mesh(agent, replay=False) as (mesh, payments), pytest.raises(NotDeterministic, match="is blocked"):
        mesh.start("main", PROMPT)
    assert len(payments) == 1


def test_a_loop_around_an_agent_gets_the_first_result():
    agent = create_agent(SingleCallModel(), [build_tool(pay_and_raise)])

    async def run_agent_twice(state):
        for _ in range(2):
            with contextlib.suppress(ConnectionError):
                await agent.ainvoke(PROMPT)

    with open_mesh(build_graph(run_agent_twice)) as (mesh, payments):
        run = mesh.start("main", {})
        assert (run.status, payments, run.calls[1].reuses) == ("completed", ["A"], run.calls[0].id)


def test_a_retry_may_fail_before_it_requests_the_effect():
    bodies = [pay_and_raise, raise_connection_error, raise_connection_error]
    with open_mesh(build_agent(build_tool(lambda: bodies.pop(0)())), replay=False) as (mesh, payments):
        assert mesh.start("main", PROMPT).status == "completed"
    assert (payments, bodies) == (["A"], [])


@pytest.mark.parametrize("tool_call_ids", [("call-1", "call-2"), ("call-1", "call-1")])
def test_parallel_tool_calls_with_identical_requests_apply_the_effect_once(tool_call_ids):
    retry = ToolRetryMiddleware(initial_delay=0)
    tool_node = ToolNode([build_tool(pay_and_raise)], awrap_tool_call=retry.awrap_tool_call)

    async def run_tools(state):
        await tool_node.ainvoke([build_tool_call(tool_call_id) for tool_call_id in tool_call_ids])

    with open_mesh(build_graph(run_tools)) as (mesh, payments):
        run = mesh.start("main", {})
        assert (run.status, [call.reuses for call in run.calls]) == ("completed", [None, run.calls[0].id])
    assert payments == ["A"]


def test_a_reused_tool_call_id_with_new_arguments_is_a_new_tool_call():
    async def run_tools(state):
        tool = build_tool(lambda: perform(notify, "A"))
        return {"results": [(await tool.ainvoke(build_tool_call(invoice=invoice))).content for invoice in "AB"]}

    with open_mesh(build_graph(run_tools)) as (mesh, _):
        assert mesh.start("main", {}).output == {"results": ["1", "2"]}


def test_a_coroutine_that_outlives_its_tool_run_makes_no_further_call():
    async def check_and_pay():
        await delegate(check, "A")
        await pay_invoice()

    async def fail_during_payment():
        payment = asyncio.create_task(check_and_pay())
        await delegate(check, "B")
        if not orphaned_tasks:
            orphaned_tasks.append(payment)
            await raise_connection_error()
        await payment

    orphaned_tasks = []
    with open_mesh(build_agent(build_tool(fail_during_payment)), replay=False) as (mesh, payments):
        assert mesh.start("main", PROMPT).status == "completed"
    assert payments == ["A"]


@pytest.mark.parametrize("body", [pay_and_raise, pay_in_subgraph, pay_in_finished_task])
def test_a_retry_recorded_in_format_1_replays_all_of_its_calls(monkeypatch, body):
    with open_mesh(build_retrying_graph(build_tool(body))) as (mesh, payments):
        with monkeypatch.context() as patch:
            patch.setattr(call_factory, "_STORAGE_FORMAT", None)
            patch.setattr(tool_retries, "_get_graph_task", lambda: None)
            patch.setattr(pay, "repeatable", True)
            run = mesh.start("main", {})
        call_ids = [call.id for call in run.calls]
        mesh.advance("1h")
        assert (run.status, [call.id for call in run.calls]) == ("completed", call_ids)
    assert len(payments) == 3


def test_tool_tracking_does_not_change_the_call_ids_of_a_first_attempt(monkeypatch):
    async def run_tools(state):
        await perform(notify, "A")
        for tool_call_id in ("call-1", "call-2"):
            await build_tool(lambda: perform(notify, "A")).ainvoke(build_tool_call(tool_call_id))
        await sleep("1h")

    with open_mesh(build_graph(run_tools)) as (mesh, payments):
        with monkeypatch.context() as patch:
            patch.setattr(tool_retries, "_get_graph_task", lambda: None)
            run = mesh.start("main", {})
        mesh.advance("1h")
        assert (run.status, len(payments)) == ("completed", 3)
