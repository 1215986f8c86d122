"""Reports to a model the applied effects that a branch, a rollback or a state update has removed from its history."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_openai_messages

from recibo_contracts.ids import hash_parts
from recibo_orchestrator.conversations.turn_messages import TURN_ENDED, describe_calls, is_direct_request, read_history
from recibo_orchestrator.state.tool_calls import iterate_tool_calls
from recibo_platform.engine.executions.failed_turns import TurnCall

NOTICE = (
    "Part of this conversation was edited or removed. These effects had already been requested, and that did not "
    "undo them. Do not request them again:"
)
METADATA_KEY = "recibo_reported_calls"
"""Maps a digest of the notice's text to its call ids, so that an edited notice reports nothing."""
_DEFAULT_HISTORY_KEY = "messages"


def add_notices(values: Mapping[str, Any], calls: Sequence[TurnCall], *, precedes_input: bool) -> dict[str, list[Any]]:
    """Return the message histories among `values` that lack a report of `calls`, with that report.

    Unless `precedes_input`, the report is inserted before the last human message, because a provider accepts no
    message between a tool call and its result, and a graph may read the last message as the request. It also
    precedes a final human message, because the input may replace that message by its id and append nothing.
    """
    histories = {}
    for name, value in values.items() if calls else ():
        history = read_history(value)
        if not (history or (name == _DEFAULT_HISTORY_KEY and value == [])):
            continue
        reported_ids = set(_iterate_reported_ids(history))
        unreported = {call.receipt.id: call for call in calls if call.receipt.id not in reported_ids}
        if not unreported:
            continue
        human_indexes = [index for index, message in enumerate(history) if isinstance(message, HumanMessage)]
        is_appended = precedes_input and len(history) - 1 not in human_indexes
        index = len(history) if is_appended else max(human_indexes, default=0)
        call_ids = list(unreported)
        # Some providers require a human message first.
        message_class = AIMessage if human_indexes and human_indexes[0] < index else HumanMessage
        text = f"{NOTICE}\n{describe_calls(list(unreported.values()), {})}"
        notice = message_class(
            text,
            id=hash_parts(str(len(history)), *call_ids)[:32],
            response_metadata={METADATA_KEY: {hash_parts(text)[:16]: call_ids}},
        )
        notices = convert_to_openai_messages([notice]) if value and isinstance(value[-1], dict) else [notice]
        histories[name] = [*value[:index], *notices, *value[index:]]
    return histories


def find_reported_call_ids() -> set[str]:
    """Return the calls that the history of an enclosing tool call reports, so that its model knew of them."""
    histories = (call.history for call in iterate_tool_calls() if isinstance(call.history, list))
    return {call_id for history in histories for call_id in _iterate_reported_ids(history)}


def _iterate_reported_ids(history: Iterable[Any]) -> Iterator[str]:
    for message in history:
        report = message.response_metadata.get(METADATA_KEY) if isinstance(message, BaseMessage) else None
        call_ids = report.get(hash_parts(message.text)[:16]) if isinstance(report, dict) else None
        if isinstance(call_ids, list):
            yield from (call_id for call_id in call_ids if isinstance(call_id, str))


class EffectEvidence:
    """The messages of a state from which a model can learn of an effect: tool results and Recibo's own reports."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._tool_calls: dict[str, Any] = {}
        """The answered tool calls, by a text that contains the request and the result."""
        self._reports: set[tuple[str, str]] = set()
        for name, value in values.items():
            requests: dict[str | None, Any] = {}
            for message in read_history(value):
                if isinstance(message, AIMessage):
                    requests |= {tool_call["id"]: tool_call for tool_call in message.tool_calls}
                if isinstance(message, ToolMessage):
                    request = requests.get(message.tool_call_id, {"name": "", "args": {}})
                    key = repr((name, message.tool_call_id, request["name"], request["args"], message.content))
                    self._tool_calls[key] = request
                elif message.text.startswith((NOTICE, TURN_ENDED)):
                    self._reports.add((name, message.text))

    def list_hidden_calls(self, updated_values: Mapping[str, Any], calls: Sequence[TurnCall]) -> list[TurnCall]:
        """Return the `calls` whose evidence `updated_values` may have lost.

        Only a direct request can be matched with its tool call, so any loss counts for each other call.
        """
        updated = EffectEvidence(updated_values)
        if self._tool_calls.keys() <= updated._tool_calls.keys() and self._reports <= updated._reports:
            return []
        intact = [request for key, request in self._tool_calls.items() if key in updated._tool_calls]
        lost = [request for key, request in self._tool_calls.items() if key not in updated._tool_calls]
        return [
            call
            for call in calls
            if any(is_direct_request(request, call) for request in lost)
            or not any(is_direct_request(request, call) for request in intact)
        ]
