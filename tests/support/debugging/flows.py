"""Flows with joins, parallel nodes, failures and children, whose steps the debugging tests inspect."""

import operator
from typing import Annotated, Any, TypedDict

from kit import Job, call_external_service, flow, pay, work
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from recibo import delegate, perform, run_flow, wait_for

DATABASE_URL = "postgres://app:hunter2@127.0.0.1/orders"


class State(TypedDict, total=False):
    tag: str
    amount: int
    log: Annotated[list[str], operator.add]


class Order(BaseModel):
    tag: str
    amount: int = 5


def build_graph(*edges, state=State, deferred=(), **nodes):
    """Each edge is `source target`, and `a+b target` is a join. A node that is not in `nodes` only logs its name."""
    builder, pairs = StateGraph(state), [edge.replace("start", START).split() for edge in edges]
    for name in dict.fromkeys(target for _, target in pairs):
        builder.add_node(name, nodes.get(name) or build_logging_node(name), defer=name in deferred)
    for source, target in pairs:
        builder.add_edge(source.split("+") if "+" in source else source, target)
    return builder


def build_logging_node(name):
    async def log_name(state):
        return {"log": [name]}

    return log_name


async def raise_error(state):
    card_number = "4111-" + state["tag"]
    try:
        raise KeyError(DATABASE_URL, {"password": "swordfish"})
    except KeyError as error:
        raise ValueError(f"The card has {len(card_number)} digits") from error


async def review(state):
    await delegate(work, Job(tag=state["tag"]))
    return {"log": ["review"]}


async def send_payment(state):
    await perform(pay, Job(tag=f"{state['tag']}-pay", value=state["amount"]))
    return {"log": [f"paid {state['amount']}"]}


async def wait_for_signal(state):
    await wait_for("go", Any)


@flow
def payment():
    async def add_fee(state):
        return {"amount": state.get("amount", 5) + 1}

    builder = StateGraph(State, input_schema=Order)
    builder.add_sequence([("price", add_fee), ("send", send_payment), ("review", review)])
    return builder.add_edge(START, "price")


@flow
def installments():
    async def pay_twice(state):
        for index in range(2):
            await send_payment(state | {"amount": state["amount"] + index})

    return build_graph("start send", send=pay_twice)


@flow
def reviewed_payment():
    return build_graph("start review", "review send", review=review, send=send_payment)


@flow
def gated_payment():
    """`review` makes no call, whose worker's late report would briefly keep a cancelled execution from being forked."""

    async def request_review(state):
        await call_external_service("gated-payment", "node", Job(tag=state["tag"]))

    return build_graph("start review", "review send", review=request_review, send=send_payment)


@flow
def join_beside_node():
    return build_graph("start a", "start b", "a+b join", "a other")


@flow
def failing_join():
    return build_graph("start a", "start b", "a+b join", "a other", join=raise_error, other=wait_for_signal)


@flow
def unreached_join():
    return build_graph("start a", "a+b join", "join b")


@flow
def deferred_node():
    return build_graph("start a", "a last", "a wait", deferred=["last"], wait=wait_for_signal)


@flow
def failing_sends():
    async def fail_after_review(state):
        await review(state)
        await raise_error(state)

    builder = StateGraph(State).add_node("item", build_logging_node("item")).add_node("fail", fail_after_review)
    return builder.add_conditional_edges(START, lambda state: [Send(name, state) for name in ("item", "item", "fail")])


async def wait_in_handler(state):
    if state.get("amount"):
        await wait_for_signal(state)
    return {"log": ["handled"]}


@flow
def handled_error():
    builder = build_graph("start wait", wait=wait_for_signal)
    return builder.add_node("risky", raise_error, error_handler=wait_in_handler).add_edge(START, "risky")


@flow
def failing_handler():
    return StateGraph(State).add_node("risky", raise_error, error_handler=raise_error).add_edge(START, "risky")


@flow
def fan_out():
    builder = StateGraph(State).add_node("review", review).add_node("audit", review)
    return builder.add_conditional_edges(
        START, lambda state: [Send("review" if index % 3 else "audit", state) for index in range(state["amount"])]
    )


@flow
def functional():
    @entrypoint()
    async def handle_order(order: dict) -> dict:
        await call_external_service("functional", "node", Job(tag=order["tag"]))
        return {"total": order["amount"]}

    return handle_order


@flow
def counter():
    async def increment(state):
        return {"amount": state["amount"] - 1, "log": [str(state["amount"])]}

    builder = StateGraph(State).add_node("count", increment).add_edge(START, "count")
    return builder.add_conditional_edges("count", lambda state: "count" if state["amount"] else END, ["count", END])


def extend_log(log, updates):
    return [*(log or []), *(item for update in updates for item in update)]


class DeltaState(TypedDict, total=False):
    tag: str
    log: Annotated[list[str], DeltaChannel(extend_log)]


@flow
def delta_log():
    return build_graph("start a", "a b", state=DeltaState)


@flow
def parent():
    async def run_child(state):
        await run_flow(state["log"][0], {"tag": state["tag"], "amount": 5})

    return build_graph("start child", child=run_child)


@flow
def child_then_review():
    async def run_child(state):
        await run_flow("unreached-join", {"tag": state["tag"]})

    return build_graph("start child", "child review", child=run_child, review=review)
