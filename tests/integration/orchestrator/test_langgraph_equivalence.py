"""Generated graphs and agents give LangGraph's result and effects on Recibo, with a park or a crash at each call."""

import asyncio
import functools

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from recibo import Capability, Effect, delegate, perform
from recibo.testing import Mesh
from tests.support.orchestrator.crashes import crash_after_each_call
from tests.support.orchestrator.generated_graphs import (
    Backend,
    GraphGenerator,
    compute_checksum,
    get_answer,
    remove_failure_notice,
)

QUICK_SEEDS = (1, 7, 10)
ALL_SEEDS = range(40)
MAX_RESUME_COUNT = 50
pay = Effect("pay", str, str)
compute = Capability("compute", str, str)
RECIBO_BACKEND = Backend(functools.partial(perform, pay), functools.partial(delegate, compute), is_upstream=False)


@functools.cache
def run_on_upstream(seed):
    """Return the log, the messages and the effects. LangGraph repeats an effect in a node that runs again."""
    effects = set()

    async def compute_result(label):
        return compute_checksum(label)

    async def apply_effect(label):
        effects.add(label)
        return compute_checksum(label)

    async def run_graph():
        graph, input = GraphGenerator(seed, Backend(apply_effect, compute_result, is_upstream=True)).build_flow()
        graph.checkpointer = InMemorySaver()
        answers = {}
        for _ in range(MAX_RESUME_COUNT):
            output = await graph.ainvoke(input, {"configurable": {"thread_id": "1"}})
            if "__interrupt__" not in output:
                return output
            # LangGraph can forget a node's answer when a `@task` of that node interrupts, so all answers are resent.
            answers |= {interrupt.id: get_answer(interrupt.value) for interrupt in output["__interrupt__"]}
            input = Command(resume=dict(answers))
        pytest.fail(f"Upstream LangGraph still interrupts after {MAX_RESUME_COUNT} resumes.")

    output = asyncio.run(run_graph())
    return output.get("log"), [(message.type, message.content) for message in output["messages"]], sorted(effects)


def run_on_recibo(seed, replay):
    effects = []

    async def apply_effect(label, ctx):
        effects.append(label)
        return compute_checksum(label)

    async def compute_result(label, ctx):
        return compute_checksum(label)

    graph, input = GraphGenerator(seed, RECIBO_BACKEND).build_flow()
    with Mesh(flows={"flow": graph}, handlers={pay: apply_effect, compute: compute_result}, replay=replay) as mesh:
        run = mesh.start("flow", input)
        while questions := run.questions:
            mesh.answer(get_answer(questions[-1].payload), questions[-1])
        output = run.output
    messages = [(message["type"], remove_failure_notice(message["content"])) for message in output["messages"]]
    return output.get("log"), messages, sorted(effects)


@pytest.mark.parametrize("mode", ["park", "crash"])
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow) for seed in ALL_SEEDS]
)
def test_a_generated_flow_matches_upstream_langgraph(seed, mode, monkeypatch):
    if mode == "crash":
        crash_after_each_call(monkeypatch)
    assert run_on_recibo(seed, replay=mode == "park") == run_on_upstream(seed)
