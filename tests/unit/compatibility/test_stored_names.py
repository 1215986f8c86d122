"""Checkpoints name classes by their stored names, which do not depend on where the classes are defined."""

import functools
import importlib
import json
import pathlib
import runpy

import ormsgpack
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import recibo
from recibo_contracts import http
from recibo_orchestrator.langgraph_integration import class_registry
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.class_registry import STORED_CLASSES
from tests.compatibility.stored_values import STORED_VALUES_FILE, VALUES, create_serializer

STORED_VALUES = {name: bytes.fromhex(data) for name, data in json.loads(STORED_VALUES_FILE.read_text()).items()}
FORMAT_1_NAMES = STORED_VALUES_FILE.with_name("stored_names.txt").read_text().split()
PUBLIC_OBJECTS = [getattr(recibo, name) for name in recibo.__all__]
ORCHESTRATOR_PACKAGES = {"recibo", "recibo_contracts", "recibo_platform", "recibo_orchestrator"}
# No graph can catch and store these errors.
UNCATCHABLE_ERRORS = {
    # Only workers, the API and the gateway raise these.
    *("NotSent", "NotConnected", "Disconnected", "BadStatus", "Overloaded"),
    *("BodyTooLarge", "ClientDisconnected", "MemoryLimitExceeded", "TooManyValues", "TransferTooSlow"),
    # The orchestrator handles these itself.
    *("GraphFailure", "RowLocked", "UnparsableReceipt"),
    # Only background jobs raise these.
    *("SinkPaused", "UntrustedLog"),
}


@pytest.fixture(scope="module")
def serializer():
    return create_serializer()


def describe_value(value):
    """Return a form of `value` that compares types too. Exceptions have no equality of their own."""
    if isinstance(value, list):
        return [describe_value(item) for item in value]
    return (type(value), value.args, vars(value)) if isinstance(value, Exception) else (type(value), value)


def test_every_storable_class_has_a_stored_name(tmp_path):
    """A graph can store Recibo's errors, its public classes, and the models that its client returns."""
    http_classes = [cls for cls in vars(http).values() if getattr(cls, "__module__", None) == http.__name__]
    responses = [cls for cls in http_classes if isinstance(cls, type) and not issubclass(cls, http.Body)]
    storable = collect_allowed_classes(tmp_path, [*PUBLIC_OBJECTS, *responses]).values()
    recibo_classes = {cls for cls in storable if cls.__module__.partition(".")[0] in ORCHESTRATOR_PACKAGES}
    recibo_classes = {
        cls for cls in recibo_classes if "[" not in cls.__name__ and cls.__name__ not in UNCATCHABLE_ERRORS
    }
    assert recibo.VoteResult in recibo_classes
    assert recibo_classes - set(STORED_CLASSES.values()) == set(), "Add these classes to STORED_CLASSES."


def test_no_stored_name_of_format_1_is_removed():
    assert set(FORMAT_1_NAMES) - {f"{module}:{name}" for module, name in STORED_CLASSES} == set()


def test_no_class_has_two_stored_names():
    assert len(set(STORED_CLASSES.values())) == len(STORED_CLASSES)


def test_public_classes_are_importable_under_their_stored_names_for_langgraphs_saver():
    public = {name: cls for name, cls in STORED_CLASSES.items() if any(cls is item for item in PUBLIC_OBJECTS)}
    assert recibo.Failure in public.values()
    assert {(module, name): getattr(importlib.import_module(module), name) for module, name in public} == public


@pytest.mark.parametrize("name", STORED_VALUES)
def test_a_value_that_format_1_serialized_loads_unchanged(serializer, name):
    assert describe_value(serializer.unpack(STORED_VALUES[name])) == describe_value(VALUES[name])
    assert describe_value(serializer.unpack(serializer.pack(VALUES[name], name))) == describe_value(VALUES[name])


@pytest.mark.parametrize("name", ["failure", "call errors", "vote result"])
def test_a_moved_and_renamed_class_is_stored_and_loaded_as_before(monkeypatch, request, name):
    # `Failure` has gained a field since format 1, so its bytes are compared with those before the renaming.
    expected_data = STORED_VALUES[name] if name == "vote result" else create_serializer().pack(VALUES[name], name)
    for cls in (recibo.Failure, recibo.Rejected, recibo.VoteResult, recibo.Vote):
        monkeypatch.setattr(cls, "__module__", "recibo.moved")
        request.addfinalizer(functools.partial(setattr, cls, "__qualname__", cls.__qualname__))
        cls.__qualname__ = f"Renamed{cls.__qualname__}"
    # A fresh copy of the registry sees the classes as it would after a refactoring.
    registry = runpy.run_path(class_registry.__file__)
    monkeypatch.setattr(class_registry, "_STORED_NAMES", registry["_STORED_NAMES"])
    serializer = create_serializer()

    assert describe_value(serializer.unpack(STORED_VALUES[name])) == describe_value(VALUES[name])
    data = serializer.pack(VALUES[name], name)
    assert data == expected_data
    langgraph_value = JsonPlusSerializer(allowed_msgpack_modules=True).loads_typed(("msgpack", data))
    assert describe_value(langgraph_value) == describe_value(VALUES[name])


def test_a_path_that_python_3_13_serialized_loads(serializer):
    data = ormsgpack.packb(ormsgpack.Ext(1, ormsgpack.packb(["pathlib._local", "PosixPath", ["a", "b"]])))
    assert serializer.unpack(data) == pathlib.PosixPath("a/b")
