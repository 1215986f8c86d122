"""A chat model that needs no provider. It understands "Pay AMOUNT to PAYEE", and streams its replies word by word."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

REQUEST_PATTERN = re.compile(r"pay (?P<amount>\d+(\.\d+)?)( euros)? to (?P<payee>\w+)", re.IGNORECASE)
TOKEN_DELAY_SECONDS = 0.04


def build_reply(last_message: BaseMessage) -> AIMessage:
    if last_message.type == "tool":
        return AIMessage(f"Here is the result. {last_message.text}")
    if request := REQUEST_PATTERN.search(last_message.text):
        tool_call = {"name": "send_payment", "args": request.groupdict(), "id": f"call_{uuid.uuid4().hex}"}
        return AIMessage("I will request that payment.", tool_calls=[tool_call])
    return AIMessage("I can send a payment for you. Try: Pay 120 to Acme")


class RuleBasedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "rule-based"

    def bind_tools(self, *arguments: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=build_reply(messages[-1]))])

    async def _astream(
        self, messages: list[BaseMessage], *arguments: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = build_reply(messages[-1])
        for token in re.findall(r"\s*\S+", reply.text):
            await asyncio.sleep(TOKEN_DELAY_SECONDS)
            yield ChatGenerationChunk(message=AIMessageChunk(content=token))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_calls=reply.tool_calls))
