"""Unit tests run in one process and need no server."""

import subprocess

import pytest


def _reject_subprocess(self, args, *arguments, **options):
    # `pytest.fail` raises a BaseException, which the code under test can't swallow with `except Exception`.
    pytest.fail(f"A unit test started the subprocess {args!r}. Move the test to tests/integration or tests/e2e.")


@pytest.fixture(scope="module", autouse=True)
def forbid_subprocesses():
    """Module scope covers module fixtures too, and ends before another tier's tests run in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", _reject_subprocess)
        yield


@pytest.fixture(scope="session")
def postgres():
    """Overrides the shared server, which another tier may have started already."""
    pytest.fail("A unit test requested PostgreSQL. Move the test to tests/integration.")


@pytest.fixture(scope="session")
def nats():
    pytest.fail("A unit test requested NATS. Move the test to tests/integration.")
