"""Computes every identifier that Recibo derives by hashing and then stores, from fixed inputs.

`golden.json` has the results of the release that introduced format 1, on Python 3.11. A new case is added to it with
the release that introduces the case, and no existing entry is ever changed:

    python -m tests.compatibility.golden
"""

import asyncio
import datetime
import enum
import json
import operator
import sys
import uuid
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PosixPath
from typing import Annotated, Any, Literal, NamedTuple, Optional, TypedDict
from unittest import mock

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel, Field

import recibo
from recibo import Capability, Effect, Participant, delegate, perform
from recibo.testing import Mesh, Provider
from recibo_cli.batch.items import read_batch
from recibo_contracts import ids
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_gateway.providers.model_request import ModelRequest
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.loading.flow_loader import create_flow

GOLDEN_FILE = Path(__file__).with_name("golden.json")
EXECUTION_ID = "0123456789abcdef0123456789ab"


class Currency(enum.Enum):
    EUR = "eur"
    USD = "usd"


class Order(BaseModel, frozen=True):
    """An order.

    Its description has several lines.
    """

    number: int = Field(ge=1)
    kind: Literal["order"] = "order"
    currency: Currency = Currency.EUR
    note: Optional[str] = None  # noqa: UP045


class Payment(BaseModel):
    amount: Decimal
    limit: Annotated[Decimal, Field(gt=0, max_digits=8, decimal_places=2)] = Decimal(1)
    rate: Annotated[Decimal, Field(max_digits=4)] | None = None
    fee: Annotated[Decimal, Field(decimal_places=2)] | None = None


@dataclass
class Address:
    city: str
    lines: list[str] = field(default_factory=list)


class Point(NamedTuple):
    x: int
    y: float


class State(TypedDict, total=False):
    number: int
    log: Annotated[list[Any], operator.add]


review = Capability("review", Order, str, attempts=1)
failing = Capability("failing", Order, str, attempts=1)
charge = Effect("charge", Order, str, repeatable=True)
refund = Effect("refund", Order, str)
first, second = Participant("first"), Participant("second")
ORDER = Order(number=1)


def build_graph(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


class Interceptor:
    def before_step(self, step):
        return step.input

    def after_step(self, step, output):
        return output

    def on_error(self, step, error):
        return "fallback"


async def make_every_call(state):
    await delegate(review, ORDER)
    await perform(charge, ORDER)
    await perform(charge, ORDER)
    await perform(charge, Order(number=2), key="order:2", undo=refund)
    await recibo.record("number", lambda: 7)
    await recibo.run_flow("leaf", {"number": 3})
    await recibo.sleep(1)
    await recibo.ask({"text": "How many?"}, int)
    interrupt("First?")
    interrupt("Second?")
    await recibo.model_access()
    with recibo.governed(policies=[recibo.Policy(budget=recibo.Budget(tokens=10, usd=Decimal("0.5")))]):
        await recibo.model_access()
    with recibo.governed(interceptors=[Interceptor()], policies=[recibo.Policy(validation=bool)]):
        await delegate(review, ORDER)
        await delegate(failing, ORDER)
    await recibo.wait_for("go", str)


async def charge_order(state):
    return {"log": [await perform(charge, Order(number=state.get("number", 1)))]}


leaf = build_graph(charge_order)


async def invoke_subgraphs(state):
    for number in (1, 1, 2):
        await leaf.ainvoke({"number": number})
    return {}


@task
async def charge_task(order):
    return await perform(charge, order)


async def run_tasks(state):
    await charge_task(ORDER)
    return {"log": await asyncio.gather(charge_task(ORDER), charge_task(Order(number=2)))}


@entrypoint()
async def functional(state):
    return await run_tasks(state)


def build_branching_graph():
    def fan_out(state):
        return [Send("sent", {"number": number}) for number in (1, 2)]

    graph = StateGraph(State)
    for name in ("left", "right", "joined", "sent"):
        graph.add_node(name, charge_order)
    graph.add_node("deferred", charge_order, defer=True).add_edge("sent", "deferred").add_edge("deferred", END)
    graph.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "joined")
    return graph.add_conditional_edges("joined", fan_out, ["sent"]).compile()


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def build_agent():
    tool_calls = [{"name": name, "args": {"number": 1}, "id": name} for name in ("charge", "review")]
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=tool_calls), AIMessage("Done.")]))
    return create_agent(model, [recibo.effect_tool(charge), recibo.capability_tool(review)])


