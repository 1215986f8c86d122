"""Three releases of a workspace, selected by RELEASE. "new" changes graphs; "incompatible" breaks stored types."""

import operator
import os
import sys
from typing import Annotated, Any, TypedDict

from kit import Job, flow, pay, pay_approved
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel, create_model

from recibo import Approval, Capability, Effect, delegate, effect, perform, record, specialist, wait_for

IS_NEW_RELEASE = os.environ.get("RELEASE") == "new"
IS_INCOMPATIBLE_RELEASE = os.environ.get("RELEASE") == "incompatible"


class State(TypedDict, total=False):
    tag: str
    value: Any
    log: Annotated[list, operator.add]


def create_logging_node(name):
    async def node(state):
        if name.startswith("wait"):
            await wait_for("go", Any)
        return {"log": [name]}

    return node


def build_graph(*edges, **nodes):
    """Build a graph from edges of the form `a b`, or `a+b c` for a join.

    A node that is not in `nodes` logs its name. If the name starts with "wait", the node first waits for a signal.
    """
    graph = StateGraph(State)
    for name in {name for edge in edges for name in edge.replace("+", " ").split()} - {"start"}:
        graph.add_node(name, nodes.get(name) or create_logging_node(name))
    for source, target in map(str.split, edges):
        graph.add_edge(source.split("+") if "+" in source else source.replace("start", START), target)
    return graph


# Graphs that change

first_version = build_graph("start wait", "wait old")


@flow
def drains():
    return build_graph("start wait", "wait new") if IS_NEW_RELEASE else first_version


@flow
def side_by_side():
    return build_graph("start wait", "wait new") if IS_NEW_RELEASE else first_version


@flow
def renamed():
    return build_graph("start wait_renamed" if IS_NEW_RELEASE else "start wait")


@flow
def rejoined():
    return (
        build_graph("start a", "start b", "a+b wait") if IS_NEW_RELEASE else build_graph("start a", "start b", "a wait")
    )


@flow
def join_on_ancestor():
    return build_graph("start a", "a wait", "a+wait last" if IS_NEW_RELEASE else "wait last")


@flow
def join_on_sibling():
    return build_graph("start a", "start wait", "a+wait last" if IS_NEW_RELEASE else "wait last")


@flow
def partial_join():
    return build_graph("start a", "start b", "b wait", "a+wait other" if IS_NEW_RELEASE else "a+wait last")


@flow
def partial_join_compatible():
    return build_graph("start a", "start b", "b wait", "a+wait last", *["last new"] * IS_NEW_RELEASE)


def build_send_graph(target, *edges):
    graph = build_graph("start a", f"{target} last", *edges)
    return graph.add_conditional_edges("a", lambda state: [Send(target, {})], [target])


@flow
def pending_send():
    return build_send_graph("wait_renamed" if IS_NEW_RELEASE else "wait")


@flow
def pending_send_compatible():
    return build_send_graph("wait", *["last new"] * IS_NEW_RELEASE)


@flow
def nested():
    return build_graph(
        "start inner", inner=build_graph("start wait", "wait new" if IS_NEW_RELEASE else "wait old").compile()
    )


@flow
def approved():
    async def pays(state):
        await perform(pay_approved, Job(tag=state["tag"]))
        return {"log": ["paid"]}

    return build_graph("start pays", "pays new" if IS_NEW_RELEASE else "pays old", pays=pays)


# Contracts that change


def create_payload_model(name, extra):
    added_fields = {"memo": (str, "new")} if IS_NEW_RELEASE else {"memo": (str, ...)} if IS_INCOMPATIBLE_RELEASE else {}
    return create_model(name, __module__=__name__, __config__={"extra": extra}, text=(str, ...), **added_fields)


Lenient, Strict = create_payload_model("Lenient", "ignore"), create_payload_model("Strict", "forbid")
review = Capability("review", Lenient, Lenient)
post = Effect("post", Strict, Strict, approval=Approval(roles=["officer"]))


@specialist(review)
async def handle_review(payload, ctx):
    return payload


@effect(post)
async def handle_post(payload, ctx):
    return payload


@flow
def contracts():
    async def calls(state):
        reviewed = await delegate(review, Lenient(text=state["tag"]))
        posted = await perform(post, Strict(text=reviewed.text))
        await wait_for("go", Any)
        return {"value": posted}

    return build_graph("start calls", calls=calls)


@flow
def undoable():
    async def posts(state):
        await perform(pay_approved, Job(tag=state["tag"]), undo=pay)

    return build_graph("start posts", "posts wait", posts=posts)


# State that changes

if not IS_INCOMPATIBLE_RELEASE:

    class Retired(BaseModel):
        number: int


def create_retired_value():
    return sys.modules[__name__].Retired(number=1)


@flow
def stores_model():
    return build_graph("start write", "write wait", write=lambda state: {"value": create_retired_value()})


@flow
def stores_model_in_subgraph():
    return build_graph("start inner", inner=stores_model.compile())


@flow
def records():
    async def node(state):
        await record("recorded", create_retired_value)
        await wait_for("go", Any)

    return build_graph("start node", node=node)


class ModelledInput(TypedDict):
    tag: int if IS_INCOMPATIBLE_RELEASE else str


@flow
def modelled():
    state = create_model("Modelled", tag=(Any, ...), log=(list, []), memo=(str, ... if IS_INCOMPATIBLE_RELEASE else ""))
    return (
        StateGraph(state, input_schema=ModelledInput)
        .add_node("wait", create_logging_node("wait"))
        .add_edge(START, "wait")
    )


def fail_notification(notification):
    raise ConnectionError("the pager is off")
