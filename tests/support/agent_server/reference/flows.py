"""The Python equivalents of the graphs in graphs.mjs."""

import operator
from itertools import pairwise
from typing import Annotated, TypedDict

from kit import flow
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


class TokenModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "tokens"

    def _generate(self, *_, **__):
        raise NotImplementedError("TokenModel only streams.")

    async def _astream(self, *_, **__):
        for token in "abc":
            yield ChatGenerationChunk(message=AIMessageChunk(token, chunk_position="last" if token == "c" else None))


def build_sequence(state_type, **nodes):
    builder = StateGraph(state_type)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for source, target in pairwise([START, *nodes, END]):
        builder.add_edge(source, target)
    return builder.compile()


def write_progress(state):
    get_stream_writer()({"progress": 1})
    return {"log": ["first"]}


def ask_question(state):
    return {"log": [interrupt("sure?")]}


def raise_error(state):
    raise TypeError("no stock")


def read_config(state, config):
    return {"log": [config["configurable"]["tone"], config["configurable"]["graph_id"]]}


async def call_model(state):
    return {"messages": [await TokenModel().ainvoke(state["messages"], stream=True)]}


def request_tool(state):
    return {"messages": [AIMessage("", tool_calls=[{"id": "call-1", "name": "double", "args": {"number": 4}}])]}


@tool
def double(number: int) -> str:
    """Return twice the number."""
    return str(2 * number)


@flow
def steps():
    return build_sequence(Log, first=write_progress, second=lambda state: {"log": ["second"]})


@flow
def nested():
    return build_sequence(Log, inner=build_sequence(Log, first=write_progress))


@flow
def question():
    return build_sequence(Log, first=write_progress, ask=ask_question)


@flow
def subquestion():
    return build_sequence(Log, inner=build_sequence(Log, ask=ask_question))


@flow
def failing():
    return build_sequence(Log, first=write_progress, fail=raise_error)


@flow
def configured():
    return build_sequence(Log, read=read_config)


@flow
def chat():
    return build_sequence(MessagesState, model=call_model)


@flow
def tools():
    return build_sequence(MessagesState, request=request_tool, execute=ToolNode([double]))
