"""Stream subscription buffers, checkpoint decoding, runtime contexts and the graph store, without a deployment."""

import asyncio
import contextlib
import datetime
import decimal
import itertools
import pathlib
import uuid
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.graph import START, StateGraph, add_messages
from pydantic import BaseModel, Field
from pydantic_core import from_json

from recibo import wait_for
from recibo.testing import Mesh
from recibo_api.readers.checkpoint_decoder import decode_checkpoint_value
from recibo_api.streaming import subscription_buffer
from recibo_cli.rendering.token_stream import TokenStreamPrinter
from recibo_contracts import messages
from recibo_contracts.errors import Conflict, InvalidPayload, SetupError
from recibo_contracts.http import Frame
from recibo_contracts.serialization.state_encoding import encode_state
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.langgraph_integration.store import ExecutionStore
from recibo_orchestrator.loading.context_schema import ContextSchema
from recibo_platform.messaging.encoding import encode_message
from tests.support.orchestrator.value_strategies import Colour, deterministic_settings

SERIALIZER = StateSerializer(collect_allowed_classes(pathlib.Path(__file__).parent, [Colour]))


def build_stream_message(run_number, frame_number, text_length=0):
    frame = Frame(type="custom", data=[run_number, frame_number], text="x" * text_length).model_dump_json()
    return encode_message(
        messages.StreamMessage(v=1, run=run_number, number=frame_number, resumed=run_number > 1, frame=frame)
    )


@deterministic_settings
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 4))))
def test_a_subscription_buffer_yields_ordered_frames_with_gap_and_reset_markers(arrivals):
    buffer = subscription_buffer.SubscriptionBuffer()
    for arrival in arrivals:
        buffer.append_message(build_stream_message(*arrival))
        buffer.append_message(b"not a message")
    previous_position, markers = None, []
    for frame in buffer.drain_frames():
        if frame.type != "custom":
            markers.append(frame.type)
            continue
        run_number, frame_number = frame.data
        is_same_run = previous_position is not None and run_number == previous_position[0]
        assert previous_position is None or frame.data > previous_position
        assert ("gap" in markers) == (frame_number != (previous_position[1] + 1 if is_same_run else 0))
        assert previous_position is None or ("reset" in markers) == (not is_same_run)
        previous_position, markers = frame.data, []


def test_a_full_subscription_buffer_drops_the_oldest_frames():
    buffer = subscription_buffer.SubscriptionBuffer()
    for number in range(100):
        buffer.append_message(build_stream_message(1, number, subscription_buffer.MAX_BUFFER_BYTES // 10))
    assert [frame.data or frame.type for frame in buffer.drain_frames()] == [
        "gap",
        *([1, number] for number in range(91, 100)),
    ]


LEAF_VALUES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.uuids(), st.dates()),
    *(st.timedeltas(), st.times(), st.decimals(), st.ip_addresses(), st.sampled_from(Colour)),
    st.datetimes(timezones=st.sampled_from([None, datetime.UTC, ZoneInfo("Europe/Lisbon")])),
    st.just(pathlib.Path("/a/b")),
    st.just(AIMessage("Hi", id="1", tool_calls=[{"name": "a", "args": {"b": (1,)}, "id": "c"}])),
)


def build_container_strategy(elements):
    lists, maps = st.lists(elements, max_size=3), st.dictionaries(st.text() | st.integers(0, 9), elements, max_size=3)
    return st.one_of(
        *(lists, lists.map(tuple), maps, maps.map(OrderedDict), maps.map(lambda mapping: defaultdict(list, mapping))),
        st.dictionaries(st.uuids() | st.dates(), elements, max_size=2),
        st.lists(st.text()).map(Counter),
    )


@deterministic_settings
@given(st.recursive(LEAF_VALUES, build_container_strategy, max_leaves=8))
def test_the_api_decodes_a_checkpoint_value_to_the_orchestrators_json_encoding(value):
    assert decode_checkpoint_value(SERIALIZER.pack(value, "A value")) == from_json(encode_state(value))


