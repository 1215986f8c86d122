"""Formats text for safe printing: user-supplied text is never interpreted as markup or as terminal escape sequences."""

import json
import re
import unicodedata
from datetime import UTC, datetime
from typing import Any

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text
lazy from rich.table import Table

MAX_PREVIEW_LENGTH = 160
UNLIMITED_WIDTH = 10_000
MAX_WRAPPED_LENGTH = 20_000
"""Rich takes 0.1 ms to lay out a line, so a longer text is left to the terminal's soft wrapping."""
# The Unicode categories of control characters, and of invisible characters that reorder or hide text.
UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
ESCAPE_CANDIDATE_PATTERN = re.compile(r"[^ -~]")
STATUS_STYLES = {
    "completed": "green",
    "failed": "red",
    "cancelled": "dim",
    "needs_attention": "bold red",
    "in_doubt": "bold red",
    "waiting": "yellow",
    "pending": "yellow",
    "running": "cyan",
}


class TerminalConsole(Console):
    """A console that wraps only in a terminal, so that piped output never splits an ID or a message."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not self.is_terminal:
            self.width = UNLIMITED_WIDTH

    def print_heading(self, title: str) -> None:
        self.print()
        self.print(render_text(title, "bold"))

    def print_indented(self, content: RenderableType, indent: int = 2) -> None:
        """Print `content` without Rich's trailing padding, which would be copied into logs and the clipboard."""
        if isinstance(content, Text) and not self._should_wrap(content):
            self._print_after_prefix(" " * indent, content)
            return
        for line in self.render_lines(content, self.options.update_width(self.width - indent), pad=False):
            text = Text.assemble(" " * indent, *((part.text, part.style or "") for part in line))
            text.rstrip()
            self.print_unwrapped(text)

    def print_unwrapped(self, text: Text | str) -> None:
        """Print `text` without inserting newlines, so that it can be copied. The terminal may still soft-wrap it."""
        self.print(text, soft_wrap=True)

    def print_command(self, command: str) -> None:
        self.print_unwrapped(render_text(f"  {command}", "bold cyan"))

    def print_fields(self, rows: dict[str, Text | str | None], indent: int = 2) -> None:
        values = {
            name: render_text(value) if isinstance(value, str) else value for name, value in rows.items() if value
        }
        if not all(map(self._should_wrap, values.values())):
            labels = [render_text(name) for name in values]
            width = max(label.cell_len for label in labels) + 2
            for label, value in zip(labels, values.values(), strict=True):
                self._print_after_prefix(" " * indent + label.plain + " " * (width - label.cell_len), value)
            return
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True)
        grid.add_column(overflow="fold")
        for name, value in values.items():
            grid.add_row(render_text(name), value)
        self.print_indented(grid, indent)

    def _should_wrap(self, text: Text) -> bool:
        return self.is_terminal and len(text) <= MAX_WRAPPED_LENGTH

    def _print_after_prefix(self, prefix: str, text: Text) -> None:
        """Print `prefix` and `text`, aligning its later lines with its first. The styles of its spans are omitted."""
        lines = (prefix + text.plain.replace("\n", "\n" + " " * cell_len(prefix))).split("\n")
        segment = Segment("\n".join(map(str.rstrip, lines)), self.get_style(text.style or "none"))
        self.print(Segments([segment, Segment.line()]), crop=False)


def escape_text(text: str) -> str:
    """Return `text` as one line, with JSON escapes for the characters that a terminal would interpret or hide."""
    return text if text.isprintable() else ESCAPE_CANDIDATE_PATTERN.sub(_escape_character, text)


def _escape_character(match: re.Match[str]) -> str:
    return json.dumps(match[0])[1:-1] if unicodedata.category(match[0]) in UNSAFE_CATEGORIES else match[0]


def render_text(text: str, style: str = "") -> Text:
    return Text(escape_text(text), style)


def render_status(name: str) -> Text:
    return render_text(name, STATUS_STYLES.get(name, ""))


def format_json(value: Any) -> str:
    """Return `value` as indented JSON, with unsafe characters escaped."""
    return "\n".join(map(escape_text, json.dumps(value, indent=2, ensure_ascii=False).split("\n")))


def format_preview(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_PREVIEW_LENGTH else f"{text[:MAX_PREVIEW_LENGTH]}…"


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def format_elapsed(start: datetime, end: datetime | None = None) -> str:
    """Return the rounded duration from `start` to `end`, which defaults to the current time."""
    seconds = max(((end or datetime.now(UTC)) - start).total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_principal(name: str, via: str | None, display_name: str | None = None) -> str:
    name = f"{display_name} <{name}>" if display_name else name
    return f"{name} (through {via})" if via else name


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
