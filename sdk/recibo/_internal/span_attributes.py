"""The names and attributes of node and tool spans, which adapters and the orchestrator both export.

The attribute names are literals, because OpenTelemetry's Python package has deprecated its `gen_ai` constants.
"""

from typing import Any

from recibo._internal.span_content import encode_content, is_capture_enabled, parse_json_text
from recibo_contracts.errors import sanitize_text

type SpanDescription = tuple[str, dict[str, str]]
"""A span's name and attributes."""

NODE_NAME_ATTRIBUTE = "recibo.node.name"
TOOL_ERROR = "tool_error"
"""The `error.type` of a tool that returned its error instead of raising it."""


def describe_node_span(name: str) -> SpanDescription:
    return f"node {name}", {NODE_NAME_ATTRIBUTE: name}


def describe_tool_span(name: str, call_id: str | None) -> SpanDescription:
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
    return f"execute_tool {name}", attributes | build_tool_call_attributes(name, call_id)


def build_tool_call_attributes(name: str, call_id: str | None) -> dict[str, str]:
    attributes = {"gen_ai.tool.name": name}
    if call_id:
        attributes["gen_ai.tool.call.id"] = attributes["tool_call_id"] = sanitize_text(call_id)
    return attributes


def capture_tool_content(arguments: Any = None, result: Any = None) -> dict[str, str]:
    """Return the attributes for those of `arguments` and `result` that are not None, if content capture is enabled."""
    if not is_capture_enabled():
        return {}
    values = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    return {
        name: content
        for name, value in values.items()
        if value is not None and (content := encode_content(parse_json_text(value)))
    }
