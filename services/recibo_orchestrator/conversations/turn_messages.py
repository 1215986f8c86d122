"""Builds the messages that report an interrupted turn's effects to a model, and that answer its open tool calls."""

from decimal import Decimal, InvalidOperation
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from pydantic_core import from_json, to_json

from recibo_contracts.calls.models import SETTLED_STATES
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import truncate_text
from recibo_platform.engine.executions.failed_turns import FailedTurn, TurnCall

NOT_RUN_MESSAGE = "Not run: the turn ended before this tool call finished, and it applied no effect."
_INTERRUPTED = "The turn ended before this tool call returned."
TURN_ENDED = "This turn ended before it finished."
_MAX_PAYLOAD_CHARS = 10_000
MAX_MESSAGE_CHARS = 100_000


def build_closing_messages(turn: FailedTurn, value: Any) -> list[Any]:
    """Return the messages to append to the state's `value`. There are none unless it is a list of messages."""
    history = read_history(value)
    if not history:
        return []
    step_calls = [call for call in turn.calls if turn.is_abandoned or call.root.row.step == turn.heads[""]]
    open_tool_calls = _list_open_tool_calls(history)
    matches = {
        tool_call["id"]: [call for call in step_calls if is_direct_request(tool_call, call)]
        for tool_call in open_tool_calls
    }
    matched = {call for calls in matches.values() for call in calls}
    # A call's `task` is empty once the root graph's task has finished, and then the state reflects its result.
    unmatched = [call for call in step_calls if (turn.is_abandoned or call.root.row.task) and call not in matched]
    messages: list[BaseMessage] = [
        _build_tool_message(tool_call, matches[tool_call["id"]], unmatched) for tool_call in open_tool_calls
    ]
    # No message of the history reports an undo, or an unmatched call if every tool call has a match.
    reported = matched.union(unmatched)
    unreported = [call for call in turn.calls if call.row.undo_state and call not in reported]
    if all(matches.values()):
        unreported += unmatched
    outcomes = "" if turn.is_abandoned else describe_calls(unreported, {})
    if outcomes and any(isinstance(message, HumanMessage) for message in history):
        messages.append(AIMessage(f"{TURN_ENDED} The recorded outcomes of its effects:\n{outcomes}"))
    for index, message in enumerate(messages):
        message.id = hash_parts(turn.heads[""], str(index))[:32]
    return convert_to_openai_messages(messages) if isinstance(value[-1], dict) else messages


def read_history(value: Any) -> list[BaseMessage]:
    if not (isinstance(value, list) and value):
        return []
    if not (isinstance(value[-1], BaseMessage) or (isinstance(value[-1], dict) and "role" in value[-1])):
        return []
    try:
        return convert_to_messages(value)
    except Exception:  # LangChain raises many types for a list that holds something else.
        return []


def _list_open_tool_calls(history: list[BaseMessage]) -> list[Any]:
    answered_ids = set()
    for message in reversed(history):
        if isinstance(message, AIMessage):
            tool_calls = (*message.tool_calls, *message.invalid_tool_calls)
            return [tool_call for tool_call in tool_calls if tool_call["id"] and tool_call["id"] not in answered_ids]
        if not isinstance(message, ToolMessage):
            break
        answered_ids.add(message.tool_call_id)
    return []


def is_direct_request(tool_call: Any, call: TurnCall) -> bool:
    """Return whether the tool call has the name of the effect, and arguments that are part of its requested input."""
    if call.parent or call.receipt.kind != "effect" or tool_call["name"] != call.receipt.name:
        return False
    requested_input = from_json(call.row.requested or call.row.input)
    return _is_subset(tool_call["args"], requested_input) or _is_subset(tool_call["args"], {"input": requested_input})


def _is_subset(argument: Any, stored: Any) -> bool:
    """Return whether `stored` contains `argument`. Validation may have added defaults and converted numbers."""
    if isinstance(argument, dict) and isinstance(stored, dict):
        return all(key in stored and _is_subset(value, stored[key]) for key, value in argument.items())
    if isinstance(argument, list) and isinstance(stored, list):
        return len(argument) == len(stored) and all(map(_is_subset, argument, stored, strict=True))
    if type(argument) in (int, float):
        try:
            return Decimal(str(argument)) == Decimal(str(stored))
        except InvalidOperation:
            return False
    return bool(argument == stored)


def _build_tool_message(tool_call: Any, matches: list[TurnCall], unmatched: list[TurnCall]) -> ToolMessage:
    subject = "its effect" if matches else "the effects that it or a parallel task requested"
    outcomes = describe_calls(matches or unmatched, tool_call["args"])
    is_applied = any(call.receipt.state == "completed" and not call.row.undo_state for call in matches)
    return ToolMessage(
        f"{_INTERRUPTED} The recorded outcome of {subject}:\n{outcomes}" if outcomes else NOT_RUN_MESSAGE,
        tool_call_id=tool_call["id"],
        name=tool_call["name"],
        status="success" if is_applied else "error",
    )


def describe_calls(calls: list[TurnCall], arguments: Any) -> str:
    """Return one line for each call. A duplicate is omitted if the call that it reuses is listed."""
    ids = {call.receipt.id for call in calls}
    lines = [
        f"- {_describe_request(call, arguments)}: {_describe_outcome(call)}"
        for call in calls
        if call.receipt.reused_call_id not in ids and (call.receipt.kind == "effect" or call.is_outstanding)
    ]
    return truncate_text("\n".join(lines), MAX_MESSAGE_CHARS)


def _describe_request(call: TurnCall, arguments: Any) -> str:
    """Format the call's name and input.

    An input that the user's code built may contain a secret, so only its values that are in `arguments` are shown.
    """
    name = call.receipt.name
    if call.receipt.from_model:
        return f"{name} {_format_payload(call.row.input)}"
    # The `args` of an invalid tool call is a string.
    argument_values = list(arguments.values()) if isinstance(arguments, dict) else []

    def is_argument(value: Any) -> bool:
        # `_is_subset` would accept a container that has additional fields.
        return value in argument_values or (
            isinstance(value, str) and any(_is_subset(argument, value) for argument in argument_values)
        )

    if is_argument(value := from_json(call.row.input)):
        return f"{name} {_format_payload(call.row.input)}"
    fields = {key: item for key, item in value.items() if is_argument(item)} if isinstance(value, dict) else {}
    return f"{name} {_format_payload(to_json(fields))}" if fields else name


def _describe_outcome(call: TurnCall) -> str:
    receipt, row = call.receipt, call.row
    if receipt.state not in SETTLED_STATES and call.is_outstanding:
        return "started, and its outcome is not known yet. It may have been applied."
    if receipt.state != "completed":
        if receipt.state != "failed" or receipt.error is None:
            return "not run."
        outcome = "not applied." if receipt.kind == "effect" else "failed."
        return f"{outcome} Error: {receipt.error.message}" if receipt.from_model else outcome
    if row.undo_state:
        return "applied, and then undone." if row.undo_state == "done" else "applied, and now being undone."
    if not receipt.from_model:  # The user's code decides which part of the result a model may see.
        return "applied, with an input that an approver edited." if receipt.revision else "applied."
    return describe_applied_effect(row.output or b"null", is_edited=bool(receipt.revision))


def describe_applied_effect(output: bytes, *, is_edited: bool) -> str:
    edit_notice = " with this input, which an approver edited" if is_edited else ""
    return f"applied{edit_notice}. Result: {_format_payload(output)}"


def _format_payload(data: bytes) -> str:
    return truncate_text(data.decode(), _MAX_PAYLOAD_CHARS)
