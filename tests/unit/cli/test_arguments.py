"""Parsing and validation of command lines and batch files, which happen before any API request."""

import json
import random
import time
from datetime import UTC, datetime
from typing import get_args

import pytest
import typer
from typer.testing import CliRunner

from recibo_cli.batch.items import read_batch
from recibo_cli.main import app
from recibo_cli.parsing.documents import parse_field_value
from recibo_cli.parsing.times import parse_timestamp
from recibo_cli.rendering.receipts import WAIT_REASON_LABELS
from recibo_cli.rendering.timeline import EVENT_FORMATS
from recibo_contracts.calls.models import WaitReason
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.events import EventType

EXECUTION_ID = "0" * 28
BATCH_TEXT = '{"a": 1, "b": "é\u2028\x85"}\n{"a": 2}\n{"a": 2}\n'


def read_idempotency_keys(tmp_path, data, name=None):
    (file := tmp_path / "batch.jsonl").write_bytes(data)
    return [item.idempotency_key for item in read_batch(str(file), name)]


@pytest.mark.parametrize(
    "data",
    [
        BATCH_TEXT.encode("utf-8-sig"),
        BATCH_TEXT.encode("utf-16"),
        BATCH_TEXT.replace("é", "e\u0301").encode(),
        BATCH_TEXT.replace("\n", "\r\n").encode(),
        BATCH_TEXT.replace("\n", "\r").encode(),
        BATCH_TEXT.replace("\n", " \n\t\n\ufeff").encode(),
        b'{"b":"\\u00e9\\u2028\\u0085","a":1.0}\n{ "a":2 }\n{"a":2}',
    ],
)
def test_batch_keys_are_independent_of_encoding_and_whitespace(tmp_path, data):
    assert read_idempotency_keys(tmp_path, data) == read_idempotency_keys(tmp_path, BATCH_TEXT.encode())


def test_batch_keys_are_stable_under_reordering_and_subsetting_but_depend_on_the_batch_name(tmp_path):
    rng = random.Random(1)
    lines = [json.dumps(rng.choice([1, "1", True, None, [1, 2], [2, 1], {"a": 1}, {"a": True}])) for _ in range(60)]
    all_keys = set(read_idempotency_keys(tmp_path, "\n".join(lines).encode()))
    assert len(all_keys) == 60
    for size in range(60):
        assert (
            len(all_keys.intersection(read_idempotency_keys(tmp_path, "\n".join(rng.sample(lines, size)).encode())))
            == size
        )
    assert all_keys.isdisjoint(read_idempotency_keys(tmp_path, "\n".join(lines).encode(), "again"))


@pytest.mark.parametrize(
    "invalid_line", ["a: 1", '{"a": 1},', '{"a": NaN}', '{"a": 1, "a": 2}', "1e99999999999999999999"]
)
def test_the_error_lists_every_invalid_json_line(tmp_path, invalid_line):
    with pytest.raises(InvalidPayload, match=r"(?s)line 3\b.*line 5\b"):
        read_idempotency_keys(tmp_path, f"{{}}\r\n\r\n{invalid_line}\r\n{{}}\r\n{invalid_line}".encode())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["cancel"], "either"),
        (["cancel", EXECUTION_ID, "--flow", "a"], "either"),
        (["cancel", "--flow", "", "--status", "queued"], "flow"),
        (["cancel", "--label", "customer="], "NAME=VALUE"),
        (["retry", "--flow", "a", "--release"], "one execution"),
        (["erase"], "--label"),
        (["ls", "--since", "2027"], "15m"),
        (["ls", "--since", "01/02/2027"], "2027-01-31"),
        (["ls", "--since", "1h", "--until", "2h"], "earlier"),
        (["run", "a", "--delay", "1h", "--at", "2027-01-31"], "not both"),
        (["run", "a", "--deadline", "soon"], "duration"),
        (["run", "a", "--batch", "b"], "--each"),
        (["run", "a", "--each", "f", "--key", "k"], "its own"),
        (["signal", EXECUTION_ID], "NAME"),
        (["signal", "--label", "a=b", EXECUTION_ID, "go"], "NAME"),
        (["fork", EXECUTION_ID, "--repeat-effects"], "checkpoint"),
    ],
)
def test_ambiguous_or_invalid_arguments_are_rejected(arguments, expected_message):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert expected_message in result.output.partition("Error")[2]


def test_a_naive_timestamp_is_local_and_is_rejected_during_a_dst_transition(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "WET0WEST,M3.5.0/1,M10.5.0")
            time.tzset()
            assert (
                parse_timestamp("2027-07-01 09:00")
                == parse_timestamp("2027-07-01T08:00Z")
                == datetime(2027, 7, 1, 8, tzinfo=UTC)
            )
            for text in ("2027-03-28T01:30", "2027-10-31T01:30"):
                with pytest.raises(typer.BadParameter, match="offset"):
                    parse_timestamp(text)
    finally:
        time.tzset()


def test_an_edited_value_is_parsed_as_the_type_of_its_field():
    optional_string_schema = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    assert parse_field_value("80", {"type": "integer"}, 120) == 80
    assert parse_field_value("80", optional_string_schema, None) == "80"
    assert parse_field_value("null", optional_string_schema, "note") is None
    assert parse_field_value("null", {"type": "string"}, "note") == "null"


def test_every_event_type_and_wait_reason_has_a_label():
    assert set(EVENT_FORMATS) == set(get_args(EventType))
    assert set(WAIT_REASON_LABELS) >= set(get_args(WaitReason))
