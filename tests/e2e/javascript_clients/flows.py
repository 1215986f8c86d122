"""The chat example's agent with a model that a test can block, and graphs with other kinds of state."""

import operator
from typing import Annotated, Any, TypedDict

import payment_agent
import rule_based_model
from kit import Job, call_external_service, flow
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from recibo import ask

stream_tokens = rule_based_model.RuleBasedModel._astream


async def stream_tokens_with_pause(self, messages, *arguments, **options):
    """Call the external service before the fourth token, with the last message's text as the tag."""
    token_count = 0
    async for chunk in stream_tokens(self, messages, *arguments, **options):
        if (token_count := token_count + 1) == 4:
            await call_external_service("model", "node", Job(tag=messages[-1].text))
        yield chunk


rule_based_model.RuleBasedModel._astream = stream_tokens_with_pause
rule_based_model.TOKEN_DELAY_SECONDS = 0


@flow
def assistant():
    return payment_agent.graph


class Notes(MessagesState, total=False):
    language: str
    log: Annotated[list[str], operator.add]
    ag_ui: dict[str, Any]


@flow
def notes():
    """Calls the client's first tool, if the client has one."""

    def reply(state):
        tools = state["ag_ui"]["tools"] if state["messages"][-1].type == "human" else []
        tool_calls = [{"id": "call-1", "name": tool["name"], "args": {}} for tool in tools[:1]]
        text = f"{state.get('language')}: {state['messages'][-1].text}"
        return {"messages": [AIMessage(text, tool_calls=tool_calls)], "log": ["replied"]}

    return StateGraph(Notes).add_node(reply).add_edge(START, "reply")


class Survey(TypedDict, total=False):
    topic: str
    answers: Annotated[list[Any], operator.add]


@flow
def survey():
    async def ask_number(state):
        return {"answers": [await ask("Number?", int)]}

    graph = StateGraph(Survey).add_node(ask_number).add_node("word", lambda state: {"answers": [interrupt("Word?")]})
    return graph.add_edge(START, "ask_number").add_edge(START, "word")
