"""Selects what is new in a request, which repeats the client's whole history and state. The thread is authoritative."""

from collections.abc import Sequence
from typing import Any

from ag_ui import core as ag_ui

from recibo_api.a2a.input_mapping import MESSAGES_FIELD, extract_text, get_properties, map_message_to_value
from recibo_api.ag_ui.messages import StoredMessage, convert_to_langchain, get_role, list_tool_calls
from recibo_api.ag_ui.thread_view import ThreadView
from recibo_api.exposure.models import ExposedTarget
from recibo_api.operations.project_operations import request_operation
from recibo_contracts.messages import SCHEMA_VERSION
from recibo_contracts.project_messages import GraphDescriptionRequest
from recibo_platform.messaging.message_bus import MessageBus

CLIENT_FIELD = "ag_ui"
"""If a flow's input has this field, it receives the request's `tools`, `context` and `forwardedProps`."""


def select_new_messages(messages: Sequence[ag_ui.Message], thread: ThreadView) -> list[StoredMessage]:
    """Return the messages to append. No stored message is replaced, so a client can't rewrite an effect's result."""
    if not (thread.runs or thread.messages):
        return [converted for message in messages if (converted := convert_to_langchain(message))]
    open_call_ids = _list_client_tool_call_ids(thread)
    new_messages: list[StoredMessage] = []
    for message in reversed(messages):
        if message.id in thread.message_ids or message.role == "assistant":
            break
        if isinstance(message, ag_ui.ToolMessage) and message.tool_call_id in open_call_ids:
            open_call_ids.remove(message.tool_call_id)
        elif message.role != "user":
            continue
        new_messages += filter(None, [convert_to_langchain(message)])
    return new_messages[::-1]


def _list_client_tool_call_ids(thread: ThreadView) -> set[str]:
    """Return the tool calls that a successful run left to the client. Any other open call may be an effect."""
    if thread.latest_run is None or thread.latest_run.status != "success":
        return set()
    call_ids = {call["id"] for message in thread.messages for call in list_tool_calls(message)}
    return call_ids - {message.get("tool_call_id") for message in thread.messages if get_role(message) == "tool"}


async def select_changed_state(
    bus: MessageBus, flow: str, schema: Any, body: ag_ui.RunAgentInput, thread: ThreadView
) -> dict[str, Any]:
    """Return the input fields that the client has changed.

    A reducer would add a stored value to itself, so its field is the graph's once it has a value. A client that lacks
    the thread's last message has an outdated state, which would revert the graph's later writes.
    """
    is_outdated = thread.messages and thread.messages[-1]["id"] not in {message.id for message in body.messages}
    if is_outdated or not isinstance(body.state, dict):
        return {}
    stored_values = thread.values if isinstance(thread.values, dict) else {}
    input_fields = get_properties(schema) or body.state
    changes = {
        name: value
        for name, value in body.state.items()
        if name in input_fields
        and name not in (MESSAGES_FIELD, CLIENT_FIELD)
        and (name not in stored_values or value != stored_values[name])
    }
    if replaced_fields := changes.keys() & stored_values.keys():
        request = GraphDescriptionRequest(v=SCHEMA_VERSION, flow=flow, kind="reducer_fields")
        for name in replaced_fields.intersection((await request_operation(bus, "describe_graph", request))["names"]):
            del changes[name]
    return changes


def build_input(
    target: ExposedTarget,
    schema: Any,
    body: ag_ui.RunAgentInput,
    new_messages: list[StoredMessage],
    state: dict[str, Any],
) -> Any:
    fields = get_properties(schema)
    if CLIENT_FIELD in fields:
        client_fields = body.model_dump(include={"tools", "context", "forwarded_props"}, by_alias=True)
        state = state | {CLIENT_FIELD: {"tools": [], "context": []} | client_fields}
    if MESSAGES_FIELD in fields and target.text_field in (None, MESSAGES_FIELD):
        return state | {MESSAGES_FIELD: new_messages}
    if user_messages := [message for message in new_messages if get_role(message) == "user"]:
        text, description = extract_text(user_messages[-1]["content"]), f"The input of '{target.name}'"
        return map_message_to_value(schema, text, [state] if state else (), description, target.text_field)
    return state
