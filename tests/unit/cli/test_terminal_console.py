"""Text that is piped or long bypasses Rich's layout, and has the same alignment."""

import pytest
from rich.text import Text

from recibo_cli.rendering.text import MAX_WRAPPED_LENGTH, TerminalConsole, format_json


def render_lines(monkeypatch: pytest.MonkeyPatch, text: str, *, is_terminal: bool) -> list[str]:
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("COLUMNS", "40")
    console = TerminalConsole()
    with console.capture() as capture:
        console.print_fields({"Call": "a", "Absent": None, "Evidence": Text(text)})
        console.print_indented(Text(text, overflow="fold"))
    return Text.from_ansi(capture.get()).plain.splitlines()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_later_lines_are_aligned_with_the_first(monkeypatch: pytest.MonkeyPatch, is_terminal: bool) -> None:
    assert render_lines(monkeypatch, format_json(["\x1b"]), is_terminal=is_terminal) == [
        "  Call      a",
        "  Evidence  [",
        '              "\\u001b"',
        "            ]",
        "  [",
        '    "\\u001b"',
        "  ]",
    ]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_line_is_neither_split_nor_truncated(monkeypatch: pytest.MonkeyPatch, is_terminal: bool) -> None:
    text = "x" * (MAX_WRAPPED_LENGTH + 1)
    assert render_lines(monkeypatch, text, is_terminal=is_terminal)[1:] == [f"  Evidence  {text}", f"  {text}"]


def test_a_short_line_is_wrapped_in_a_terminal(monkeypatch: pytest.MonkeyPatch) -> None:
    assert render_lines(monkeypatch, "x" * 39, is_terminal=True)[-2:] == [f"  {'x' * 38}", "  x"]
