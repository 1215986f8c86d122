"""The real SDK keeps reading one stream while a service is stopped in the middle of a model's response."""

import signal

import pytest

from tests.support.agent_server.fixtures import connect, mesh, sdk
from tests.support.agent_server.streams import (
    RUN_FLOWS,
    block_model,
    build_input,
    join_tokens,
    list_texts,
    read_until_token,
)
from tests.support.waiting import wait_until

__all__ = ["connect", "mesh", "sdk"]

FLOWS = RUN_FLOWS
ENV = {"RECIBO_LEASE": "3"}


@pytest.fixture(autouse=True)
def shorten_reconnect_delay(monkeypatch):
    """Each test restarts the API before it reads again, so the backoff of the SDK would only add time."""
    monkeypatch.setattr("langgraph_sdk._sync.http._reconnect_delay", lambda *_, **__: 0.05)


def open_stream(mesh, sdk, tag):
    gate = block_model(mesh, tag)
    modes = ["messages-tuple", "values"]
    stream = sdk.runs.stream(tag, "chat", input=build_input(tag), stream_mode=modes, if_not_exists="create")
    first_parts = read_until_token(stream, "c")
    gate.wait_until_reached()
    return stream, first_parts, gate


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stream_loses_no_token_when_the_api_stops(mesh, sdk, tag, signal_number):
    stream, first_parts, gate = open_stream(mesh, sdk, tag)
    api = mesh.get_replica("api")
    mesh.signal_replica(api, signal_number)
    api.stop()
    gate.open()
    query = "select id from recibo.executions where conversation_id = %s and status = 'completed'"
    wait_until(lambda: mesh.execute_sql(query, tag))
    api.start()
    parts = [*first_parts, *stream]
    assert join_tokens(parts) == "abcdef"
    assert [part.event for part in parts if part.event != "messages"] == ["metadata", "values", "values", "end"]


def test_a_stream_reports_a_gap_when_the_orchestrator_is_killed(mesh, sdk, tag):
    stream, _, gate = open_stream(mesh, sdk, tag)
    mesh.kill_and_restart("orchestrator")
    gate.open()
    parts = list(stream)
    assert (parts[0].event, parts[0].data) == ("gap", {"reason": "expired"})
    assert join_tokens(parts) == "abcdef"  # The node runs again.
    assert (list_texts(parts[-2].data), parts[-1].data["status"]) == ([tag, "abcdef"], "success")
