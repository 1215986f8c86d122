"""Flows that cover LangGraph's graph shapes, interrupts and conversations."""

import asyncio
import contextlib
import dataclasses
import itertools
import operator
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, TypedDict

from flow_helpers import (
    State,
    add_parallel_nodes,
    build_payment_node,
    build_sequence,
    build_subgraph_node,
    delegate_work,
    pay_repeatable,
    perform_payment,
    reach_pause_point,
    run_pause_node,
    send_node_request,
)
from kit import Done, Job, flow, pay, pay_approved, work
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, Field, field_validator

from recibo import CallFailed, Rejected, ask, delegate, perform, record

RETRY_POLICY = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=RuntimeError)

# Graph shapes. Each flow calls `reach_pause_point` once, and logs the labels of its payments.


@flow
def sends():
    async def pay_branch(state):
        label = await perform_payment(state["tag"], state["value"])
        if label == "b":
            await reach_pause_point(state["tag"])
        return {"log": [label]}

    graph = StateGraph(State).add_node(pay_branch).add_node(build_payment_node("z")).add_edge("pay_branch", "z")
    return graph.add_conditional_edges(
        START, lambda state: [Send("pay_branch", state | {"value": label}) for label in "aabc"]
    )


def build_payment_subgraph(effect=pay, **options):
    return build_sequence(
        build_payment_node("a", effect=effect),
        build_payment_node("b", pause_after=True, effect=effect),
        build_payment_node("c"),
    ).compile(**options)


@flow
def subgraph_as_node():
    return build_sequence(("inner", build_payment_subgraph()), build_payment_node("z"))


@flow
def subgraph_in_node():
    return build_sequence(build_subgraph_node(build_payment_subgraph()), build_payment_node("z"))


@flow
def subgraph_with_async_durability():
    return build_sequence(build_subgraph_node(build_payment_subgraph(), durability="async"), build_payment_node("z"))


@flow
def nested_subgraphs():
    middle = build_sequence(
        ("first", build_subgraph_node(build_sequence(build_payment_node("m")).compile())),
        build_subgraph_node(build_sequence(("deep", build_payment_subgraph())).compile()),
    )
    return build_sequence(build_subgraph_node(middle.compile()), build_payment_node("z"))


@flow
def same_subgraph_twice():
    inner = build_subgraph_node(build_sequence(build_payment_node("a", effect=pay_repeatable)).compile())

    async def invoke_twice(state):
        first = await inner(state)
        await reach_pause_point(state["tag"])
        return {"log": first["log"] + (await inner(state))["log"]}

    return build_sequence(invoke_twice)


@flow
def sync_nodes():
    inner = build_sequence(("uppercase", lambda state: {"value": state["log"][0].upper()})).compile()

    def invoke_sync_subgraph(state):
        return {"value": inner.invoke({"log": state["log"]})["value"]}

    async def pay_value(state):
        return {"log": [await perform_payment(state["tag"], state["value"])]}

    return build_sequence(build_payment_node("a"), invoke_sync_subgraph, run_pause_node, pay_value)


@flow
def loop():
    async def pay_iteration(state):
        label = await perform_payment(state["tag"], "a")
        if len(state["log"]) == 1:
            await reach_pause_point(state["tag"])
        return {"log": [label]}

    return build_sequence(pay_iteration).add_conditional_edges(
        "pay_iteration", lambda state: "pay_iteration" if len(state["log"]) < 3 else END
    )


@flow
def commands():
    async def pay_and_exit_subgraph(state):
        label = await perform_payment(state["tag"], "b")
        await reach_pause_point(state["tag"])
        return Command(graph=Command.PARENT, goto="z", update={"log": [label]})

    async def route(state):
        return Command(goto="invoke_subgraph", update={"log": [await perform_payment(state["tag"], "a")]})

    return (
        build_sequence(route)
        .add_node(build_subgraph_node(build_sequence(pay_and_exit_subgraph).compile()))
        .add_node(build_payment_node("z"))
    )


