"""A resume changes neither a context's defaults nor the exception of an error handler, and stores no secret."""

import dataclasses
import itertools
import os
from datetime import datetime
from uuid import UUID, uuid4

import pytest
from langgraph.errors import NodeError
from langgraph.graph import START, StateGraph
from pydantic import Field, create_model

from recibo import sleep
from recibo.testing import Mesh
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.langgraph_integration.stored_errors import restore_error
from tests.unit.orchestrator.test_invocations import State, build_graph

SECRET = "sk-not-for-checkpoints"
token_numbers = itertools.count()


@pytest.fixture
def stored_bytes(monkeypatch):
    buffer, original_pack = bytearray(), StateSerializer.pack

    def pack_and_record(*arguments):
        data = original_pack(*arguments)
        buffer.extend(data)
        return data

    monkeypatch.setattr(StateSerializer, "pack", pack_and_record)
    return buffer


def fetch_token():
    return f"{SECRET}-{next(token_numbers)}"


def create_schema(kind, factory):
    if kind == "model":
        return create_model("Context", value=(str | UUID | datetime, Field(default_factory=factory)))
    return dataclasses.make_dataclass("Context", [("value", str, dataclasses.field(default_factory=factory))])


def read_context(schema, turn_count=1):
    """Return the values that the nodes read, the count of the nodes' runs, and the last execution's call names."""
    values = []

    async def read_value(state, runtime):
        values.append(runtime.context.value)
        await sleep("1h")

    graph = StateGraph(State, context_schema=schema).add_sequence([("first", read_value), ("second", read_value)])
    with Mesh(flows={"flow": graph.add_edge(START, "first")}) as mesh:
        for _ in range(turn_count):
            execution = mesh.start("flow", conversation_id="chat")
            mesh.advance("2h")
            assert execution.status == "completed"
        return set(values), len(values), [call.name for call in execution.calls]


@pytest.mark.parametrize("kind", ["model", "dataclass"])
@pytest.mark.parametrize("factory", [uuid4, lambda: f"run-{uuid4().hex}", datetime.now], ids=["uuid", "text", "time"])
def test_a_generated_default_is_constant_within_each_execution(kind, factory):
    values, run_count, _ = read_context(create_schema(kind, factory), turn_count=2)
    assert (len(values), run_count) == (2, 8)


@pytest.mark.parametrize("factory", [lambda: os.environ["TEST_API_KEY"], lambda: "sk-not-for-checkpoints"])
def test_a_reproducible_default_is_not_stored_and_does_not_prevent_a_park(factory, stored_bytes, monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", SECRET)
    assert read_context(create_schema("dataclass", factory))[:2] == ({SECRET}, 4)
    assert stored_bytes and SECRET.encode() not in stored_bytes


def test_a_potentially_secret_default_is_not_stored_and_prevents_a_park(stored_bytes):
    values, run_count, _ = read_context(create_schema("model", fetch_token))
    assert (len(values), run_count) == (1, 2)
    assert stored_bytes and SECRET.encode() not in stored_bytes


def test_the_loss_of_an_unstored_default_is_recorded(monkeypatch):
    monkeypatch.setattr(ExecutionRunner, "has_unstored_value", False)
    assert "(context)" in read_context(create_schema("model", fetch_token))[2]


def define_error_class():
    class ServiceError(Exception):
        def __init__(self, status, headers=None):
            super().__init__("unavailable")
            self.status = status
            if headers:
                self.headers = headers

    return ServiceError


@pytest.mark.parametrize("headers", [None, {"authorization": SECRET}], ids=["complete", "incomplete"])
@pytest.mark.parametrize("is_forced_to_park", [False, True])
def test_a_resumed_error_handler_gets_the_same_class(headers, is_forced_to_park, stored_bytes, monkeypatch):
    errors, classes = [], []

    async def call_service(state):
        classes.append(define_error_class())
        raise classes[0](503, headers)

    async def handle_error(state, error: NodeError):
        errors.append(error.error)
        await sleep("1h")
        return {"log": ["handled"]}

    if is_forced_to_park:
        monkeypatch.setattr(ExecutionRunner, "has_unstored_value", False)
    with Mesh(flows={"flow": build_graph(call_service, error_handler=handle_error)}) as mesh:
        execution = mesh.start("flow")
        mesh.advance("1h")
        assert execution.output["log"] == ["handled"]
    assert len(errors) == (1 if headers and not is_forced_to_park else 2)
    assert {(type(error), error.status, str(error)) for error in errors} == {(classes[0], 503, "unavailable")}
    assert SECRET.encode() not in stored_bytes


def test_an_exception_group_member_keeps_its_class_and_a_message_that_needs_an_omitted_attribute():
    class ResponseError(OSError):
        def __str__(self):
            return f"Status {self.response['status']}"

    member, serializer = ResponseError(), StateSerializer({})
    member.response = {"status": 503}
    group = restore_error(
        serializer.unpack(
            serializer.pack(serializer.make_error_storable(ExceptionGroup("failed", [member])), "An error")
        )
    )
    assert [(isinstance(error, ResponseError), str(error)) for error in group.exceptions] == [(True, "Status 503")]
