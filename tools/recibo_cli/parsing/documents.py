"""Parses the JSON or YAML input of commands. Ambiguous input is rejected."""

import io
import json
import re
import select
import sys
from pathlib import Path
from typing import Any

lazy import yaml

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.exact_json import parse_json
lazy from recibo_platform.config.yaml_parser import parse_yaml_node

STDIN_ARGUMENT = "-"
MAX_REPORTED_ERRORS = 10
# Text that matches is parsed only as JSON. YAML accepts most malformed JSON, and would parse `tru` as a string.
JSON_PREFIX_PATTERN = re.compile(r'\s*[\[{][\s\[{]*"')


def read_document(file: str) -> Any:
    """Parse the document in `file`, or on standard input if `file` is `-`."""
    return _parse_bytes(*_read_source(file))


def read_json_lines(file: str) -> list[tuple[int, Any]]:
    """Return the line number and the value of each non-blank line of the JSON Lines file `file`."""
    data, source_name = _read_source(file)
    values, errors = [], []
    # `splitlines` would also split at characters that are valid in a JSON string.
    for line_number, line in enumerate(io.StringIO(_decode_text(data, source_name), newline=None), 1):
        if text := line.lstrip("\ufeff").rstrip():  # Concatenated files keep their byte order marks.
            try:
                values.append((line_number, parse_json(text)))
            except json.JSONDecodeError as error:
                errors.append(f"line {line_number}, column {error.colno}: not valid JSON: {error.msg}.")
            except ValueError as error:
                errors.append(f"line {line_number}: {error}")
            except RecursionError:
                errors.append(f"line {line_number}: the value is nested too deeply.")
    if errors:
        overflow_lines = (
            [f"… and {len(errors) - MAX_REPORTED_ERRORS:,} more."] if len(errors) > MAX_REPORTED_ERRORS else []
        )
        heading = f"{source_name} needs one JSON value on each line. Nothing was started."
        raise InvalidPayload("\n  ".join([heading, *errors[:MAX_REPORTED_ERRORS], *overflow_lines]))
    return values


def read_piped_document(default: Any) -> Any:
    """Parse the document that is piped to standard input. Return `default` if there is none."""
    data = b"" if sys.stdin is None or sys.stdin.isatty() else _read_stdin()
    return _parse_bytes(data, "Standard input") if data.strip() else default


def parse_argument(text: str, *, expects_text: bool = False) -> Any:
    """Parse a command-line value as JSON, or as YAML if it starts with a bracket. Otherwise return `text`.

    If `expects_text` is true, only a JSON string is parsed.
    """
    try:
        is_json = isinstance(json.loads(text), str) or not expects_text
    except ValueError, RecursionError:
        is_json = False
    if is_json or (not expects_text and text.lstrip().startswith(("{", "["))):
        return _parse_text(text, "The value")
    return text


def parse_field_value(text: str, schema: dict[str, Any], current_value: Any) -> Any:
    """Parse the new value of a field that has the JSON Schema `schema`.

    For a string field, such as an exact amount, `80.10` and `true` remain strings.
    """
    json_types = [option.get("type") for option in (schema, *schema.get("anyOf", ()))]
    if text == "null" and "null" in json_types:
        return None
    return parse_argument(
        text, expects_text=isinstance(current_value, str) or (current_value is None and "string" in json_types)
    )


def _read_stdin() -> bytes:
    if not select.select([sys.stdin], [], [], 1)[0]:
        print("Reading from standard input…", file=sys.stderr)
    return sys.stdin.buffer.read()


def _read_source(file: str) -> tuple[bytes, str]:
    """Return the content of `file`, and its name for error messages."""
    if file == STDIN_ARGUMENT:
        return _read_stdin(), "Standard input"
    try:
        return Path(file).read_bytes(), file
    except OSError as error:
        suggestion = (
            " Pass a file name, or pipe the value to standard input." if file.lstrip().startswith(("{", "[")) else ""
        )
        raise InvalidPayload(f"Can't read {file!r}: {error.strerror}.{suggestion}") from None


def _parse_bytes(data: bytes, source_name: str) -> Any:
    return _parse_text(_decode_text(data, source_name), source_name)


def _decode_text(data: bytes, source_name: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidPayload(f"{source_name}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None


def _parse_text(text: str, source_name: str) -> Any:
    suffix = Path(source_name).suffix.lower()
    try:
        try:
            return parse_json(text)
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and error.colno == 1 and text.lstrip().startswith(("{", "[")):
                suggestion = "To start an execution for each line: recibo run FLOW --each FILE"
                raise InvalidPayload(
                    f"{source_name}, line {error.lineno}: a second JSON value starts. {suggestion}"
                ) from None
            if text.strip() and (
                suffix == ".json" or (suffix not in (".yaml", ".yml") and JSON_PREFIX_PATTERN.match(text))
            ):
                message = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}."
                raise InvalidPayload(f"{source_name}, {message}") from None
        root = yaml.compose(text, yaml.SafeLoader)
        if root is None:
            raise ValueError("the document is empty. For no input, write {}.")
        return parse_yaml_node(root, preserve_digits=True)
    except InvalidPayload:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidPayload(
            f"{source_name}{line}: {', '.join(filter(None, (error.context, error.problem)))}"
        ) from None
    except (ValueError, yaml.YAMLError) as error:
        raise InvalidPayload(f"{source_name}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InvalidPayload(f"{source_name}: the value is nested too deeply, or contains itself.") from None