def answer_turn(turn, ctx):
    return {
        "contribute": {"title": "Title", "content": "Content"},
        "review": {"concerns": ["Concern"]},
        "consolidate": {"is_sufficient": True},
        "write": {"summary": "Summary", "body": "Body"},
        "route": {"next_agent": "second"},
        "critique": {"accepted": True},
        "vote": {"choice": "yes"},
    }.get(turn.task, "Text")


def build_flows():
    """Return each flow's graph and input, by name."""
    vote = recibo.VotePlan(topic="Topic", voters=[first, first, second], options=["yes", "no"])
    critique = recibo.CritiquePlan(topic="Topic", drafter=first, critic=second)
    plans = {
        "deliberation": recibo.DeliberationPlan(topic="Topic", participants=[first, second]),
        "loop": recibo.AgenticLoopPlan(goal="Goal", router=first, participants=[second], timeout="1h"),
        "critique": critique,
        "vote": vote,
        "workflow": recibo.WorkflowPlan(steps=[review, critique]),
        "fan-out": recibo.WorkflowPlan(steps=[review, vote], fan_out=True, synthesiser=critique),
        "composite": recibo.CompositePlan(runs=[recibo.SubRun(vote, output_key="vote"), recibo.SubRun(critique)]),
    }
    map_reduce = recibo.MapReducePlan(mapper=review, reducer=vote)
    return {
        "leaf": (leaf, {}),
        "every-call": (build_graph(make_every_call), {}),
        "branching": (build_branching_graph(), {}),
        "subgraph-node": (StateGraph(State).add_node("inner", leaf).add_edge(START, "inner").compile(), {}),
        "subgraph-call": (build_graph(invoke_subgraphs), {}),
        "task": (build_graph(run_tasks), {}),
        "entrypoint": (functional, {}),
        "agent": (build_agent(), {"messages": ["Hello"]}),
        "map-reduce": (map_reduce.graph(), {"input": [{"number": 1}, {"number": 2}]}),
        **{name: (plan.graph(), {"input": {"number": 1}}) for name, plan in plans.items()},
    }


def compute_fingerprints():
    flows = [create_flow(name, graph, "1", StateSerializer({})) for name, (graph, _) in build_flows().items()]
    return {
        flow.name: {
            "fingerprint": flow.fingerprint,
            "outline": {name: [*node.triggers, node.inside] for name, node in flow.graph_signature.items()},
        }
        for flow in flows
    }


def compute_call_ids():
    """Run each flow in memory. Its execution id and its checkpoint ids, which are normally random, are fixed."""

    def fail(order, ctx):
        raise recibo.NonRetryable("Failed.")

    def build_checkpoint_id(clock_seq):
        return uuid.UUID(int=clock_seq + 3)

    flows, call_ids = build_flows(), {}
    graphs = {name: graph for name, (graph, _) in flows.items()}
    handlers = dict.fromkeys((review, charge, refund), lambda order, ctx: "ok")
    handlers |= {failing: fail, first: answer_turn, second: answer_turn}
    execution_ids = [f"{ids.hash_parts(name):.28}" for name in flows]
    with (
        mock.patch("langgraph.pregel._checkpoint.uuid6", build_checkpoint_id),
        mock.patch.object(sys.modules[Mesh.__module__], "generate_execution_id", side_effect=execution_ids),
        Provider() as provider,
        Mesh(flows=graphs, handlers=handlers, provider=provider, replay=False) as mesh,
    ):
        for name, (_, input) in flows.items():
            run = mesh.start(name, input)
            if name == "every-call":
                mesh.advance(2)
                for _ in range(3):
                    mesh.answer(1, run)
                run.cancel()  # Starts the undo.
            assert run.status == ("cancelled" if name == "every-call" else "completed"), run.execution
            call_ids[name] = sorted(f"{call.kind} {call.name} {call.id} {call.idempotency_key}" for call in run.calls)
    return call_ids


