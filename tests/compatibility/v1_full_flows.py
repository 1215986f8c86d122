"""The graphs that the executions in `v1_full.sql` run on. Their nodes, calls and class names must not change."""

import asyncio
import operator
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from kit import Done, Job, call_external_service, flow, pay, pay_again, pay_lookup, work
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel

from recibo import (
    AgenticLoopPlan,
    Applied,
    Approval,
    Breaker,
    Budget,
    CallFailed,
    Capability,
    CompositePlan,
    CritiquePlan,
    DeliberationPlan,
    Effect,
    MapReducePlan,
    Participant,
    PeerReview,
    Policy,
    ResearchOutput,
    SubRun,
    VotePlan,
    WorkflowPlan,
    ask,
    delegate,
    effect_tool,
    governed,
    perform,
    record,
    run_flow,
    sleep,
    wait_for,
)


class Refund(BaseModel, frozen=True):
    tag: str
    value: Any = None
    amount: Decimal = Decimal(500)


refund = Effect(
    "refund",
    Refund,
    Done,
    attempts=4,
    approval=Approval(
        roles=["officer"],
        expires="3650d",
        count=2,
        threshold=("amount", 100),
        editable=["amount"],
        escalate_after=1,
        escalate_to=["operator"],
    ),
)
analyst = Participant("analyst", contribution=ResearchOutput, review=PeerReview)
critic = Participant("critic")
assistant = Capability("assistant", str, str)


class State(TypedDict, total=False):
    tag: str
    result: Any
    errors: list[Any]
    applied: Applied[Job, Done]
    log: Annotated[list[str], operator.add]


async def pay_for(state, suffix, **options):
    return await perform(pay, Job(tag=f"{state['tag']}/{suffix}"), **options)


async def finish(state):
    await pay_for(state, "last")
    return {"log": ["finished"]}


def build_sequence(*nodes):
    return StateGraph(State).add_sequence([*nodes, finish]).add_edge(START, nodes[0].__name__)


async def wait(state):
    """Apply one effect, then make the call that the first segment of the tag selects."""
    tag = state["tag"]
    await pay_for(state, "first", key=tag)
    match tag.partition("/")[0]:
        case "delegation" | "running-delegation" | "revived-child":
            result = (await delegate(work, Job(tag=f"{tag}/call"))).tag
        case "effect" | "in-doubt" | "resolved" | "cleared":
            result = (await pay_for(state, "call")).tag
        case "queued-effect":
            result = (await perform(refund, Refund(tag=f"{tag}/call", amount=Decimal("99.90")))).tag
        case "lookup":
            result = (await perform(pay_lookup, Job(tag=f"{tag}/call"))).tag
        case "approval" | "approved":
            result = str((await perform(refund, Refund(tag=f"{tag}/call"), with_input=True)).input.amount)
        case "question":
            result = str(await ask({"text": "How much?"}, Decimal, roles=["officer"], expires="3650d"))
        case "interrupt":
            result = [interrupt("First?"), interrupt("Second?")]
        case "signal":
            result = await wait_for("go", str, timeout="3650d")
        case "encrypted":
            result = [await record("secret", lambda: "plaintext-marker"), await wait_for("go", str)]
        case "timer":
            result = await sleep(60)
        case "child" | "revived":
            child_tag = "signal/child" if tag == "child" else "revived-child"
            result = (await run_flow("calls", {"tag": child_tag}, labels={"tag": child_tag}))["result"]
        case "key-holder" | "key-wait":
            result = (await perform(pay, Job(tag="shared-key"), key="shared-key")).tag
        case "key-reuse":
            result = (await perform(pay, Job(tag="signal/first"), key="signal")).tag
        case "repeated":
            serials = [(await pay_for(state, "same")).serial, (await pay_for(state, "same")).serial]
            await wait_for("go", str)
            result = [serials[0] < serials[1], (await pay_for(state, "same")).tag]
        case "undo" | "failed-undo":
            await pay_for(state, "undoable", undo=pay_again)
            result = await wait_for("go", str)
        case "approved-undo":
            await perform(refund, Refund(tag=f"{tag}/undoable", amount=Decimal(1)), undo=refund)
            result = await wait_for("go", str)
        case "governed":
            policy = Policy(budget=Budget(tokens=1000, usd=Decimal("0.25")), breaker=Breaker(failures=7, reset=9))
            with governed(policies=[policy, Policy(validation=lambda output: True, timeout=45)]):
                result = [await delegate(assistant, "Hello"), await wait_for("go", str)]
    return {"result": result}


