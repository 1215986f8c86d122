"""Agents, chat models and synchronous nodes on the in-memory test mesh."""

import re
import threading
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph

from recibo import Approval, Capability, Effect, ask, blocking, chat_model, delegate, effect_tool, sleep
from recibo.testing import Mesh
from recibo_contracts.errors import InvalidPayload
from recibo_platform.runtime import executors
from recibo_testing.fake_provider.server import Provider, Reply, ToolCall
from tests.support.paths import REPOSITORY_ROOT
from tests.support.waiting import wait_until

GUIDE_PATH = REPOSITORY_ROOT / "docs/guides/langgraph-projects.md"
double = Capability("double", int, int)


class State(TypedDict, total=False):
    value: int


def test_the_agent_in_the_docs_refunds_once_it_is_approved(tmp_path):
    page, payments = GUIDE_PATH.read_text(), []
    (tmp_path / "agent.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "recibo.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    exec((tmp_path / "agent.py").read_text(), agent := {"__name__": __name__})
    handlers = {agent["refund"]: lambda refund, ctx: payments.append(refund.cents) or "paid"}

    def generate_reply(request):
        calls = [ToolCall("refund", {"order": "17", "cents": 500})]
        return request.tool_results[0] if request.tool_results else Reply(tool_calls=calls)

    with (
        Provider(generate_reply) as provider,
        Mesh(tmp_path / "recibo.yaml", flows={"support": agent["graph"]}, handlers=handlers, provider=provider) as mesh,
    ):
        run = mesh.start("support", {"messages": [{"role": "user", "content": "Refund 17."}]})
        assert (run.status, payments) == ("waiting", [])
        mesh.approve()
        assert (run.output["messages"][-1]["content"], payments) == ("paid", [500])
    assert provider.requests[0].body["tools"][0]["function"]["description"] == "Pay an order's money back."


def test_sync_middleware_runs_in_a_thread():
    class UppercaseMiddleware(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return (message := handler(request)).model_copy(update={"content": message.content.upper()})

        def wrap_model_call(self, request, handler):
            return handler(request.override(system_prompt="Be brief."))

    pay, payments = Effect("pay", int, str, approval=Approval(roles=["support"])), []
    flows = {"agent": create_agent(chat_model(), [effect_tool(pay)], middleware=[UppercaseMiddleware()])}

    def generate_reply(request):
        return request.tool_results[0] if request.tool_results else Reply(tool_calls=[ToolCall("pay", {"input": 5})])

    with (
        Provider(generate_reply) as provider,
        Mesh(
            flows=flows, handlers={pay: lambda cents, ctx: payments.append(cents) or "paid"}, provider=provider
        ) as mesh,
    ):
        run = mesh.start("agent", {"messages": [{"role": "user", "content": "Pay."}]})
        mesh.approve()
        assert (run.output["messages"][-1]["content"], payments) == ("PAID", [5])
    assert len(provider.seen("Be brief.")) == 2


def test_a_sync_node_blocks_on_a_delegation_a_question_and_a_timer():
    def node(state):
        value = blocking(delegate(double, blocking(ask("How many?", int))))
        blocking(sleep("3d"))
        return {"value": value + int(chat_model().invoke("One?").content)}

    flows = {"plain": StateGraph(State).add_node(node).add_edge(START, "node")}
    handlers = {double: lambda value, ctx: 2 * value}
    for replay in (True, False):
        with (
            Provider(lambda request: "1") as provider,
            Mesh(flows=flows, handlers=handlers, provider=provider, replay=replay) as mesh,
        ):
            run = mesh.start("plain")
            mesh.answer(4)
            mesh.advance("3d")
            assert run.output == {"value": 9}


def test_a_sync_entrypoint_waits_for_sync_tasks_and_parking_releases_its_thread():
    active_calls = []

    @task
    def double_value(value):
        return blocking(delegate(double, value))

    @entrypoint()
    def both(value):
        active_calls.append(value)
        try:
            return [future.result() for future in [double_value(value), double_value(value + 1)]]
        finally:
            active_calls.pop()

    with Mesh(flows={"both": both}, handlers={double: lambda value, ctx: 2 * value}) as mesh:
        assert mesh.start("both", 1).output == [2, 4]
        wait_until(lambda: not active_calls, 10)


def test_idle_executor_threads_exit(monkeypatch):
    monkeypatch.setattr(executors, "IDLE_TIMEOUT_SECONDS", 0.01)
    pool, barrier = executors.DaemonThreadPoolExecutor(), threading.Barrier(5)
    futures = [pool.submit(lambda: (barrier.wait(), threading.current_thread())[1]) for _ in range(5)]
    wait_until(lambda: not any(future.result().is_alive() for future in futures))
    assert pool.submit(lambda: 1).result() == 1


def test_an_answer_that_is_invalid_for_the_review_middleware_is_rejected():
    def greet(name: str) -> str:
        """Greet a person."""
        return f"Hello, {name}."

    def generate_reply(request):
        return request.tool_results[0] if request.tool_results else Reply(tool_calls=[ToolCall("greet", {"name": "A"})])

    review = HumanInTheLoopMiddleware({"greet": {"allowed_decisions": ["approve", "edit"]}})
    flows = {"agent": create_agent(chat_model(), [greet], middleware=[review])}
    edit = {"type": "edit", "edited_action": {"name": "greet", "args": {"name": "Bo"}}}
    invalid_decisions = [
        [],
        [edit, edit],
        [{"type": "reject"}],
        [{"type": "edit"}],
        [edit | {"edited_action": {}}],
        ["approve"],
    ]
    invalid_decisions.append([edit | {"edited_action": {"name": "gret", "args": {}}}])
    with Provider(generate_reply) as provider, Mesh(flows=flows, provider=provider) as mesh:
        run = mesh.start("agent", {"messages": [{"role": "user", "content": "Greet."}]})
        for answer in ["yes", {"type": "approve"}, *({"decisions": decisions} for decisions in invalid_decisions)]:
            with pytest.raises(InvalidPayload, match="The answer is not valid"):
                mesh.answer(answer)
        mesh.answer({"decisions": [edit]})
        assert "Hello, Bo." in run.output["messages"][-1]["content"]