def compute_input_digests():
    offset = datetime.timezone(datetime.timedelta(hours=2))
    values = {
        "scalars": [None, True, 1, 10**30, 1.0, 0.1, 1e22, 1e-7, "é\0😀", b"\xff"],
        "dict": {"b": 1, "a": {2: "two", 1: "one"}},
        "collections": [(1, 2), {"b", "a"}, frozenset({2, 1}), deque([1]), OrderedDict(b=1, a=2), Point(1, 2.5)],
        "decimals": [Decimal("1.10"), Decimal("1E-8"), Decimal("1E+3"), Decimal("-0")],
        "datetimes": [datetime.datetime(2026, 1, 2, 3, 4, 5, 60, zone) for zone in (None, datetime.UTC, offset)],
        "date and time": [datetime.date(2026, 1, 2), datetime.time(3, 4, 5, 600000)],
        "timedeltas": [datetime.timedelta(days=400, seconds=3661.5), datetime.timedelta(seconds=-1)],
        "uuid and path": [uuid.UUID(int=1), PosixPath("a/b")],
        "enum": Currency.USD,
        "model with defaults": ORDER,
        "model": Order(number=1, currency=Currency.USD, note="Note"),
        "dataclasses": [Address("City"), Address("City", ["Line"])],
        "messages": [
            HumanMessage("Hello", id="1"),
            AIMessage("", id="2", tool_calls=[{"name": "a", "args": {}, "id": "3"}]),
        ],
        "opaque": [object(), len, range(3), ValueError("Error")],
    }
    digests = {name: compute_identity(value).format_1_digest for name, value in values.items()}
    # The input of an effect that needs approval is also hashed as it is encoded.
    del values["opaque"], values["scalars"], values["collections"], values["messages"]
    return digests | {
        f"{name}, encoded": ids.hash_parts(Codec(Any, name).encode(value)) for name, value in values.items()
    }


def compute_schema_digests():
    types = {
        "any": Any,
        "text": str,
        "union": int | str | None,
        "collections": dict[str, tuple[list[float], set[int]]],
        "times": tuple[datetime.datetime, datetime.date, datetime.timedelta, uuid.UUID, bytes],
        "model": Order,
        "decimals": Payment,
        "dataclass": Address,
        "named tuple": Point,
        "typed dict": State,
    }
    codecs = {name: Codec(annotation, name) for name, annotation in types.items()}
    digests = {
        name: [codec.validation_schema.digest, codec.serialization_schema.digest] for name, codec in codecs.items()
    }
    chat = StateGraph(MessagesState).add_node(charge_order).add_edge(START, "charge_order").compile()
    flows = [create_flow(name, graph, "1", StateSerializer({})) for name, graph in (("leaf", leaf), ("chat", chat))]
    return digests | {f"input of {flow.name}": [flow.input_codec.validation_schema.digest] for flow in flows}


def compute_other_digests():
    direct_call_id = ids.compute_call_id(EXECUTION_ID)
    request = b'{"model": "main", "temperature": 0.1, "messages": [{"role": "user", "content": "\\u00e9"}]}'
    batch = read_batch(str(GOLDEN_FILE.with_name("golden_batch.jsonl")), "name")
    return {
        "digest": ids.hash_parts("é\ud800", b"\xff", ""),
        "direct call": direct_call_id,
        "acceptance": ids.compute_acceptance_id(direct_call_id),
        "model request": ModelRequest.parse("chat", request).digest,
        "batch keys": [line.idempotency_key for line in batch],
    }


SECTIONS = {
    "fingerprints": compute_fingerprints,
    "call_ids": compute_call_ids,
    "input_digests": compute_input_digests,
    "schema_digests": compute_schema_digests,
    "other_digests": compute_other_digests,
}

if __name__ == "__main__":
    stored = json.loads(GOLDEN_FILE.read_text()) if GOLDEN_FILE.exists() else {}
    merged = {name: compute() | stored.get(name, {}) for name, compute in SECTIONS.items()}
    GOLDEN_FILE.write_text(json.dumps(merged, indent=1) + "\n")