@flow
def calls():
    return build_sequence(wait)


@flow
def errors():
    async def catch(state):
        applied, caught = await pay_for(state, "first", key="conflict", with_input=True), []
        for make_call in (
            lambda: delegate(work, Job(tag="errors/failed")),
            lambda: perform(refund, Refund(tag="errors/rejected")),
            lambda: wait_for("never", str, timeout=0.1),
            lambda: pay_for(state, "conflict", key="conflict"),
        ):
            try:
                await make_call()
            except CallFailed as error:
                caught.append(error)
        return {"applied": applied, "errors": [*caught, caught[0].error, KeyError("missing")]}

    async def describe(state):
        await wait_for("go", str)
        described = [[type(error).__name__, getattr(error, "category", None)] for error in state["errors"]]
        return {"errors": [], "result": [*described, type(state["applied"].output).__name__]}

    return build_sequence(catch, describe)


async def pay_and_wait(state):
    await pay_for(state, "waiting")
    return {"result": await wait_for("go", str)}


async def pay_first(state):
    await pay_for(state, "first")
    return {}


_inner = StateGraph(State).add_sequence([pay_first, pay_and_wait]).add_edge(START, "pay_first").compile()


@flow
def subgraph_node():
    return StateGraph(State).add_sequence([("inner", _inner), finish]).add_edge(START, "inner")


@flow
def subgraph_call():
    async def invoke_twice(state):
        await pay_for(state, "outer")
        first = await _inner.ainvoke({"tag": f"{state['tag']}/1"})
        second = await _inner.ainvoke({"tag": f"{state['tag']}/2"})
        return {"result": [first["result"], second["result"]]}

    return build_sequence(invoke_twice)


@task
async def paying_task(tag):
    return (await perform(pay, Job(tag=tag))).tag


@task
async def waiting_task(tag):
    return (await pay_and_wait({"tag": tag}))["result"]


async def run_tasks(state):
    tag = state["tag"]
    first = await paying_task(f"{tag}/first")
    return {"result": [first, *await asyncio.gather(paying_task(f"{tag}/parallel"), waiting_task(tag))]}


@flow
def task_in_node():
    return build_sequence(run_tasks)


@flow
def task_in_entrypoint():
    @entrypoint()
    async def main(state):
        return await run_tasks(state) | await finish(state)

    return main


class ScriptedModel(BaseChatModel):
    """Requests one tool, then two tools in parallel, then one more, and then answers."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        turns = [[("pay", "first")], [("pay", "parallel"), ("refund", "call")], [("pay", "last")], []]
        tools = turns[sum(message.type == "ai" for message in messages)]
        tool_calls = [{"name": name, "args": {"tag": f"agent/{suffix}"}, "id": suffix} for name, suffix in tools]
        message = AIMessage("" if tools else "Done.", tool_calls=tool_calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


@flow
def agent():
    return create_agent(ScriptedModel(), [effect_tool(pay), effect_tool(refund)])


class ChatState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


@dataclass
class ChatContext:
    caller: str


@flow
def chat():
    async def reply(state, runtime):
        text, namespace = state["messages"][-1].content, ("facts", runtime.context.caller)
        await perform(pay, Job(tag=f"chat/{text}"))
        await call_external_service("chat", "node", Job(tag=f"chat/{text}/node"))
        await runtime.store.aput(namespace, text, {"fact": text})
        facts = sorted(item.value["fact"] for item in await runtime.store.asearch(namespace))
        return {"messages": [AIMessage(",".join(facts))]}

    return StateGraph(ChatState, context_schema=ChatContext).add_node(reply).add_edge(START, "reply")


@flow
def deliberation():
    return DeliberationPlan(topic="Topic", participants=[analyst, critic], max_rounds=2)


@flow
def loop():
    return AgenticLoopPlan(goal="Goal", router=critic, participants=[analyst], timeout="3650d")


@flow
def critique():
    return CritiquePlan(topic="Topic", drafter=analyst, critic=critic)


@flow
def vote():
    return VotePlan(topic="Topic", voters=[analyst, critic], options=["yes", "no"])


@flow
def workflow():
    return WorkflowPlan(steps=[vote, critique], fan_out=True)


@flow
def map_reduce():
    return MapReducePlan(mapper=work, concurrency=2)


@flow
def composite():
    plans = {"loop": loop, "deliberation": deliberation, "vote": vote, "critique": critique}
    return CompositePlan(runs=[SubRun(plan, input_key="input", output_key=key) for key, plan in plans.items()])