class Account(BaseModel):
    user: str = Field(alias="userId")
    limit: decimal.Decimal = Field(decimal.Decimal(5), alias="Limit")


def test_a_field_alias_cannot_override_the_caller_field():
    schema = ContextSchema("f", Account, "user")
    context = schema.build_context("sam", messages.CallerContext(fields={"Limit": "7.5"}), strict=True)
    assert (context.user, context.limit) == ("sam", decimal.Decimal("7.5"))
    for name in ("user", "userId"):
        with pytest.raises(InvalidPayload, match="from the caller"):
            schema.build_context("sam", messages.CallerContext(fields={name: "ana"}), strict=True)
        assert schema.build_context("sam", messages.CallerContext(fields={name: "ana"}), strict=False).user == "sam"
    with pytest.raises(SetupError, match="no field 'usr'"):
        ContextSchema("f", Account, "usr")


@dataclass
class Tenant:
    caller: str
    tenant: uuid.UUID
    pool: itertools.count | None = None


class State(TypedDict, total=False):
    result: Any


def test_the_test_mesh_supports_context_store_and_if_busy():
    async def read_greeting(state, runtime):
        greeting = await runtime.store.aget(("greetings",), runtime.context.caller)
        await runtime.store.aput(("tenants",), runtime.context.tenant.hex, {"signal": await wait_for("go", str)}, ttl=5)
        return {"result": greeting.value}

    graph = StateGraph(State, context_schema=Tenant).add_node(read_greeting).add_edge(START, "read_greeting")
    tenant = uuid.uuid4()
    start_options = {"by": "ana", "context": {"tenant": tenant}, "conversation_id": "c"}
    with Mesh(flows={"f": graph}) as mesh:
        mesh.graph_store.put(("greetings",), "ana", {"text": "Olá"})
        with pytest.raises(InvalidPayload, match="tenant: Field required"):
            mesh.start("f")
        first = mesh.start("f", **start_options)
        with pytest.raises(Conflict, match="busy"):
            mesh.start("f", **start_options, if_busy="reject")
        second = mesh.start("f", **start_options, if_busy="cancel")
        second.signal("go", "on")
        assert (first.status, second.output) == ("cancelled", {"result": {"text": "Olá"}})
        assert mesh.graph_store.get(("tenants",), tenant.hex).value == {"signal": "on"}


def test_a_pydantic_messages_field_keeps_its_default_factory():
    class Chat(BaseModel):
        messages: Annotated[list[AnyMessage], add_messages] = Field(default_factory=list)
        result: Any = None

    graph = StateGraph(Chat).add_node("node", lambda state: {"result": len(state.messages)}).add_edge(START, "node")
    with Mesh(flows={"f": graph}) as mesh:
        assert [
            mesh.start("f", flow_input).output["result"] for flow_input in ({"result": 9}, {"messages": ["a", "b"]})
        ] == [0, 2]


def test_terminal_control_characters_in_model_tokens_are_escaped(capsys):
    printer = TokenStreamPrinter(as_json=False)
    printer.process_frame(Frame(type="token", text="a\x1b[2J\n\tb", message_id="1"))
    printer.process_frame(Frame(type="end"))
    assert capsys.readouterr().out == "a\\u001b[2J\n\tb\n"


async def test_store_access_from_a_sync_node_raises_cancelled_error_after_the_runner_closes():
    async def halt():
        raise asyncio.CancelledError

    store = ExecutionStore(SimpleNamespace(loop=asyncio.get_running_loop(), is_closed=True, halt=halt), None, None)

    def read_store():
        with pytest.raises(asyncio.CancelledError), contextlib.suppress(Exception):
            store.get(("notes",), "k")
        return "ended"

    assert await asyncio.to_thread(read_store) == "ended"
