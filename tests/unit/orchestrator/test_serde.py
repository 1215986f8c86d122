"""`StateSerializer` round-trips values with their exact types, and rejects values that it cannot restore safely."""

import collections
import dataclasses
import enum
import errno
import math
import threading

import ormsgpack
import pytest
from hypothesis import example, given
from langgraph.types import Send
from pydantic import BaseModel

from recibo import CallFailed, Failure, InvalidPayload, Rejected
from recibo_orchestrator.langgraph_integration.class_registry import get_stored_name
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from tests.support.orchestrator import value_strategies
from tests.support.orchestrator.value_strategies import deterministic_settings, round_trip, serializer, state_values


def describe_structure(value):
    """Return a description that is equal only for values with recursively identical types and contents."""
    if isinstance(value, enum.Enum):
        contents = repr(value)
    elif isinstance(value, BaseModel):
        contents = describe_structure(value.__getstate__())
    elif isinstance(value, Exception):
        contents = describe_structure([value.args, vars(value)])
    elif dataclasses.is_dataclass(value):
        contents = [describe_structure(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, Send):
        contents = value.node, describe_structure(value.arg)
    elif isinstance(value, dict):
        contents = [describe_structure(item) for item in value.items()], getattr(value, "default_factory", None)
    elif isinstance(value, set | frozenset):
        contents = sorted(map(describe_structure, value), key=repr)
    elif isinstance(value, list | tuple | collections.deque):
        contents = [describe_structure(item) for item in value], getattr(value, "maxlen", None)
    else:
        contents = repr(value)
    return type(value), contents


@deterministic_settings
@given(state_values())
@example([math.nan, -0.0, "\0", 10**30, {value_strategies.Level.LOW: 1, value_strategies.Answer.YES: 2, True: 3}])
@example([wrap({(1, 2): {3}}) for wrap in value_strategies.WRAPPERS])
def test_a_value_round_trips_with_its_exact_types(value):
    assert describe_structure(round_trip(value)) == describe_structure(value)


@pytest.mark.parametrize(
    "error",
    [
        Rejected("pay", "call", Failure(category="rejected", message="No.")),
        FileNotFoundError(errno.ENOENT, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        ExceptionGroup("several", [CallFailed("pay", "call", Failure(category="timeout", message="Late."))]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_handled_error_round_trips_unchanged(error):
    loaded = round_trip(serializer.make_error_storable(error))
    assert (describe_structure(loaded), str(loaded)) == (describe_structure(error), str(error))


def test_a_handled_error_that_cannot_be_stored_keeps_its_message_and_its_built_in_base():
    class Unlisted(TimeoutError):
        pass

    assert repr(round_trip(serializer.make_error_storable(Unlisted("late")))) == "TimeoutError('Unlisted: late')"
    assert type(round_trip(serializer.make_error_storable(KeyError(threading.Lock())))) is KeyError


class StrSubclass(str):
    pass


@pytest.mark.parametrize(
    "value", [StrSubclass("a"), threading.Lock(), lambda: None, iter([])], ids=lambda value: type(value).__name__
)
def test_an_unrestorable_value_is_rejected_with_its_path_and_type(value):
    with pytest.raises(InvalidPayload, match=rf"a\.0\.content: the type .*{type(value).__name__}"):
        serializer.dumps_typed({"a": [value_strategies.Base(Content=value)]})


@pytest.mark.parametrize("extension_code", range(6))
def test_no_msgpack_extension_constructs_a_class_outside_the_allowlist(extension_code):
    data = ormsgpack.packb(ormsgpack.Ext(extension_code, ormsgpack.packb(["threading", "Lock", []])))
    with pytest.raises(InvalidPayload, match=r"threading\.Lock"):
        serializer.loads_typed(("msgpack", data))


def test_a_pickle_is_never_loaded():
    with pytest.raises(InvalidPayload, match="pickle"):
        serializer.loads_typed(("pickle", b""))


def test_a_field_added_to_a_stored_model_requires_a_default():
    class WithOptionalField(value_strategies.Base):
        added: int = 7

    class WithRequiredField(value_strategies.Base):
        added: int

    data = serializer.dumps_typed(value_strategies.Base(Content=1))
    assert StateSerializer({get_stored_name(value_strategies.Base): WithOptionalField}).loads_typed(
        data
    ) == WithOptionalField(Content=1)
    with pytest.raises(InvalidPayload, match="'added', which needs a default"):
        StateSerializer({get_stored_name(value_strategies.Base): WithRequiredField}).loads_typed(data)
