"""Stored responses are visible only to their caller, and are loaded within the memory budget."""

from types import SimpleNamespace
from unittest import mock

import pytest
from pydantic_core import to_json

from recibo_contracts.limits import MIB
from recibo_gateway.continuation_store import Continuation, ContinuationKey, ContinuationStore
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.model_response import ModelOutput
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.request_history import RequestHistory
from recibo_platform.database import queries
from recibo_platform.database.queries.model_requests import ContinuationRow
from recibo_platform.runtime.request_memory import RequestMemoryMiddleware


def create_store(is_graph_node=False):
    caller = SimpleNamespace(receipt=SimpleNamespace(conversation_id="c"), name="review", is_graph_node=is_graph_node)
    return ContinuationStore(None, caller)


def build_continuation(size_bytes):
    items = [{"role": "user", "content": "x" * size_bytes}]
    return Continuation(model_identity="model", output=ModelOutput(), input_items=items)


def mock_stored_row(monkeypatch, continuation, on_read=lambda: None):
    data = continuation.model_dump_json().encode()

    async def list_continuations(database, keys, max_bytes):
        if len(data) > max_bytes:
            return [ContinuationRow(keys, len(data), None)]
        on_read()
        return [ContinuationRow(keys, len(data), data)]

    monkeypatch.setattr(queries.model_requests, "list_continuations", list_continuations)


def test_a_flow_and_a_specialist_with_the_same_name_have_different_keys():
    continuation, keys = build_continuation(1), [ContinuationKey("response", "resp_1")]
    flow_entry, specialist_entry = (
        create_store(is_graph_node).encode_continuation(continuation, keys) for is_graph_node in (True, False)
    )
    assert flow_entry.keys != specialist_entry.keys


@pytest.mark.parametrize(("size_bytes", "min_reserved_bytes"), [(1000, 0), (2 * MIB, 6 * MIB)])
async def test_memory_is_reserved_before_a_large_history_is_read(monkeypatch, size_bytes, min_reserved_bytes):
    async def load_history(*_arguments):
        request = ModelRequest.parse("responses", to_json({"model": "main", "previous_response_id": "resp_1"}))
        history = await RequestHistory.load(create_store(), request)
        assert history.build_request("model").size_bytes > size_bytes

    app, reserved_sizes = RequestMemoryMiddleware(load_history, 1024 * MIB), []
    mock_stored_row(
        monkeypatch, build_continuation(size_bytes), lambda: reserved_sizes.append(app.processing.used_bytes)
    )
    await app({}, mock.AsyncMock(), mock.AsyncMock())
    (reserved_bytes,) = reserved_sizes
    assert min_reserved_bytes <= reserved_bytes <= 2 * min_reserved_bytes
    assert app.processing.used_bytes == 0


async def test_a_tool_calls_continuation_does_not_retain_its_input(monkeypatch):
    mock_stored_row(monkeypatch, build_continuation(1000))
    (continuation,) = (await create_store().fetch_continuations([ContinuationKey("tool_call", "call_0")])).values()
    assert continuation.input_items == []


@pytest.mark.parametrize(("sent_text", "expected_text"), [("First turn.", "First turn."), (None, "Recorded.")])
def test_recorded_reasoning_does_not_replace_the_clients(sent_text, expected_text):
    message = {"role": "assistant", "tool_calls": [{"id": "call_0"}], "reasoning_content": sent_text}
    restored = ReasoningState(reasoning_content="Recorded.").restore_chat_message(message)
    assert restored["reasoning_content"] == expected_text
