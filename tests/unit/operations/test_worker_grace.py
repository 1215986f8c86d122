"""The duration of a worker's drain."""

import pytest

from recibo_cli.commands.serve import load_service_settings
from recibo_worker.main import compute_grace_seconds


@pytest.mark.parametrize(("variable", "timeout", "expected_seconds"), [("", 600, 605), ("", 1, 25), ("25s", 600, 25)])
def test_the_grace_period_covers_the_timeout_unless_it_is_configured(monkeypatch, variable, timeout, expected_seconds):
    monkeypatch.setenv("RECIBO_SHUTDOWN_GRACE", variable)
    assert compute_grace_seconds(load_service_settings(None, 0), timeout) == expected_seconds
