"""Loads `recibo.yaml`, and reports each configuration error with its line number."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import SetupError, prefix_with_path
from recibo_platform.config.validation_errors import QUOTING_ADVICE, describe_first_error
from recibo_platform.config.yaml_parser import parse_yaml_node

_MAX_DEPTH = 40
_MAX_CONFIG_PATHS = 100_000
_UNICODE_SPACE_PATTERN = re.compile(r"[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
"""Non-breaking and zero-width spaces, which are common in text that is pasted from a web page or chat."""
_MAX_CANDIDATE_LINES = 50


def load_workspace(path: Path) -> Workspace:
    """Read and validate the workspace file at `path`. Raise `SetupError` if it is unreadable or invalid."""
    data = _read_file(path)
    try:
        return _validate_document(data, path)
    except SetupError as error:
        raise _diagnose_unicode_space(data, path, str(error)) or error from None


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        yml_path = path.with_suffix(".yml")
        advice = f"Rename {yml_path.name} to {path.name}." if yml_path.exists() else "`recibo init` writes a workspace."
        raise SetupError(f"Can't read {path}: {error.strerror}. {advice}") from None


def _parse_document(data: bytes, path: Path) -> tuple[Any, dict[ConfigPath, int]]:
    """Return the parsed document and the line number of each config path."""
    line_numbers: dict[ConfigPath, int] = {}
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        document = _convert_node(root, (), line_numbers, path) if isinstance(root, yaml.MappingNode) else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        reason = ", ".join(filter(None, (error.context, error.problem)))
        advice = f" {QUOTING_ADVICE}" if "a flow " in reason or "mapping values" in reason else ""
        raise SetupError(f"{path}, line {line}: this is not valid YAML: {reason}.{advice}") from None
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise SetupError(f"{path} is not valid YAML: {reason}") from None
    if document is None:
        raise SetupError(f"{path} must be a mapping with `name`, and any of `flows`, `specialists` and `effects`.")
    return document, line_numbers


def _validate_document(data: bytes, path: Path) -> Workspace:
    document, line_numbers = _parse_document(data, path)
    try:
        return Workspace.model_validate(document)
    except ValidationError as error:
        raise _build_located_error(path, line_numbers, *describe_first_error(error)) from None


def _diagnose_unicode_space(data: bytes, path: Path, original_message: str) -> SetupError | None:
    """Return an error for a Unicode space character that caused `original_message`, or None.

    Such a character is legitimate in a string or comment, so it is reported only if normalizing its line changes the
    validation result.
    """
    source_lines = data.decode(json.detect_encoding(data), "replace").split("\n")
    candidates = [
        (index, match[0]) for index, line in enumerate(source_lines) if (match := _UNICODE_SPACE_PATTERN.search(line))
    ]
    for index, character in candidates[:_MAX_CANDIDATE_LINES]:
        normalized_line = _UNICODE_SPACE_PATTERN.sub(lambda match: " " * match[0].isspace(), source_lines[index])
        try:
            _validate_document(
                "\n".join([*source_lines[:index], normalized_line, *source_lines[index + 1 :]]).encode(), path
            )
        except SetupError as error:
            if str(error) == original_message:
                continue
        name = f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
        advice = "Type a plain space in its place" if character.isspace() else "Delete it"
        location = f"{path}, line {index + 1}, column {source_lines[index].index(character) + 1}"
        return SetupError(f"{location}: YAML reads {name} as text, and not as a space. {advice}.")
    return None


@contextlib.contextmanager
def locate_config_errors(path: Path) -> Iterator[None]:
    """Convert a `ConfigError` from loading the workspace's code into a `SetupError` with a line number."""
    try:
        yield
    except ConfigError as error:
        # A test supplied the flows without a workspace file.
        if not path.exists():
            raise SetupError(prefix_with_path(error.config_path, str(error))) from None
        _, line_numbers = _parse_document(_read_file(path), path)
        raise _build_located_error(path, line_numbers, error.config_path, str(error)) from None


def _build_located_error(
    path: Path, line_numbers: dict[ConfigPath, int], config_path: ConfigPath, message: str
) -> SetupError:
    prefixes = (config_path[:end] for end in range(len(config_path), 0, -1))
    line = next((line_numbers[prefix] for prefix in prefixes if prefix in line_numbers), 1)
    return SetupError(f"{path}, line {line}: {prefix_with_path(config_path, message)}")


def _convert_node(node: yaml.Node, config_path: ConfigPath, line_numbers: dict[ConfigPath, int], path: Path) -> Any:
    """Convert `node` to dicts, lists and strings, and record each config path in `line_numbers`.

    Scalars remain strings so that only the model assigns types. YAML would convert `no` to False and `1.10` to 1.1.
    """
    if isinstance(node, yaml.ScalarNode):
        is_empty_section = len(config_path) == 1 and node.value in ("", "~", "null") and config_path != ("name",)
        return ([] if config_path[0] in ("policies", "interceptors") else {}) if is_empty_section else node.value
    if len(config_path) >= _MAX_DEPTH or len(line_numbers) > _MAX_CONFIG_PATHS:
        raise SetupError(f"{path}, line {node.start_mark.line + 1}: it is nested too deeply, or contains itself.")
    if isinstance(node, yaml.SequenceNode):
        line_numbers |= {(*config_path, str(index)): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        return [
            _convert_node(item, (*config_path, str(index)), line_numbers, path) for index, item in enumerate(node.value)
        ]
    mapping = {}
    for key, value in node.value:
        name, line = str(key.value) if isinstance(key, yaml.ScalarNode) else "?", key.start_mark.line + 1
        if name in mapping:
            raise SetupError(
                f"{path}, line {line}: '{name}' is already set on line {line_numbers[(*config_path, name)]}."
            )
        line_numbers[(*config_path, name)] = line
        is_schedule_input = len(config_path) == 2 and config_path[0] == "schedules" and name == "input"
        mapping[name] = (
            parse_yaml_node(value)
            if is_schedule_input
            else _convert_node(value, (*config_path, name), line_numbers, path)
        )
    return mapping
