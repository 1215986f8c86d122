"""The LangGraph adapter's input mapping, output extraction and step limit."""

from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from recibo import Capability, InvalidOutput, NonRetryable, UsageError, graph_specialist
from recibo.testing import probe
from tests.support.adapters.helpers import FINDING, INQUIRY


class FieldState(TypedDict, total=False):
    marker: str
    score: int
    scratch: str


class InputOutputState(TypedDict, total=False):
    input: object
    output: object


def build_single_node_graph(state, node):
    return StateGraph(state).add_node("only", node).add_edge(START, "only")


@entrypoint()
async def score_inquiry(inquiry):
    return {"marker": inquiry.marker, "score": 7}


@pytest.mark.parametrize(
    "graph",
    [
        build_single_node_graph(FieldState, lambda state: {"score": 7, "scratch": "Left out."}),
        build_single_node_graph(
            InputOutputState, lambda state: {"output": {"marker": state["input"].marker, "score": 7}}
        ).compile(),
        score_inquiry,
    ],
)
async def test_the_state_is_matched_to_the_input_and_the_output(start_call, graph):
    assert await start_call(graph_specialist(probe, lambda ctx: graph), INQUIRY) == FINDING


async def test_scalar_values_use_the_input_and_output_keys(start_call):
    graph = build_single_node_graph(InputOutputState, lambda state: {"output": state["input"] * 2})
    assert await start_call(graph_specialist(Capability("double", int, int), lambda ctx: graph), 4) == 8


async def test_a_graphs_checkpointer_retains_no_state_between_calls(start_call):
    graph = build_single_node_graph(FieldState, lambda state: {"score": state.get("score", 6) + 1}).compile(
        InMemorySaver()
    )
    specialist = graph_specialist(probe, lambda ctx: graph)
    assert [await start_call(specialist, INQUIRY) for _ in range(2)] == [FINDING] * 2


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (build_single_node_graph(FieldState, lambda state: {}).add_edge("only", "only"), NonRetryable, "after 5 steps"),
        (build_single_node_graph(FieldState, lambda state: interrupt("Sure?")), NonRetryable, "`ask` in the node"),
        (build_single_node_graph(FieldState, lambda state: {}), InvalidOutput, "score: Field required"),
        (
            build_single_node_graph(TypedDict("Other", {"other": int}), lambda state: {}),
            UsageError,
            "no key for the input",
        ),
        ("a graph", UsageError, "must return a LangGraph graph, but it returned str"),
    ],
)
async def test_a_graph_without_a_valid_output_raises_a_specific_error(start_call, graph, error, message):
    with pytest.raises(error, match=message):
        await start_call(graph_specialist(probe, lambda ctx: graph, max_steps=5), INQUIRY)
