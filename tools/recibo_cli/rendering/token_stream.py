"""Implements `--stream`: prints model tokens to stdout as they arrive, and defers timeline events during a message."""

import json

import typer

from recibo_cli.rendering.text import escape_text
from recibo_contracts.events import Event
from recibo_contracts.http import Frame

_STREAM_NOTICES = {"reset": "[starting again from the last checkpoint]", "gap": "[some of the stream was missed]"}


class TokenStreamPrinter:
    def __init__(self, as_json: bool) -> None:
        self.is_output_complete = False
        """True if at least one token was printed and no token was lost."""
        self._as_json = as_json
        self._has_gap = False
        self._current_message_id: str | None = None
        self._buffered_events: list[Event] = []

    def process_frame(self, frame: Frame) -> list[Event]:
        """Print `frame`, and return the events to print now. An event is buffered until the current message ends."""
        self._buffered_events += [frame.event] if frame.event else []
        if self._as_json:
            typer.echo(json.dumps(frame.model_dump(mode="json", exclude_unset=True)))
        elif frame.type == "token" or (frame.type == "message" and frame.data.get("type") == "ai"):
            self._print_tokens(frame)
        elif frame.event is None:
            self.end_line()
        if frame.type in _STREAM_NOTICES and not self._as_json:
            self._has_gap |= frame.type == "gap"
            self.is_output_complete = False
            typer.echo(_STREAM_NOTICES[frame.type], err=True)
        if self._current_message_id:
            return []
        events, self._buffered_events = self._buffered_events, []
        return events

    def _print_tokens(self, frame: Frame) -> None:
        if frame.text:
            if self._current_message_id != frame.message_id:
                self.end_line()
            lines = (("\t".join(map(escape_text, line.split("\t")))) for line in frame.text.split("\n"))
            typer.echo("\n".join(lines), nl=False)
            self._current_message_id, self.is_output_complete = frame.message_id or "unnamed", not self._has_gap

    def end_line(self) -> None:
        if self._current_message_id:
            typer.echo()
        self._current_message_id = None
