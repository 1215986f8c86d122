"""Reports the effects of a failed tool call in its tool message, and finds them again in the next turn.

The message's `response_metadata` has their call ids, so a turn that follows no such message needs no query.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage

from recibo_contracts.calls.models import Receipt
from recibo_contracts.serialization.codec import truncate_text
from recibo_orchestrator.conversations.tool_messages import iterate_tool_messages
from recibo_orchestrator.conversations.turn_messages import MAX_MESSAGE_CHARS, describe_applied_effect
from recibo_orchestrator.state.call_history import INPUT_PREVIEW_BYTES, CallEntry
from recibo_orchestrator.state.tool_calls import iterate_tool_calls
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.call_service import parse_receipt

FAILURE_NOTICE = "This tool call failed, but it had already done the following. Do not request it again:"
METADATA_KEY = "recibo_applied_calls"
_AGENT_FAILURE = re.compile(r"Model call failed after \d+ attempts? with |Model call limits exceeded: ")
"""The final answer of an agent that `ModelRetryMiddleware` or `ModelCallLimitMiddleware` has ended."""


def report_applied_effects(output: Any, tool_call_id: str, entries: Iterable[CallEntry]) -> None:
    """If the message in `output` that answers `tool_call_id` is a failure, append the outcomes of `entries` to it."""
    applied = [entry for entry in entries if entry.result and not entry.is_unapplied]
    for fields in iterate_tool_messages(output) if applied else ():
        content = fields.get("content", "")
        is_failure = fields.get("status") == "error" or _AGENT_FAILURE.search(str(content))
        if fields["tool_call_id"] != tool_call_id or not is_failure:
            continue
        applied.sort(key=lambda entry: entry.result.position if entry.result else 0)
        report = truncate_text("\n".join([FAILURE_NOTICE, *map(_describe_entry, applied)]), MAX_MESSAGE_CHARS)
        is_text = isinstance(content, str)
        fields["content"] = f"{content}\n\n{report}" if is_text else [*content, {"type": "text", "text": report}]
        call_ids = [entry.id for entry in applied if entry.kind == "effect"]
        fields["response_metadata"] = fields.get("response_metadata", {}) | {METADATA_KEY: call_ids}


def _describe_entry(entry: CallEntry) -> str:
    result = entry.result
    assert result is not None
    input_text = result.input or truncate_text(
        entry.input_preview[:INPUT_PREVIEW_BYTES].decode(errors="replace"), INPUT_PREVIEW_BYTES - 1
    )
    if result.error:
        return f"- {entry.name} {input_text}: this flow failed, and may have applied effects before that."
    output = result.output or "null"
    outcome = describe_applied_effect(
        output.encode() if isinstance(output, str) else output, is_edited=result.input is not None
    )
    return f"- {entry.name} {input_text}: {outcome}"


def list_previous_turn_call_ids() -> list[str]:
    """Return the effects of the previous turn's failed tool calls, from the history of each enclosing tool call."""
    messages = (message for call in iterate_tool_calls() for message in _iterate_previous_turn(call.history))
    values = [message.response_metadata.get(METADATA_KEY) for message in messages]
    call_ids = (call_id for value in values if isinstance(value, list) for call_id in value)
    return list(dict.fromkeys(call_id for call_id in call_ids if isinstance(call_id, str) and call_id.isprintable()))


def _iterate_previous_turn(history: Any) -> Iterator[ToolMessage]:
    """Yield the tool messages between the last two groups of consecutive human messages."""
    group_count, was_human = 0, False
    for message in reversed(history) if isinstance(history, list) else ():
        is_human = isinstance(message, HumanMessage)
        group_count, was_human = group_count + (is_human and not was_human), is_human
        if group_count > 1:
            return
        if group_count == 1 and isinstance(message, ToolMessage):
            yield message


@dataclass(frozen=True)
class AppliedEffect:
    receipt: Receipt
    edited_input: bytes | None
    original_id: str
    """The call that applied it, which differs from `receipt.id` if that call reused a result."""


async def load_applied_effect(database: Database, call_id: str, conversation_id: str) -> AppliedEffect | None:
    """Return the call `call_id` only if it is a completed effect of `conversation_id`.

    A caller can write any call id into a message, so the id is not trusted.
    """
    rows = await queries.reuse.get_reused_call(database, reused_call_id=call_id, call_id=call_id)
    if not rows:
        return None
    receipt = original = parse_receipt(rows[0].receipt, call_id)
    if (receipt.conversation_id, receipt.kind, receipt.state) != (conversation_id, "effect", "completed"):
        return None
    while original.reused_call_id:
        reused_rows = await queries.reuse.get_reused_call(
            database, reused_call_id=original.reused_call_id, call_id=call_id
        )
        if not reused_rows:
            break
        original = parse_receipt(reused_rows[0].receipt, original.reused_call_id)
    return AppliedEffect(receipt, rows[0].edited_input, original.id)
