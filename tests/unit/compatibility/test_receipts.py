"""Stored receipts are read and written without loss, whichever release wrote them."""

import dataclasses
import json
import typing

import pytest
from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from recibo import Approval, Effect, perform
from recibo.testing import Mesh
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, Receipt
from recibo_platform.engine.calls.call_service import parse_receipt, serialize_receipt
from recibo_platform.engine.calls.receipts import UnparsableReceipt
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.compatibility.receipts import NEWER_FIELD, add_newer_fields, find_objects, read_dumped_receipts

DOCUMENTS = read_dumped_receipts("v1_full.sql")
# Format 1 sets `Failure.calls` only in the error of an execution. A field that a later release adds is listed here.
FIELDS_NOT_IN_FORMAT_1 = {
    "Attempt.is_direct",
    "Attempt.is_transactional",
    "Attempt.is_unreported",
    "Attempt.traceback",
    *(f"EnclosingSpan.{name}" for name in ("id", "parent_id", "name", "started_at", "attributes")),
    "Receipt.enclosing_spans",
    "Receipt.format",
    "Receipt.repeatable",
    "Receipt.awaited_duplicate",
    "Receipt.from_model",
    "Receipt.input_identity",
    "Receipt.input_memory_bytes",
    "Receipt.key_schema",
    "Receipt.key_generation",
    "Receipt.key_released_by",
    "Receipt.key_cycle",
    "Receipt.conflicts_with",
    "ApprovalState.other_votes",
    "ApprovalState.worker_policy",
    "Failure.calls",
    "Principal.tenant",
    "Principal.alternate_name",
    "Principal.display_name",
    "Failure.applied_effects",
    "Receipt.nested_rules",
    "Receipt.has_nested_calls",
    "Receipt.awaited_call_ids",
    "Receipt.pending_error",
    "Receipt.parent_call_id",
    "Receipt.tool_name",
    "Receipt.tool_call_id",
    "NestedCallRules.is_from_tool",
    "NestedCallRules.lists_effects",
    "NestedCallRules.policies",
    "NestedCallRules.time_limit",
    "NestedCallRules.forbids_effects",
    "PolicyRule.calls",
    "PolicyRule.allow",
    "PolicyRule.timeout",
    "PolicyRule.retry",
    "PolicyRule.budget",
    "PolicyRule.breaker",
    "PolicyRule.approval",
    "Retry.attempts",
    "Retry.backoff",
    "Receipt.withdrawal",
}
# A change of one of these values would change the meaning of stored receipts. Every other default is None.
OMITTED_DEFAULTS = {
    "ApprovalRule.count": 1,
    "ApprovalRule.editable": (),
    "ApprovalRule.escalate_to": (),
    "ApprovalRule.excludes_requester": False,
    "ApprovalState.edited": [],
    "ApprovalState.escalated": False,
    "ApprovalState.exempt": False,
    "ApprovalState.revision": 0,
    "ApprovalState.votes": [],
    "Attempt.counts_toward_limit": True,
    "Attempt.final": False,
    "Attempt.lookup": False,
    "Breaker.failures": 5,
    "Breaker.reset": 30,
    "CallPolicy.attempts": 3,
    "CallPolicy.backoff": 1,
    "CallPolicy.idempotent_for": 0,
    "CallPolicy.roles": (),
    "CallPolicy.timeout": 60,
    "Decision.escalated": False,
    "Decision.used": False,
    "Failure.applied_effects": (),
    "Failure.attempts": 0,
    "Failure.calls": (),
    "NestedCallRules.forbids_effects": False,
    "NestedCallRules.is_from_tool": False,
    "NestedCallRules.lists_effects": False,
    "NestedCallRules.policies": (),
    "Receipt.attempts": [],
    "Receipt.has_lookup": False,
    "Receipt.lookups": 0,
    "Receipt.state": "pending",
    "RemoteTask.number": 1,
    "Retry.attempts": 3,
    "Retry.backoff": 1,
}


def get_defaults(cls):
    """Return the default value of each field of a dataclass or a model."""
    if issubclass(cls, BaseModel):
        return {name: field.default for name, field in cls.model_fields.items()}
    fields = dataclasses.fields(cls)
    return {field.name: [] if field.default_factory is list else field.default for field in fields}


def is_record_class(cls):
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel))


def find_declared_fields(annotation):
    if is_record_class(annotation):
        annotations = typing.get_type_hints(annotation)
        for name in get_defaults(annotation):
            yield f"{annotation.__name__}.{name}"
            yield from find_declared_fields(annotations[name])
    for argument in typing.get_args(annotation):
        yield from find_declared_fields(argument)


