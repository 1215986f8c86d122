"""Converts between AG-UI's messages and the JSON form of LangChain's."""

from typing import Any

from ag_ui import core as ag_ui
from pydantic_core import from_json, to_json

from recibo_api.a2a.input_mapping import MESSAGES_FIELD, extract_text
from recibo_contracts.errors import InvalidPayload

type StoredMessage = dict[str, Any]

_ROLES_BY_TYPE = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "developer": "system"}
_BLOCK_TYPES_BY_PART_TYPE = {"image": "image", "audio": "audio", "video": "video", "document": "file"}
_PART_TYPES_BY_BLOCK_TYPE = {block_type: part_type for part_type, block_type in _BLOCK_TYPES_BY_PART_TYPE.items()}
_BLOCK_KEYS_BY_SOURCE_TYPE = {"data": "base64", "url": "url", "file": "file_id"}


def get_role(message: StoredMessage) -> str:
    name = str(message.get("role") or message.get("type"))
    return _ROLES_BY_TYPE.get(name, name)


def list_stored_messages(values: Any) -> list[StoredMessage]:
    """Return the messages of a thread's state. One without an id gets its index, because AG-UI requires an id."""
    items = values.get(MESSAGES_FIELD) if isinstance(values, dict) else None
    return [
        item if item.get("id") else item | {"id": f"message-{index}"}
        for index, item in enumerate(items if isinstance(items, list) else ())
        if isinstance(item, dict)
    ]


def convert_to_ag_ui(message: StoredMessage) -> ag_ui.Message | None:
    """Return None for a role that AG-UI lacks."""
    id, text = str(message["id"]), extract_text(message.get("content"))
    match get_role(message):
        case "user":
            return ag_ui.UserMessage.model_validate({"id": id, "content": _convert_blocks(message.get("content"))})
        case "assistant":
            tool_calls = [
                ag_ui.ToolCall(
                    id=call["id"],
                    function=ag_ui.FunctionCall(name=call["name"], arguments=to_json(call["args"]).decode()),
                )
                for call in list_tool_calls(message)
            ]
            return ag_ui.AssistantMessage(id=id, content=text, tool_calls=tool_calls or None)
        case "tool":
            error = text if message.get("status") == "error" else None
            return ag_ui.ToolMessage(id=id, content=text, tool_call_id=message.get("tool_call_id", ""), error=error)
        case "system":
            return ag_ui.SystemMessage(id=id, content=text)
    return None


def list_tool_calls(message: StoredMessage) -> list[dict[str, Any]]:
    return [call for call in message.get("tool_calls") or () if call.get("id") and "args" in call]


def convert_to_langchain(message: ag_ui.Message) -> StoredMessage | None:
    """Return None for a reasoning or an activity message, which only the client keeps."""
    match message:
        case ag_ui.UserMessage():
            return {"type": "human", "id": message.id, "content": _convert_parts(message.content)}
        case ag_ui.AssistantMessage():
            tool_calls = [
                {"id": call.id, "name": call.function.name, "args": _parse_arguments(call)}
                for call in message.tool_calls or ()
            ]
            return {"type": "ai", "id": message.id, "content": message.content or "", "tool_calls": tool_calls}
        case ag_ui.ToolMessage():
            return {
                "type": "tool",
                "id": message.id,
                "content": _convert_parts(message.content) or message.error or "",
                "tool_call_id": message.tool_call_id,
                "status": "error" if message.error else "success",
            }
        case ag_ui.SystemMessage() | ag_ui.DeveloperMessage():
            return {"type": "system", "id": message.id, "content": message.content}
    return None


def _parse_arguments(call: ag_ui.ToolCall) -> Any:
    try:
        return from_json(call.function.arguments or "{}")
    except ValueError:
        raise InvalidPayload(f"The `arguments` of the tool call {call.id!r} are not JSON.") from None


def _convert_parts(content: str | list[ag_ui.ContentPart]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, ag_ui.TextPart)
        else {
            "type": _BLOCK_TYPES_BY_PART_TYPE[part.type],
            _BLOCK_KEYS_BY_SOURCE_TYPE[part.source.type]: part.source.value,
            **({"mime_type": part.source.mime_type} if part.source.mime_type else {}),
        }
        for part in content
    ]


def _convert_blocks(content: Any) -> str | list[dict[str, Any]]:
    if not isinstance(content, list):
        return extract_text(content)
    return [part for block in content if (part := _convert_block(block))]


def _convert_block(block: Any) -> dict[str, Any] | None:
    if text := extract_text(block):
        return {"type": "text", "text": text}
    if isinstance(block, dict) and (part_type := _PART_TYPES_BY_BLOCK_TYPE.get(str(block.get("type")))):
        for source_type, key in _BLOCK_KEYS_BY_SOURCE_TYPE.items():
            if isinstance(block.get(key), str):
                mime_type = block.get("mime_type") or ("application/octet-stream" if source_type == "data" else None)
                return {"type": part_type, "source": {"type": source_type, "value": block[key], "mimeType": mime_type}}
    return None
