"""A chat graph whose model streams a fixed reply with no delay. Aegra loads it too, so it can't import Recibo."""

from collections.abc import AsyncIterator
from typing import Any, NoReturn, override

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph

GRAPH_NAME = "chat"
TOKENS = tuple(f"token{index} " for index in range(20))


class FixedReplyModel(BaseChatModel):
    @property
    @override
    def _llm_type(self) -> str:
        return "fixed-reply"

    @override
    def _generate(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("FixedReplyModel only streams.")

    @override
    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        for token in TOKENS:
            yield ChatGenerationChunk(message=AIMessageChunk(content=token))


model = FixedReplyModel()


async def call_model(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"], stream=True)]}


graph = StateGraph(MessagesState).add_node(call_model).add_edge(START, "call_model").compile()
