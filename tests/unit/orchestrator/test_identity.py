"""A call id derives from the input's identity, which must be stable across replays and differ between inputs."""

import dataclasses
import enum
import json
from typing import Literal

from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from recibo_contracts.serialization.value_identity import compute_identity
from tests.support.orchestrator.value_strategies import (
    deterministic_settings,
    hashables,
    integers,
    round_trip,
    state_values,
    texts,
)

documents = st.recursive(
    st.one_of(st.none(), st.booleans(), integers, texts, st.floats(0.1, 0.9)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@deterministic_settings
@given(state_values())
def test_a_value_keeps_its_identity_through_a_checkpoint(value):
    assert compute_identity(round_trip(value)) == compute_identity(value)


@deterministic_settings
@given(st.lists(hashables, unique=True, max_size=5))
def test_identity_ignores_the_order_of_dict_keys_and_set_members(keys):
    assert compute_identity(set(keys)) == compute_identity({*reversed(keys)})
    assert compute_identity({key: repr(key) for key in keys}) == compute_identity(
        {key: repr(key) for key in reversed(keys)}
    )


@deterministic_settings
@given(documents, documents)
def test_documents_share_an_identity_only_when_they_are_equal(first, second):
    are_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (compute_identity(first) == compute_identity(second)) == are_equal


def test_identity_includes_both_keys_that_have_the_same_string_form():
    assert (
        compute_identity({1: "a", "1": "b"})
        == compute_identity({"1": "b", 1: "a"})
        != compute_identity({1: "c", "1": "b"})
    )


def test_identity_uses_the_serialized_json_for_a_value_that_only_its_codec_can_serialize():
    assert (
        compute_identity([object()], b"[1]")
        == compute_identity([object()], b"[1]")
        != compute_identity([object()], b"[2]")
    )
    assert compute_identity([object(), object()], b"[1,2]") != compute_identity([object(), object()], b"[2,1]")
    assert compute_identity({object(), object()}, b"[1,2]") == compute_identity({object(), object()}, b"[2,1]")


def test_iterable_flags_have_distinct_identities_and_an_iterator_is_not_consumed():
    permissions = enum.Flag("Permissions", ["read", "write"])
    assert compute_identity(permissions.read) != compute_identity(permissions.write)
    compute_identity(numbers := iter([1]))
    assert list(numbers) == [1]


class Order(BaseModel):
    amount: int


class OrderWithMemo(Order):
    memo: str = ""


def test_a_new_optional_field_changes_the_identity_only_with_a_non_default_value():
    assert (
        compute_identity(Order(amount=1))
        == compute_identity(OrderWithMemo(amount=1))
        != compute_identity(OrderWithMemo(amount=1, memo="a"))
    )


class Charge(Order):
    kind: Literal["charge"] = "charge"


class Refund(Order):
    kind: Literal["refund"] = "refund"


def test_members_of_a_tagged_union_differ_although_their_tags_are_defaults():
    assert compute_identity(Charge(amount=1)) != compute_identity(Refund(amount=1))
    on_class, off_class = (dataclasses.make_dataclass("Switch", [("kind", Literal[tag], tag)]) for tag in ("on", "off"))
    assert compute_identity(on_class()) != compute_identity(off_class())
