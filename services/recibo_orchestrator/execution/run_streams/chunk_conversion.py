"""Converts the chunks of LangGraph's stream modes to the events of the Agent Server's stream modes."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage, BaseMessageChunk, message_chunk_to_message
from langgraph.types import Command, Send

from recibo_contracts.run_config import StreamOptions
from recibo_orchestrator.execution.run_streams.subgraph_lifecycle import Namespace, SubgraphLifecycle

type NamedEvent = tuple[str, Namespace, Any]

_GRAPH_MODES = {"messages-tuple": "messages", "lifecycle": "tasks", "events": "values"}
_TOOL_EVENTS = {
    "tool-started": ("on_tool_start", "input", "input"),
    "tool-output-delta": ("on_tool_event", "delta", "data"),
    "tool-finished": ("on_tool_end", "output", "output"),
    "tool-error": ("on_tool_error", "message", "error"),
}
"""For each of LangGraph's tool events: its name in the API, and its payload's key in LangGraph and in the API."""
_CHECKPOINT_KEYS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


def list_graph_modes(options: StreamOptions) -> set[str]:
    return {_GRAPH_MODES.get(mode, mode) for mode in options.modes}


class ChunkConverter:
    def __init__(self, options: StreamOptions, run_id: str | None) -> None:
        self._run_id = run_id
        self._modes = frozenset(options.modes)
        self._includes_subgraphs = options.subgraphs
        self._lifecycle = SubgraphLifecycle()
        self._partial_messages: dict[str | None, BaseMessageChunk] = {}
        self._described_message_ids: set[str | None] = set()
        self._completed_message_ids: set[str | None] = set()
        self._tool_names: dict[str, str] = {}

    def convert_chunk(self, namespace: Namespace, mode: str, data: Any) -> Iterator[NamedEvent]:
        if mode == "tasks" and "lifecycle" in self._modes:
            yield from (("lifecycle", *event) for event in self._lifecycle.handle_task(namespace, data))
        if namespace and not self._includes_subgraphs:
            return
        if mode == "messages":
            data = data[0], self._set_run_id(data[1])
            if "messages-tuple" in self._modes:
                yield "messages", namespace, data
            if "messages" in self._modes:
                yield from self._accumulate_message(namespace, *data)
        elif mode in self._modes:
            yield mode, namespace, self._convert_data(mode, data)
        if mode == "values" and "messages" in self._modes and not namespace:
            yield from self._complete_messages(data)

    def close_subgraphs(self, error: BaseException | None) -> Iterator[NamedEvent]:
        return (("lifecycle", *event) for event in self._lifecycle.close_subgraphs(error))

    def _convert_data(self, mode: str, data: Any) -> Any:
        if mode == "tools":
            return self._convert_tool_event(data)
        if mode == "checkpoints":
            data = _convert_checkpoint(data)
        if mode == "debug":
            payload_mode = "checkpoints" if data["type"] == "checkpoint" else "tasks"
            return {**data, "payload": self._convert_data(payload_mode, data["payload"])}
        if mode in ("checkpoints", "tasks") and data.get("metadata"):
            return {**data, "metadata": self._set_run_id(data["metadata"])}
        return data

    def _set_run_id(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """In the graph's metadata, `run_id` is the execution's id, which the routes of runs don't accept."""
        return {**metadata, "run_id": self._run_id} if self._run_id and "run_id" in metadata else metadata

    def _complete_messages(self, values: Any) -> Iterator[NamedEvent]:
        """Report the state's messages that no event has completed: the input, and the replies that were streamed."""
        messages = values.get("messages") if isinstance(values, dict) else None
        if isinstance(messages, list) and (
            new_messages := [
                message
                for message in messages
                if isinstance(message, BaseMessage) and message.id not in self._completed_message_ids
            ]
        ):
            self._completed_message_ids.update(message.id for message in new_messages)
            yield "messages/complete", (), new_messages

    def _accumulate_message(self, namespace: Namespace, message: BaseMessage, metadata: Any) -> Iterator[NamedEvent]:
        if message.id not in self._described_message_ids:
            self._described_message_ids.add(message.id)
            yield "messages/metadata", namespace, {message.id: {"metadata": metadata}}
        if isinstance(message, BaseMessageChunk):
            earlier_chunks = self._partial_messages.get(message.id)
            self._partial_messages[message.id] = combined = earlier_chunks + message if earlier_chunks else message
            yield "messages/partial", namespace, [message_chunk_to_message(combined)]
        else:
            self._completed_message_ids.add(message.id)
            yield "messages/complete", namespace, [message]

    def _convert_tool_event(self, event: dict[str, Any]) -> dict[str, Any]:
        event_name, source_key, target_key = _TOOL_EVENTS[event["event"]]
        tool_call_id = event["tool_call_id"]
        tool_name = self._tool_names.setdefault(tool_call_id, event.get("tool_name", ""))
        return {"event": event_name, "toolCallId": tool_call_id, "name": tool_name, target_key: event.get(source_key)}


def convert_parent_command(command: Command[Any]) -> dict[str, Any]:
    """Return the arguments from which `RemoteGraph` builds the command."""
    goto = [command.goto] if isinstance(command.goto, str | Send) else command.goto
    targets = [{"node": item.node, "input": item.arg} if isinstance(item, Send) else item for item in goto]
    return {"graph": Command.PARENT, "update": command.update, "goto": targets}


def _convert_checkpoint(payload: dict[str, Any]) -> dict[str, Any]:
    """Reduce each config to the checkpoint's ids, because the rest has the caller's credentials and live objects."""
    converted = dict(payload)
    for config_key, checkpoint_key in (("config", "checkpoint"), ("parent_config", "parent_checkpoint")):
        configurable = (payload.get(config_key) or {}).get("configurable", {})
        checkpoint = {key: configurable[key] for key in _CHECKPOINT_KEYS if key in configurable} or None
        converted |= {config_key: checkpoint and {"configurable": checkpoint}, checkpoint_key: checkpoint}
    return converted
