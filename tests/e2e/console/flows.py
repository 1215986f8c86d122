"""Flows that open questions and approvals, or that need an operator's action."""

import operator
import os
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, TypedDict

from kit import Done, Job, call_external_service, flow, pay, work
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel, Field, field_validator

from recibo import Applied, Approval, Effect, ask, delegate, effect, perform, run_flow, wait_for

MARKUP = '<img src=x onerror="document.title=1"><i>&amp;'


class Refund(BaseModel, frozen=True):
    order: str
    account: int = 9007199254740993
    amount: Annotated[Decimal, Field(gt=0, le=5000)] = Decimal("120.10")
    rate: float = 1.0
    note: Any = None


class Address(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def _validate_city(cls, city):
        if "<" in city:
            raise ValueError(f"we don't ship to {city}")
        return city


class Delivery(BaseModel):
    speed: Literal["slow", "fast", '<img src=x onerror="document.title=1"><i>&amp;']
    parcels: Annotated[int, Field(ge=1)]
    insured: bool
    address: Address
    days: list[int] = []
    names: list[str] = []
    by: date | None = None
    door: Annotated[str, Field(pattern="^[A-Z]$")] = "A"
    remark: Annotated[str | None, Field(title=f"Remark {MARKUP}", description=MARKUP)] = None


refund_approval = Approval(roles=["officer"], count=2, editable=["account", "amount", "rate", "note"], expires="3d")
refund = Effect("refund", Refund, Done, approval=refund_approval)
give_back = Effect("give-back", Applied[Job, Done], Done)


@effect(refund)
async def handle_refund(refund_input, ctx):
    ctx.progress(f"Sending {MARKUP}")
    return await call_external_service(
        "refund", "apply", Job(tag=refund_input.order, value=refund_input.model_dump(mode="json")), ctx
    )


@effect(give_back)
async def handle_give_back(applied, ctx):
    return await call_external_service("give-back", "apply", Job(tag=f"{applied.input.tag}-undo"), ctx)


class State(TypedDict, total=False):
    tag: str
    value: Any
    results: Annotated[list[Any], operator.add]


def build_sequence(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


async def review(state):
    return {"results": [(await delegate(work, Job(tag=state["tag"], value=state.get("value")))).serial]}


@flow
def refunds():
    async def send(state):
        return {"results": [(await perform(refund, Refund(order=state["tag"], note=state.get("value")))).serial]}

    return build_sequence(send=send)


@flow
def asks():
    async def choose(state):
        return {"value": (await ask(state["value"], Delivery, roles=["officer"])).model_dump(mode="json")}

    return build_sequence(choose=choose)


@flow
def pays():
    async def send(state):
        return {"value": (await perform(pay, Job(tag=state["tag"], value=state.get("value")))).serial}

    return build_sequence(send=send)


async def wait(state):
    await wait_for("go", Any)


@flow
def takes_keys():
    async def take_keys(state):
        first_key, second_key = state["value"]
        await perform(pay, Job(tag=first_key), key=first_key, undo=give_back)
        await wait_for("go", Any)
        await perform(pay, Job(tag=second_key), key=second_key, undo=give_back)

    return build_sequence(take_keys=take_keys)


@flow
def undoes():
    async def send(state):
        await perform(pay, Job(tag=state["tag"]), undo=give_back)

    return build_sequence(send=send, wait=wait)


@flow
def pays_and_reviews():
    async def send(state):
        await perform(pay, Job(tag=f"{state['tag']}-pay"))

    return build_sequence(send=send, review=review)


@flow
def diverges():
    async def send(state):
        await perform(pay, Job(tag=state["tag"], value=os.getpid()))
        await wait(state)
        await perform(pay, Job(tag=state["tag"]))

    return build_sequence(send=send)


@flow
def repeats():
    async def send(state):
        for _ in range(3):
            await perform(pay, Job(tag=state["tag"]))

    return build_sequence(send=send)


@flow
def grows():
    return build_sequence(wait=wait, **({"more": review} if "ADD_REVIEW_NODE" in os.environ else {}))


@flow
def reviews():
    return build_sequence(first=review, second=review)


@flow
def fans_out():
    def fan_out(state):
        return [Send("review", {"tag": state["tag"], "value": index}) for index in range(state["value"])]

    return StateGraph(State).add_node(review).add_conditional_edges(START, fan_out, ["review"])


@flow
def loop_and_join():
    """Build a graph with a loop, a join, a child execution and a node whose name is HTML markup."""

    async def child(state):
        await run_flow("reviews", {"tag": f"{state['tag']}-child", "value": state["value"]}, labels={MARKUP: MARKUP})

    graph = StateGraph(State).add_node("plan", lambda state: {}).add_node(MARKUP, review).add_node(child)
    graph.add_node("gather", lambda state: {}).add_edge(START, "plan").add_edge("plan", MARKUP)
    graph.add_edge("plan", "child").add_edge([MARKUP, "child"], "gather")
    return graph.add_conditional_edges("gather", lambda state: END, ["plan", "gather", END])
