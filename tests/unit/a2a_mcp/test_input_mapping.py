import json
from typing import Any, Literal

import pytest
from a2a.compat.v0_3.conversions import to_core_part
from a2a.compat.v0_3.types import Part as LegacyPart
from a2a.types import Part
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError, create_model

from recibo_api.a2a.input_mapping import extract_input_text, map_message_to_value
from recibo_api.a2a.part_codec import decode_parts, encode_part, wrap_request_data
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import InvalidPayload


def build_schema(value_type=None, **fields):
    return TypeAdapter(create_model("Input", **fields) if fields else value_type).json_schema()


CHAT_SCHEMA = build_schema(messages=(Any, ...), mood=(str, ""))
USER_MESSAGES = [{"role": "user", "content": "7"}]


@pytest.mark.parametrize(
    ("input_schema", "data", "expected"),
    [
        (build_schema(str), [], "7"),
        (build_schema(Any), [], "7"),
        (build_schema(Literal["7", "8"]), [], "7"),
        (build_schema(int), [], 7),
        (CHAT_SCHEMA, [], {"messages": USER_MESSAGES}),
        (CHAT_SCHEMA, [{"mood": "calm"}], {"messages": USER_MESSAGES, "mood": "calm"}),
        (build_schema(messages=(str, ...)), [], {"messages": "7"}),
        (build_schema(topic=(str, ...), tone=(str, "")), [], {"topic": "7"}),
        (build_schema(topic=(str | None, None), depth=(int, 1)), [], {"topic": "7"}),
        (build_schema(topic=(str, ...), depth=(int, ...)), [{"depth": 2}], {"topic": "7", "depth": 2}),
    ],
)
def test_text_maps_to_the_only_field_that_accepts_it(input_schema, data, expected):
    assert map_message_to_value(input_schema, "7", data, "The input") == expected
    assert extract_input_text(input_schema, expected) == ("7" if not data and expected != 7 else None)


@pytest.mark.parametrize(
    "input_schema",
    [
        build_schema(bool),
        build_schema(topic=(str, ""), draft=(str, "")),
        build_schema(topic=(str, ...), depth=(int, ...)),
    ],
)
def test_text_is_rejected_without_an_unambiguous_target_field(input_schema):
    with pytest.raises(InvalidPayload, match="no single text field"):
        map_message_to_value(input_schema, "yes", [], "The input")


def test_the_workspace_can_name_the_text_field():
    assert map_message_to_value(build_schema(topic=(str, ""), draft=(str, "")), "Tides", [], "The input", "topic") == {
        "topic": "Tides"
    }


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES, st.sampled_from([0, 20, 24, 25, 60]))
def test_any_json_value_round_trips_through_a_part(value, depth):
    for _ in range(depth):
        value = {"in": value}
    text, data = decode_parts([Part.FromString(encode_part(value).SerializeToString())])
    assert (data[0] if data else text) == value


@pytest.mark.parametrize("value", [["x" * 5000], {"value": "x" * 5000}], ids=["list", "object"])
def test_large_data_that_the_sdk_nests_for_a2a_0_3_is_unchanged(value):
    part = {"kind": "data", "data": {"value": value}, "metadata": {"data_part_compat": True}}
    wrap_request_data({"method": "message/send", "params": {"message": {"parts": [part]}}}, len(json.dumps(part)))
    assert decode_parts([to_core_part(LegacyPart.model_validate(part))]) == (None, [value])


@pytest.mark.parametrize(
    ("expose", "expected_message"),
    [
        (["pay"], "is an effect"),
        (["reviw"], "Did you mean 'review'"),
        (["review", {"name": "review"}], "listed twice"),
        (["recibo_result"], "kept for Recibo's own"),
    ],
)
def test_only_flows_and_specialists_can_be_exposed(expose, expected_message):
    entries = {"name": "w", "specialists": {"review": {"handler": "a:b"}}, "effects": {"pay": {"handler": "a:c"}}}
    assert Workspace.model_validate(entries).expose == ()
    with pytest.raises(ValidationError, match=expected_message):
        Workspace.model_validate(entries | {"expose": expose})
