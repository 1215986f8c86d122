"""Tells a model that an effect which its tool call requested was not sent, because an earlier result was reused."""

from collections.abc import Iterable
from typing import Any

from recibo.agents._tools import REUSED_NOTICE, format_reuse_notice
from recibo_orchestrator.conversations.tool_messages import iterate_tool_messages
from recibo_orchestrator.state.call_history import CallEntry


def format_child_reuse_notice(flow_name: str) -> str:
    return f"The flow '{flow_name}' had already run with this input, so nothing ran again. This is its earlier result."


def add_reuse_notices(
    output: Any, tool_call_id: str, entries: Iterable[CallEntry], reused_failures: Iterable[str]
) -> None:
    """Prepend a notice for each reused effect or child to the message in `output` that answers `tool_call_id`."""
    reused = [entry for entry in entries if entry.result and entry.result.reused]
    notices = {format_reuse_notice(entry.name) for entry in reused if entry.kind == "effect"}
    notices.update(format_child_reuse_notice(entry.name) for entry in reused if entry.kind == "child")
    notices.update(map(format_child_reuse_notice, reused_failures))
    if not notices:
        return
    notice = " ".join(sorted(notices))
    for fields in iterate_tool_messages(output):
        content = fields.get("content", "")
        # `effect_tool` writes a notice of its own, and a subagent's tool may return an inner tool's message.
        if fields["tool_call_id"] != tool_call_id or any(text in str(content) for text in (REUSED_NOTICE, notice)):
            continue
        is_text = isinstance(content, str)
        fields["content"] = f"{notice}\n\n{content}" if is_text else [{"type": "text", "text": notice}, *content]
