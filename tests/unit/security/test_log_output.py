"""A logged exception shows its traceback, and never the values of local variables."""

import os

import pytest
import structlog
from langgraph.graph import START, MessagesState, StateGraph

from recibo.testing import Mesh

SECRET = "sk-" + "canary" * 2


@pytest.fixture(autouse=True)
def set_secret_and_restore_structlog(monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", SECRET)
    original_config = structlog.get_config()
    yield
    structlog.configure(**original_config)


def call_bank(state):
    api_key = os.environ["BANK_API_KEY"]
    raise ConnectionError(f"The bank rejected a key of {len(api_key)} characters.")


def log_bank_error(state):
    try:
        call_bank(state)
    except ConnectionError:
        structlog.get_logger().exception("bank request failed")


def capture_output(node, capsys):
    with Mesh(flows={"flow": StateGraph(MessagesState).add_node("node", node).add_edge(START, "node")}) as mesh:
        mesh.start("flow", {"messages": []})
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("node", [call_bank, log_bank_error])
def test_the_default_configuration_omits_local_variables(node, capsys):
    output = capture_output(node, capsys)
    assert "in call_bank" in output
    assert SECRET not in output


@pytest.mark.parametrize(
    "processors",
    [
        [structlog.dev.set_exc_info, structlog.dev.ConsoleRenderer()],
        [structlog.processors.dict_tracebacks, structlog.processors.JSONRenderer()],
    ],
    ids=["rich", "dict_tracebacks"],
)
def test_a_custom_structlog_configuration_receives_no_frames(processors, capsys):
    structlog.configure(processors=processors)
    output = capture_output(call_bank, capsys)
    assert "in call_bank" in output
    assert SECRET not in output
