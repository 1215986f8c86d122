import json
import re
import sys
from types import SimpleNamespace

import pytest

from recibo_cli.dev_server.log_printer import LogPrinter, format_log_line


@pytest.mark.parametrize("is_terminal", [True, False])
def test_sign_in_token_is_printed_only_to_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    with LogPrinter(reload=False) as printer:
        printer.on_ready(SimpleNamespace(api_url="http://127.0.0.1:8400", token="secret", jaeger_url=None))
    stdout = capsys.readouterr().out
    assert f"Console  http://127.0.0.1:8400/{'#token=secret' if is_terminal else ' '}" in stdout
    assert ("secret" in stdout, "recibo status --json" in stdout) == (is_terminal, not is_terminal)


def test_log_lines_are_formatted_and_control_characters_are_escaped():
    line = json.dumps({"event": "claimed", "level": "info", "timestamp": "now", "call": "c1", "note": "a\nb\x1b[2J"})
    assert re.sub(r"\x1b\[\d+m", "", format_log_line(line)) == r'claimed call=c1 note="a\nb\u001b[2J"'
    assert format_log_line("[bold]printed\x1b[2J") == r"[bold]printed\x1b[2J"
