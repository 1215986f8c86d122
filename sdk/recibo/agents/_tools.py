"""Conversions between contracts and model tools: schemas, arguments and results."""

import json
from typing import Any

from recibo.agents import Message
from recibo.contracts import Applied, Contract, Effect
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.codec import encode_as_text, truncate_text

MAX_TOOL_RESULT_CHARS = 100_000
REUSED_NOTICE = "This was already done by an earlier call, so nothing was sent this time. The earlier result follows."

ToolArguments = dict[str, Any]


def build_tool_message(call_id: str, text: str) -> Message:
    """Return the message that answers the tool call `call_id`, truncated to `MAX_TOOL_RESULT_CHARS`."""
    return {"role": "tool", "tool_call_id": call_id, "content": truncate_text(text, MAX_TOOL_RESULT_CHARS)}


def describe_contract_tool(contract: Contract[Any, Any], description: str | None) -> tuple[str, dict[str, Any]]:
    """Return the tool description for `contract` and the JSON Schema of the tool's arguments."""
    schema = json.loads(contract.input.validation_schema.text)
    description = description or schema.get("description", "")
    if not _has_object_input(contract):
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {"input": schema}, "required": ["input"], **definitions}
    return description, schema


def format_effect_result(effect: Effect[Any, Any], requested_input: Any, applied: Applied[Any, Any]) -> str:
    """Return the tool result that a model receives for an effect that was applied."""
    # The notice comes first, because a long result is truncated.
    paragraphs = [REUSED_NOTICE] if applied.reused else []
    paragraphs.append(encode_as_text(effect.output, applied.output))
    if applied.input != requested_input:
        paragraphs.append(f"An approver changed the input to: {encode_as_text(effect.input, applied.input)}")
    return "\n\n".join(paragraphs)


def format_reuse_notice(effect_name: str) -> str:
    return f"A request for '{effect_name}' repeated an earlier one, so nothing was sent and it got the earlier result."


def decode_tool_input(contract: Contract[Any, Any], arguments: ToolArguments) -> Any:
    """Return the validated input of `contract` from a model's `arguments`, or raise `InvalidPayload`."""
    return contract.input.decode_value(get_input_value(contract, arguments))


def get_input_value(contract: Contract[Any, Any], arguments: ToolArguments) -> Any:
    """Return the unvalidated input in `arguments`. Raise `InvalidPayload` if a wrapped input is missing."""
    if _has_object_input(contract):
        return arguments
    if "input" not in arguments:
        raise InvalidPayload(f"'{contract.name}' takes one argument, `input`.")
    return arguments["input"]


def reject_unknown_arguments(contract: Contract[Any, Any], arguments: ToolArguments) -> None:
    """Raise `InvalidPayload` for an argument that `decode_tool_input` would drop."""
    if _has_object_input(contract):
        contract.input.reject_unknown_fields(arguments)
    elif "input" in arguments and len(arguments) > 1:
        unknown_name = min(arguments.keys() - {"input"})
        raise InvalidPayload(f"'{contract.name}' takes one argument, `input`. Remove {unknown_name!r}.")
    else:
        contract.input.reject_unknown_fields(arguments.get("input"))


def _has_object_input(contract: Contract[Any, Any]) -> bool:
    """Return whether the input is an object. Providers require an object, so any other input is wrapped in one."""
    return "properties" in json.loads(contract.input.validation_schema.text)
