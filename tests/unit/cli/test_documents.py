"""Input documents are parsed without changing their values, or rejected with the cause."""

from pathlib import Path
from typing import Any

import pytest

from recibo import InvalidPayload
from recibo.client._request_builders import encode_start_body
from recibo_cli.batch.items import read_batch
from recibo_cli.parsing.documents import parse_argument, read_document


def parse_file_content(directory: Path, name: str, content: str | bytes) -> Any:
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_document(str(directory / name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("a.json", '{\r\n\t"name": "São"\r\n}\r\n'), ("a.yaml", "name: São\r\n")])
def test_crlf_and_byte_order_marks_do_not_change_the_value(tmp_path: Path, name: str, text: str, encoding: str) -> None:
    assert parse_file_content(tmp_path, name, text.encode(encoding)) == {"name": "São"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("on: 2026-11-01", {"on": "2026-11-01"}),
        ("at: 2026-11-01T09:12:00+01:00", {"at": "2026-11-01T09:12:00+01:00"}),
        ("012: 'no'", {"012": "no"}),
        ("[true, False, null, -3, 19.90, !!str 12]", [True, False, None, -3, 19.9, "12"]),
        ("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        (
            '{"n": 1e3, "big": 12345678901234567890, "c": 0.10000000000000001}',
            {"n": 1000, "big": 12345678901234567890, "c": 0.1},
        ),
    ],
)
def test_unambiguous_values_are_parsed_without_coercion(tmp_path: Path, text: str, expected: Any) -> None:
    assert parse_file_content(tmp_path, "input", text) == expected


@pytest.mark.parametrize("text", ['{"a": [123456789012345.59]}', "a: [123456789012345.59]"])
def test_the_request_body_preserves_every_digit_of_a_number(tmp_path: Path, text: str) -> None:
    value = parse_file_content(tmp_path, "input", text)
    assert (
        encode_start_body({}, value, value)
        == b'{"context":{"a":[123456789012345.59]},"input":{"a":[123456789012345.59]}}'
    )


def test_a_batch_key_depends_on_every_digit(tmp_path: Path) -> None:
    keys = set()
    for amount in ("12345678901234567.89", "12345678901234567.88"):
        (tmp_path / "batch.jsonl").write_text(amount)
        keys |= {item.idempotency_key for item in read_batch(str(tmp_path / "batch.jsonl"), None)}
    assert len(keys) == 2


@pytest.mark.parametrize(
    "scalar", ["no", "NO", "on", "012", "089", "0x1F", "1_000", "12:30", "1e3", "+351912345678", ".inf"]
)
def test_an_ambiguous_yaml_scalar_is_rejected_with_its_line_number(tmp_path: Path, scalar: str) -> None:
    with pytest.raises(InvalidPayload, match="line 2") as raised:
        parse_file_content(tmp_path, "a.yaml", f"a: 1\nb: {scalar}\n")
    assert f'Write "{scalar}" in quotes' in str(raised.value)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a: 1\na: 2", "line 2: the key 'a' appears twice"),
        ('{"a": 1, "a": 2}', "the key 'a' appears twice"),
        ('{"a": NaN}', "JSON has no NaN"),
        ('{\n"a": tru}', "line 2, column 6: not valid JSON"),
        ("{amount: 12,50}", "'50' is a key with no value"),
        ("a: 1\n---\na: 2", "single document"),
        ('{"a": 1}\n{"a": 2}\n', "line 2: a second JSON value.*--each"),
        ("a: !!binary aGk=", "!!binary"),
        ("&a [*a]", "contains itself"),
        ("# nothing\n", "empty"),
        ("name: São".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_an_invalid_document_is_rejected_with_the_cause(
    tmp_path: Path, content: str | bytes, expected_message: str
) -> None:
    with pytest.raises(InvalidPayload, match=expected_message):
        parse_file_content(tmp_path, "input", content)


@pytest.mark.parametrize(
    ("text", "expects_text", "expected"),
    [
        ("12", False, 12),
        ("12", True, "12"),
        ('"12"', True, "12"),
        ("no", False, "no"),
        ("Note: call first", False, "Note: call first"),
        ("{size: 3}", False, {"size": 3}),
        ("[draft] title", True, "[draft] title"),
    ],
)
def test_an_argument_is_parsed_as_json_with_a_string_fallback(text: str, expects_text: bool, expected: Any) -> None:
    assert parse_argument(text, expects_text=expects_text) == expected