def find_omitted_defaults(annotation):
    """Yield the name and the default value of each field that has a default other than None."""
    if is_record_class(annotation):
        annotations = typing.get_type_hints(annotation)
        for name, default in get_defaults(annotation).items():
            if default not in (None, dataclasses.MISSING, PydanticUndefined):
                yield f"{annotation.__name__}.{name}", default
            yield from find_omitted_defaults(annotations[name])
    for argument in typing.get_args(annotation):
        yield from find_omitted_defaults(argument)


def find_non_default_fields(value):
    if isinstance(value, list):
        for item in value:
            yield from find_non_default_fields(item)
    elif is_record_class(type(value)):
        for name, default in get_defaults(type(value)).items():
            if getattr(value, name) != default:
                yield f"{type(value).__name__}.{name}"
                yield from find_non_default_fields(getattr(value, name))


def read_with_newer_fields(predicate):
    document = add_newer_fields(next(filter(predicate, DOCUMENTS)))
    return document, parse_receipt(json.dumps(document))


def test_the_dump_sets_every_receipt_field():
    receipts = [parse_receipt(json.dumps(document)) for document in DOCUMENTS]
    unset = set(find_declared_fields(Receipt)) - set(find_non_default_fields(receipts))
    assert unset == FIELDS_NOT_IN_FORMAT_1


def test_every_field_of_format_1_is_declared_and_written_back():
    for document in DOCUMENTS:
        receipt = parse_receipt(json.dumps(document))
        assert type(receipt) is Receipt, receipt.unknown_fields
        assert parse_receipt(serialize_receipt(receipt)) == receipt


def test_the_default_values_that_a_stored_receipt_omits_never_change():
    assert dict(find_omitted_defaults(Receipt)) == OMITTED_DEFAULTS


def test_unknown_fields_are_written_back_at_every_level():
    for document in map(add_newer_fields, DOCUMENTS):
        assert json.loads(serialize_receipt(parse_receipt(json.dumps(document)))) == document


def test_unknown_fields_stay_with_their_attempt_when_an_earlier_one_is_removed():
    document, receipt = read_with_newer_fields(lambda document: len(document["attempts"]) > 1)
    del receipt.attempts[0]
    receipt.attempts.append(dataclasses.replace(receipt.attempts[0]))
    *retained, added = json.loads(serialize_receipt(receipt))["attempts"]
    assert retained == document["attempts"][1:]
    assert NEWER_FIELD not in added


def test_unknown_fields_survive_an_update_of_the_policy():
    document, receipt = read_with_newer_fields(lambda document: "budget" in document["policy"])
    receipt.policy = receipt.policy.model_copy(update={"idempotent_for": 5.0})
    assert json.loads(serialize_receipt(receipt))["policy"] == document["policy"] | {"idempotent_for": 5.0}


def test_a_new_error_does_not_inherit_the_unknown_fields_of_the_previous_one():
    document, receipt = read_with_newer_fields(lambda document: document["state"] == "failed")
    state_machine.reopen_call(call := Call(receipt))
    state_machine.fail_call(call, "limit", "Another error.")
    written = json.loads(serialize_receipt(receipt))
    assert NEWER_FIELD not in written["error"]
    assert written[NEWER_FIELD] == document[NEWER_FIELD]


def test_an_invalid_known_field_is_still_rejected():
    with pytest.raises(UnparsableReceipt, match="lookups"):
        parse_receipt(json.dumps(add_newer_fields(DOCUMENTS[0]) | {"lookups": "many"}))


def test_the_in_memory_store_keeps_unknown_fields_and_does_not_report_them():
    pay = Effect("pay", int, int, approval=Approval(roles=["officer"], count=2))
    store = InMemoryDatabase()

    class MeshWithStore(Mesh):
        def _create_database(self):
            return store

    async def node(state):
        return {"paid": await perform(pay, 1)}

    graph = StateGraph(typing.TypedDict("State", {"paid": int})).add_node(node).add_edge(START, "node")
    with MeshWithStore(flows={"pay": graph}, handlers={pay: lambda amount, ctx: amount}) as mesh:
        run = mesh.start("pay")
        mesh.approve(by="ana")
        (row,) = store._tables.calls.values()
        before = add_newer_fields(json.loads(row.receipt))
        store._tables.put(row._replace(receipt=json.dumps(before), version=row.version + 1))
        responses = [*run.questions]
        mesh.approve(by="bo")
        assert run.output == {"paid": 1}
        assert NEWER_FIELD not in "".join(item.model_dump_json() for item in (*responses, *run.calls, *run.events))
    after = dict(find_objects(json.loads(store._tables.calls[row.id].receipt)))
    for path, stored in find_objects(before):
        assert after[path][NEWER_FIELD] == stored[NEWER_FIELD]