@flow
def calls_in_edges():
    async def route_from_start(state):
        return await delegate_work(state["tag"], "a")

    async def route_after_payment(state):
        route = await delegate_work(state["tag"], "z")
        await reach_pause_point(state["tag"])
        return route

    graph = StateGraph(State).add_node(build_payment_node("a")).add_node(build_payment_node("z"))
    return graph.add_conditional_edges(START, route_from_start).add_conditional_edges("a", route_after_payment)


@flow
def retried():
    attempt_counter = itertools.count()

    async def fail_first_attempt(state, runtime):
        labels = [await perform_payment(state["tag"], "a", effect=pay_repeatable) for _ in range(2)]
        if runtime.execution_info.node_attempt == 1:
            raise RuntimeError(next(attempt_counter))
        await reach_pause_point(state["tag"])
        return {"log": labels}

    return build_sequence(fail_first_attempt, retry_policy=RETRY_POLICY)


class DeclinedError(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined: {code}")
        self.code = code


async def pay_and_raise(state):
    await perform_payment(state["tag"], "a")
    raise DeclinedError(code="undo")


@flow
def error_handler():
    async def handle_error(state, error: NodeError):
        await reach_pause_point(state["tag"])
        assert isinstance(error.error, DeclinedError)
        return {"log": ["a", await perform_payment(state["tag"], error.error.code)]}

    return build_sequence(pay_and_raise, error_handler=handle_error)


finished_events = defaultdict(asyncio.Event)


async def pause_after_sibling(state):
    """Pause after a sibling node has finished. The second `record` commits that sibling's writes."""
    await record("finished", finished_events[state["tag"]].wait)
    await record("committed", dict)
    await reach_pause_point(state["tag"])


@flow
def finished_error_handler():
    async def handle_error(state):
        label = await perform_payment(state["tag"], "undo", str(uuid.uuid4()))
        finished_events[state["tag"]].set()
        return {"log": ["a", label]}

    return add_parallel_nodes(build_sequence(pay_and_raise, error_handler=handle_error), pause_after_sibling)


class PydanticState(BaseModel):
    tag: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    done: Done | None = None
    log: Annotated[list[str], operator.add] = []


@dataclasses.dataclass
class DataclassState:
    tag: str
    id: uuid.UUID | None = None
    done: Done | None = None
    log: Annotated[list[str], operator.add] = dataclasses.field(default_factory=list)


def build_attribute_state_graph(state_type):
    async def delegate_id(state):
        return {"done": await delegate(work, Job(tag=f"{state.tag}/work", value=str(state.id)))}

    async def pay_and_check_types(state):
        label = await perform_payment(state.tag, "a", str(state.id))
        await reach_pause_point(state.tag)
        assert (type(state), type(state.done), state.done.value) == (state_type, Done, str(state.id))
        return {"log": [label]}

    return build_sequence(delegate_id, pay_and_check_types, state=state_type)


@flow
def pydantic_state():
    return build_attribute_state_graph(PydanticState)


@flow
def dataclass_state():
    return build_attribute_state_graph(DataclassState)


class ChatState(MessagesState):
    tag: str
    log: list


@flow
def messages():
    def add_initial_messages(state):
        return {"messages": [("user", "a"), AIMessage("", tool_calls=[{"name": "b", "args": {}, "id": "1"}])]}

    async def pay_for_messages(state):
        user_message, ai_message = state["messages"]
        labels = [
            await perform_payment(state["tag"], label, user_message.id)
            for label in (user_message.content, ai_message.tool_calls[0]["name"])
        ]
        await reach_pause_point(state["tag"])
        return {"log": labels}

    return build_sequence(add_initial_messages, pay_for_messages, state=ChatState)


class DeltaState(TypedDict, total=False):
    tag: str
    log: Annotated[list, DeltaChannel(lambda log, writes: [*log, *itertools.chain(*writes)], snapshot_frequency=3)]


@flow
def delta_channel():
    return build_sequence(
        *map(build_payment_node, "abcd"),
        build_payment_node("e", pause_after=True),
        build_payment_node("f"),
        state=DeltaState,
    )


@task
async def pay_task(tag, label):
    return await perform_payment(tag, label, effect=pay_repeatable)


@task
def convert_to_uppercase(label):
    return label.upper()


@task
async def pay_twice(tag):
    first = await pay_task(tag, "c")
    await reach_pause_point(tag)
    return [first, await pay_task(tag, "c")]


@flow
def functional():
    @entrypoint()
    async def main(input):
        tag = input["tag"]
        labels = await asyncio.gather(pay_task(tag, "a"), pay_task(tag, await convert_to_uppercase("b")))
        return {"log": [*labels, *await pay_twice(tag)]}

    return main


@flow
def task_that_outlasts_its_node():
    @task
    async def pay_after_work(tag):
        await delegate_work(tag, "work")
        await perform_payment(tag, "a")
        finished_events[tag].set()

    async def start_task(state):
        pay_after_work(state["tag"])
        return {"log": ["a"]}

    return add_parallel_nodes(StateGraph(State), start_task, pause_after_sibling)


@flow
def recorded():
    async def run_node(state):
        async def produce_value():
            await send_node_request(state["tag"], "produce")
            return uuid.uuid4(), datetime.now(UTC)

        key, timestamp = await record("key", produce_value)
        label = await perform_payment(
            state["tag"], "a", [key.hex, timestamp.isoformat(), str(await record("other", uuid.uuid4))]
        )
        await reach_pause_point(state["tag"])
        return {"log": [label]}

    return build_sequence(run_node)


@flow
def catches_everything():
    async def run_node(state):
        tag, log = state["tag"], [await perform_payment(state["tag"], "a")]
        try:
            log += await asyncio.gather(
                perform_payment(tag, "b"),
                build_subgraph_node(build_payment_subgraph(pay_repeatable))(state),
                return_exceptions=True,
            )
        except Exception:
            await send_node_request(tag, "caught")
            log.append(await perform_payment(tag, "undo"))
        finally:
            log.append(await perform_payment(tag, "finally"))
        return {"log": [*log[:2], *log[2]["log"], *log[3:]]}

    async def handle_error(state):
        await send_node_request(state["tag"], "caught")

    return add_parallel_nodes(build_sequence(run_node, error_handler=handle_error), build_payment_node("z"))


# Questions


def ask_two_questions(state):
    return {"log": [interrupt("first"), interrupt("second")]}


async def ask_between_payments(state):
    await perform_payment(state["tag"], "a")
    first = interrupt("first")
    await perform_payment(state["tag"], "b")
    return {"log": [first, interrupt("second")]}


def build_sync_subgraph_node(subgraph):
    return "in_thread", lambda state: {"log": subgraph.invoke({"tag": state["tag"]})["log"]}


@flow
def interrupts_in_node():
    return build_sequence(ask_between_payments)


@flow
def interrupts_in_sync_node():
    return build_sequence(build_payment_node("a"), build_payment_node("b"), ask_two_questions)


@flow
def interrupts_in_subgraph():
    return build_sequence(build_subgraph_node(build_sequence(ask_between_payments).compile()))


@flow
def interrupts_in_sync_subgraph():
    return build_sequence(
        build_payment_node("a"),
        build_payment_node("b"),
        build_sync_subgraph_node(build_sequence(ask_two_questions).compile()),
    )


@flow
def interrupts_in_task():
    ask_task = task(ask_between_payments)

    @entrypoint()
    async def main(input):
        return await ask_task(input)

    return main


def build_multi_step_subgraph():
    return build_sequence(*((f"step{n}", lambda state, n=n: {"log": [interrupt(n)]}) for n in range(4))).compile()


@flow
def steps_in_subgraph():
    return build_sequence(build_subgraph_node(build_multi_step_subgraph()))


@flow
def steps_in_sync_subgraph():
    return build_sequence(build_sync_subgraph_node(build_multi_step_subgraph()))


@flow
def unsaved_sync_subgraph():
    return build_sequence(build_sync_subgraph_node(build_sequence(ask_two_questions).compile(checkpointer=False)))


@flow
def interrupt_beside_work():
    async def run_work(state):
        return {"value": await delegate_work(state["tag"], "work")}

    return add_parallel_nodes(StateGraph(State), ask_two_questions, run_work)


class EvenNumber(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def validate_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number


def interrupt_for_even_number(state):
    return {"log": [interrupt("first"), interrupt("number?", response_schema=EvenNumber).number, interrupt("last")]}


@flow
def typed_ask():
    async def run_node(state):
        return {"log": [await ask("first", str), (await ask("number?", EvenNumber)).number, await ask("last", str)]}

    return build_sequence(run_node)


@flow
def typed_interrupt():
    return build_sequence(interrupt_for_even_number)


@flow
def typed_interrupt_in_sync_subgraph():
    return build_sequence(build_sync_subgraph_node(build_sequence(interrupt_for_even_number).compile()))


@flow
def record_beside_question():
    async def run_node(state):
        return {
            "log": await asyncio.gather(
                record("slow", lambda: send_node_request(state["tag"], "slow")), ask("go?", str)
            )
        }

    return build_sequence(run_node)


@flow
def approvals_in_a_loop():
    async def run_node(state):
        for round_index in range(3):
            await perform_payment(state["tag"], "notice", effect=pay_repeatable)
            with contextlib.suppress(Rejected):
                await perform(pay_approved, Job(tag=f"{state['tag']}/payment"))
                return {"value": round_index}
        return None

    return build_sequence(run_node)


@flow
def interrupts_in_a_loop():
    def ask_for_approval(state):
        return Command(goto=END if interrupt("ok?") else "notice")

    return build_sequence(build_payment_node("notice"), ask_for_approval)


@flow
def parallel_approvals():
    async def pay_branch(state):
        try:
            await perform(pay_approved, Job(tag=f"{state['tag']}/{state['value']}"))
        except Rejected as rejected:
            return {"log": [rejected.message]}
        return {"log": [state["value"]]}

    graph = StateGraph(State).add_node(pay_branch)
    return graph.add_conditional_edges(
        START, lambda state: [Send("pay_branch", state | {"value": label}) for label in "abc"]
    )


# Conversations and failures


async def run_turn(state):
    label = await delegate_work(state["tag"], "work")
    await reach_pause_point(state["tag"])
    return {"log": [f"{label} {state['tag'][-1]}"]}


def open_turn(state):
    return {"log": [f"open {state['tag'][-1]}"]}


@flow
def turns():
    return build_sequence(open_turn, run_turn)


@flow
def delta_turns():
    return build_sequence(open_turn, run_turn, state=DeltaState)


@flow
def functional_turns():
    @entrypoint()
    async def main(input, *, previous):
        return {"log": [*(previous or {"log": []})["log"], *open_turn(input)["log"], *(await run_turn(input))["log"]]}

    return main


@flow
def question_beside_work():
    async def run_work(state):
        await perform_payment(state["tag"], "a")
        return {"log": [await delegate_work(state["tag"], "work")]}

    async def ask_question(state):
        return {"log": [await ask("go?", str)]}

    return add_parallel_nodes(StateGraph(State), run_work, ask_question)


@flow
def failed_call_handled():
    async def run_node(state):
        await perform(pay, Job(tag=f"{state['tag']}/a"))

    async def handle_error(state, error: NodeError):
        await reach_pause_point(state["tag"])
        return {"log": [isinstance(error.error, CallFailed), error.error.category, error.error.message]}

    return build_sequence(run_node, error_handler=handle_error)
