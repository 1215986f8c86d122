"""Attributes effects to the tool calls of one attempt, and tells the model which effects were not sent again."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from recibo._internal.specialist_calls import MarkedToolCall
from recibo.agents._tools import REUSED_NOTICE, format_reuse_notice

# By the request's list of messages: the field of a tool result that has the call's id, and the field that has the text.
_TOOL_RESULT_FIELDS = {"messages": ("tool_call_id", "content"), "input": ("call_id", "output")}


class ToolCallRegistry:
    def __init__(self) -> None:
        self._calls_by_id: dict[str | None, MarkedToolCall] = {}

    def call_marked(self, name: str, call_id: str | None, function: Callable[[], Any]) -> Any:
        """Call `function` as the current tool call. If it returns a coroutine, that runs as the tool call too."""
        tool_call = self._calls_by_id[call_id] = MarkedToolCall(name, call_id)
        with tool_call.enter_context():
            result = function()
        tool_call.scope.has_ended = not inspect.isawaitable(result)
        return _await_marked(tool_call, result) if inspect.iscoroutine(result) else result

    def add_reuse_notice(self, call_id: str | None, text: str) -> str:
        """Return `text`, the result of the tool call `call_id`, with a notice for each effect that it repeated."""
        tool_call = self._calls_by_id.get(call_id)
        if not (tool_call and tool_call.reused_effect_names) or REUSED_NOTICE in text:  # An effect tool adds its own.
            return text
        notices = map(format_reuse_notice, sorted(set(tool_call.reused_effect_names)))
        return f"{' '.join(notices)}\n\n{text}"

    def add_notices_to_request(self, body: dict[str, Any]) -> dict[str, Any]:
        """Apply `add_reuse_notice` to a copy of a model request, where all frameworks' tool results have one form."""
        pending_ids = {call.id for call in list(self._calls_by_id.values()) if call.id and call.reused_effect_names}
        list_field = "messages" if "messages" in body else "input"
        if not pending_ids or not isinstance(body.get(list_field), list):
            return body
        items, (id_field, text_field) = list(body[list_field]), _TOOL_RESULT_FIELDS[list_field]
        # Some providers reuse ids between responses, and the registry has only the latest call of each id.
        for index, item in reversed(list(enumerate(items))):
            if isinstance(item, dict) and item.get(id_field) in pending_ids and isinstance(item.get(text_field), str):
                pending_ids.remove(item[id_field])
                items[index] = item | {text_field: self.add_reuse_notice(item[id_field], item[text_field])}
        return body | {list_field: items}


async def _await_marked(tool_call: MarkedToolCall, awaitable: Awaitable[Any]) -> Any:
    with tool_call.enter_context():
        return await awaitable
