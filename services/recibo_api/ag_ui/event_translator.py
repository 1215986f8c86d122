"""Translates the typed events of a run to AG-UI's events."""

from collections.abc import Iterable, Iterator
from typing import Any

from ag_ui import core as ag_ui
from pydantic_core import from_json

from recibo_api.a2a.input_mapping import MESSAGES_FIELD
from recibo_api.ag_ui.interrupts import build_interrupt
from recibo_api.ag_ui.message_stream import MessageStream
from recibo_api.ag_ui.messages import convert_to_ag_ui, list_stored_messages
from recibo_api.ag_ui.run_input import CLIENT_FIELD
from recibo_api.agent_server.runs.events import GraphEvent, RunEnded
from recibo_api.agent_server.runs.models import Run
from recibo_api.agent_server.runs.wire_format import format_error

type Events = Iterator[ag_ui.BaseEvent]


class EventTranslator:
    def __init__(self, thread_id: str, client_run_id: str, known_message_ids: Iterable[str]) -> None:
        self._thread_id = thread_id
        self._run_id = client_run_id
        self._messages = MessageStream(known_message_ids)
        self._sent_state: Any = None

    def translate_start(self, run: Run) -> Events:
        yield ag_ui.RunStartedEvent(
            thread_id=self._thread_id,
            run_id=self._run_id,
            protocol_version=ag_ui.PROTOCOL_VERSION,
            metadata={"executionId": run.execution_id},
        )

    def translate_graph_event(self, event: GraphEvent) -> Events:
        if event.name == "messages":
            yield from self._messages.convert_message(from_json(event.data)[0])
        elif event.name == "custom":
            yield ag_ui.CustomEvent(name="custom", value=from_json(event.data))
        elif event.name == "values" and not event.namespace:
            yield from self._messages.end_open_messages()
            yield from self._translate_state(from_json(event.data))

    def translate_values(self, values: Any) -> Events:
        """Yield snapshots, which also repair what a gap or a repeated node has left in the client."""
        yield from self._messages.end_open_messages()
        yield from self._translate_state(values)
        if messages := list(filter(None, map(convert_to_ag_ui, list_stored_messages(values)))):
            yield ag_ui.MessagesSnapshotEvent(messages=messages)

    def translate_end(self, event: RunEnded, values: Any) -> Events:
        yield from self.translate_values(values)
        if error := format_error(event.run):
            yield ag_ui.RunErrorEvent(message=error["message"], code=error["error"])
            return
        outcome: ag_ui.RunFinishedOutcome = ag_ui.RunFinishedSuccessOutcome()
        if event.questions:
            outcome = ag_ui.RunFinishedInterruptOutcome(interrupts=list(map(build_interrupt, event.questions)))
        elif event.run.error:
            outcome = ag_ui.RunFinishedCancelledOutcome()
        yield ag_ui.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, outcome=outcome)

    def _translate_state(self, values: Any) -> Events:
        if isinstance(values, dict):
            values = {name: value for name, value in values.items() if name not in (MESSAGES_FIELD, CLIENT_FIELD)}
        if values is not None and values != self._sent_state:
            self._sent_state = values
            yield ag_ui.StateSnapshotEvent(snapshot=values)
