"""Users' modules whose annotations have unquoted forward references, or names that only a type checker sees."""

import json
import textwrap

import pytest

from recibo import UsageError
from recibo.plans.fitting import get_type_at_path
from recibo.testing import Mesh
from recibo_contracts.config.agents import AgentTool
from recibo_contracts.config.base import ConfigError
from recibo_contracts.errors import InvalidPayload, ReciboError, SetupError
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_orchestrator.sinks.transports import load_transport
from recibo_platform.config.user_imports import import_object
from recibo_platform.config.workspace_loader import load_workspace
from recibo_worker.handler_loader import load_handler
from recibo_worker.handlers.agent_tools import create_function_tool

IMPORTS = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict
from langchain_core.messages import AnyMessage
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field
from recibo import Capability, Effect, delegate, effect, sleep, specialist
lazy from app_money import Money
if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from recibo import Context, ExecutionEvent
    from type_checker_only import Missing
"""
MONEY = """
from pydantic import BaseModel
class Money(BaseModel):
    cents: int
"""
FLOW = {"flows": {"main": {"graph": "app:graph"}}}
SPECIALIST = {"specialists": {"count": {"handler": "app:handler"}}}
CLASS_KINDS = {"model": ("", "BaseModel"), "dataclass": ("@dataclass", ""), "typed_dict": ("", "TypedDict")}
for_each_class_kind = pytest.mark.parametrize(("decorator", "base"), CLASS_KINDS.values(), ids=CLASS_KINDS)


@pytest.fixture
def write_app(write_workspace):
    return lambda source, config=FLOW: write_workspace(config, app=IMPORTS + textwrap.dedent(source), app_money=MONEY)


@for_each_class_kind
@pytest.mark.parametrize("money", ["Money", '"Money"'])
def test_state_and_contract_types_use_later_recursive_and_lazy_names(write_app, decorator, base, money):
    source = f"""
        {decorator}
        class Order({base}):
            line: Line
            parent: Order | None

        count = Capability("count", Order, Order)

        {decorator}
        class State({base}):
            order: Order
            line: Line

        {decorator}
        class Line({base}):
            price: {money}

        @specialist(count)
        def handler(order: Order, ctx: Context) -> Missing:
            return order

        async def call(state):
            return {{"order": await delegate(count, state["order"] if isinstance(state, dict) else state.order)}}

        graph = StateGraph(State).add_node(call).add_edge(START, "call")
    """
    line = {"price": {"cents": 5}}
    state = {"order": {"line": line, "parent": {"line": line, "parent": None}}, "line": line}
    with Mesh(write_app(source, FLOW | SPECIALIST)) as mesh:
        assert mesh.start("main", state).output == state
        with pytest.raises(InvalidPayload, match=r"line\.price\.cents"):
            mesh.start("main", state | {"line": {"price": {"cents": "five"}}})


def test_a_handler_returns_a_model_with_a_later_field_type_through_an_any_contract(write_app):
    source = """
        from typing import Any

        class Inner(BaseModel):
            last: Last

        class Last(BaseModel):
            number: int

        class Outer(BaseModel):
            inner: Inner

        handler = specialist(Capability("count", Outer, Any))(lambda outer, ctx: outer.inner)
    """
    file = write_app(source, SPECIALIST)
    loaded_handler = load_handler(file, load_workspace(file), "count")
    result = loaded_handler.handle(loaded_handler.contract.input.decode('{"inner": {"last": {"number": 1}}}'), None)
    assert json.loads(loaded_handler.contract.output.encode(result)) == {"last": {"number": 1}}


@pytest.mark.parametrize("base", ["BaseModel", "TypedDict"])
def test_a_message_field_behind_a_later_type_alias_accepts_text(write_app, base):
    source = f"""
        class State({base}):
            messages: History

        type History = list[Message]
        type Message = AnyMessage
        type Unused = list[Missing]

        graph = StateGraph(State).add_node("skip", lambda state: None).add_edge(START, "skip")
    """
    with Mesh(write_app(source)) as mesh:
        [message] = mesh.start("main", {"messages": "Hi"}).output["messages"]
    assert (message["type"], message["content"]) == ("human", "Hi")


def test_an_undefined_field_type_does_not_hide_the_other_classes_from_checkpoints(write_app):
    source = """
        from langchain_core import outputs

        @dataclass
        class Draft:
            generation: outputs.Generation
            extra: Missing | None = None

        class State(TypedDict):
            draft: object

        async def read(state):
            await sleep(1)
            return {"draft": state["draft"].generation.text}

        graph = StateGraph(State).add_node("write", lambda state: {"draft": Draft(outputs.Generation(text="a"))})
        graph.add_node(read).add_edge(START, "write").add_edge("write", "read")
    """
    with Mesh(write_app(source)) as mesh:
        run = mesh.start("main")
        mesh.advance(1)
        assert run.output == {"draft": "a"}


CONTEXT_GRAPH = """
        class State(TypedDict):
            cents: int

        def read(state, runtime):
            context = runtime.context
            return {"cents": (context["limit"] if isinstance(context, dict) else context.limit).amount.cents}

        class Limit(BaseModel):
            amount: Money

        graph = StateGraph(State, context_schema=Settings).add_node(read).add_edge(START, "read")
