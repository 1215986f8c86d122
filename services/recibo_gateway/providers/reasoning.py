"""The reasoning that a provider returns with tool calls, and requires in the requests that continue the tool loop."""

from typing import Any

from pydantic import BaseModel, Field

from recibo_gateway.translation.fields import Json


class ReasoningState(BaseModel):
    """The reasoning of one response. It is stored as JSON, and is valid only for the model that produced it."""

    tool_call_ids: list[str] = Field(default_factory=list)
    blocks: list[Json] = Field(default_factory=list)
    """Anthropic's thinking blocks, or OpenAI's reasoning items."""
    extra_content: dict[str, Any] = Field(default_factory=dict)
    """By tool call id. It holds Gemini's thought signatures."""
    reasoning_content: str = ""
    """The message field that some OpenAI-compatible servers require."""

    @property
    def is_required(self) -> bool:
        return bool(self.tool_call_ids and (self.blocks or self.extra_content or self.reasoning_content))

    def record_chat_document(self, document: Json) -> None:
        """Record the reasoning in a chat completion or a chunk."""
        for choice in document.get("choices") or ():
            message = choice.get("message") or choice.get("delta") or {}
            self.reasoning_content += message.get("reasoning_content") or ""
            for tool_call in message.get("tool_calls") or ():
                if tool_call.get("id"):
                    self.tool_call_ids.append(tool_call["id"])
                if tool_call.get("extra_content") and self.tool_call_ids:
                    self.extra_content[self.tool_call_ids[-1]] = tool_call["extra_content"]

    def record_output_items(self, items: list[Json]) -> None:
        """Record the reasoning in the `output` of a response in the Responses format."""
        self.tool_call_ids += [item["call_id"] for item in items if "call_id" in item]
        self.blocks += [item for item in items if item["type"] == "reasoning" and item.get("encrypted_content")]

    def restore_chat_message(self, message: Json) -> Json:
        """Return the assistant's `message` with the fields that its client may have dropped."""
        tool_calls = [
            call | {"extra_content": self.extra_content[call["id"]]} if call.get("id") in self.extra_content else call
            for call in message["tool_calls"]
        ]
        # Some servers reuse tool call ids, so the recorded text may be a later turn's. The client's own text is exact.
        reasoning_content = message.get("reasoning_content") or self.reasoning_content
        reasoning_field = {"reasoning_content": reasoning_content} if reasoning_content else {}
        return message | {"tool_calls": tool_calls} | reasoning_field