"""


@pytest.mark.parametrize(
    "schema",
    [
        "class Settings(BaseModel):\n            limit: Limit",
        "class Settings(TypedDict):\n            limit: Limit\n            client: NotRequired[list[Missing]]",
        "@dataclass\n        class Settings:\n            limit: Limit\n            client: Missing | None = None",
    ],
    ids=["model", "typed_dict", "dataclass"],
)
def test_a_context_schema_validates_each_field_whose_type_is_defined(write_app, schema):
    with Mesh(write_app(f"\n        {schema}\n{CONTEXT_GRAPH}")) as mesh:
        assert mesh.start("main", context={"limit": {"amount": {"cents": 7}}}).output == {"cents": 7}
        with pytest.raises(ReciboError, match=r"limit\.amount\.cents"):
            mesh.start("main", context={"limit": {"amount": {"cents": "seven"}}})


def test_a_graph_factory_has_undefined_annotations_and_local_forward_references(write_app):
    source = """
        def graph(settings: RunnableConfig) -> Missing:
            class State(TypedDict):
                keys: Keys

            type Keys = list[str]
            return StateGraph(State).add_node("read", lambda state: {"keys": list(settings)}).add_edge(START, "read")
    """
    with Mesh(write_app(source)) as mesh:
        assert mesh.start("main").output == {"keys": ["configurable", "metadata"]}


async def test_a_sink_handler_has_undefined_annotations(write_app):
    source = """
        events = []

        async def handler(event: ExecutionEvent) -> None:
            events.append(event)
    """
    file = write_app(source, FLOW | {"sinks": {"audit": {"handler": "app:handler"}}})
    await load_transport(file, "audit", load_workspace(file).sinks["audit"])("event")
    assert import_object(file, "app:events", "the test") == ["event"]


def load_tool(file):
    return create_function_tool(
        AgentTool("add", "function", "app:add", ("tools",), False), import_object(file, "app:add", "add")
    )


async def test_a_tool_has_later_and_lazy_parameter_types_and_a_type_checking_context(write_app):
    source = """
        def add(price: Money, tip: Tip, ctx: Context) -> Missing:
            return f"{price.cents + tip.cents} for {ctx}"

        class Tip(BaseModel):
            cents: int
    """
    tool = load_tool(write_app(source))
    assert list(tool.schema["properties"]) == ["price", "tip"]
    assert (
        await tool.run(tool.parse_arguments({"price": {"cents": 5}, "tip": {"cents": 1}}), "context") == "6 for context"
    )


def test_a_tool_parameter_of_an_undefined_type_is_rejected(write_app):
    with pytest.raises(ConfigError, match=r"`items` has the undefined type 'Missing'.*lazy from"):
        load_tool(write_app("def add(items: list[Missing]): ..."))


@for_each_class_kind
def test_a_contract_with_an_undefined_field_type_is_rejected_when_its_worker_loads(write_app, decorator, base):
    source = f"""
        {decorator}
        class Order({base}):
            line: Missing

        handler = specialist(Capability("count", int, list[Order]))(lambda number, ctx: [])
    """
    file = write_app(source, SPECIALIST)
    with pytest.raises(SetupError, match=r"The output of 'count' .* undefined name 'Missing'.*lazy from"):
        load_handler(file, load_workspace(file), "count")


@pytest.mark.parametrize(
    "source",
    [
        "class State(TypedDict):\n    line: Missing\ngraph = StateGraph(State)",
        "def node(state: Missing): ...\ngraph = StateGraph(dict).add_node(node)",
        "\n        class Settings(BaseModel):\n            limit: Missing\n" + CONTEXT_GRAPH,
    ],
    ids=["state", "node", "context"],
)
def test_an_undefined_name_that_langgraph_or_pydantic_needs_is_reported_with_the_fix(write_app, source):
    with pytest.raises(SetupError, match=r"'Missing'.*lazy from"):
        Mesh(write_app(source))


def test_a_lookup_is_rejected_when_a_type_alias_allows_none(write_app):
    source = """
        type Receipt = str | None
        pay = Effect("pay", int, Receipt)
        register = lambda: effect(pay, lookup=lambda amount, ctx: None)
    """
    with pytest.raises(UsageError, match="its result can't be None"):
        import_object(write_app(source), "app:register", "the test")()


def test_a_union_tag_whose_type_is_defined_later_is_part_of_a_value_identity(write_app):
    source = """
        @dataclass
        class Charge:
            kind: ChargeTag = "charge"

        @dataclass
        class Refund:
            kind: RefundTag = "refund"

        ChargeTag, RefundTag = Literal["charge"], Literal["refund"]
        values = Charge(), Refund()
    """
    charge, refund = import_object(write_app(source), "app:values", "the test")
    assert compute_identity(charge) != compute_identity(refund)


@for_each_class_kind
def test_a_plan_reads_the_type_of_a_field_that_is_defined_later(write_app, decorator, base):
    source = f"""
        {decorator}
        class Order({base}):
            price: Price

        type Price = Money | None
    """
    assert get_type_at_path(import_object(write_app(source), "app:Order", "the test"), ["price", "cents"], ()) is int
