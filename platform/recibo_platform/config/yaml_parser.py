"""Converts YAML nodes to JSON values. Ambiguous input is rejected."""

import re
from typing import Any

import yaml

from recibo_contracts.serialization.exact_json import RoundedFloat, parse_float

YAML_TAG_PREFIX = "tag:yaml.org,2002:"
DECIMAL_NUMBER_PATTERN = re.compile(r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
YAML_1_2_NUMBER_PATTERN = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?|0o[0-7]+")


def parse_yaml_node(node: yaml.Node, preserve_digits: bool = False) -> Any:
    """Return the JSON value of `node`.

    Args:
        node: A node from `yaml.compose`.
        preserve_digits: Return a `RoundedFloat` for a number that a float would round, instead of rejecting it.

    Raises:
        yaml.MarkedYAMLError: The node is ambiguous or has no JSON equivalent.
    """
    tag = node.tag.removeprefix(YAML_TAG_PREFIX)
    if isinstance(node, yaml.MappingNode) and tag == "map":
        return _parse_mapping(node, preserve_digits)
    if isinstance(node, yaml.SequenceNode) and tag == "seq":
        return [parse_yaml_node(item, preserve_digits) for item in node.value]
    if isinstance(node, yaml.ScalarNode) and tag in ("str", "timestamp", "value", "null", "bool", "int", "float"):
        return _parse_scalar(node, tag, preserve_digits)
    raise _build_error(
        node, f"JSON has no equivalent of the tag {node.tag.replace(YAML_TAG_PREFIX, '!!')!r}. Remove it."
    )


def _parse_mapping(node: yaml.MappingNode, preserve_digits: bool) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    explicit: dict[str, Any] = {}
    for key, value in node.value:
        if key.tag == f"{YAML_TAG_PREFIX}merge":
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise _build_error(key, "'<<' merges mappings only.")
                merged = _parse_mapping(source, preserve_digits) | merged
        elif not isinstance(key, yaml.ScalarNode):
            raise _build_error(key, "a key must be text.")
        elif key.value in explicit:
            raise _build_error(key, f"the key {key.value!r} appears twice. Keep one.")
        elif node.flow_style and value.start_mark.index == value.end_mark.index == key.end_mark.index:
            raise _build_error(
                key, f"{key.value!r} is a key with no value. Inside {{ }}, put a value with a comma in quotes."
            )
        else:
            explicit[key.value] = parse_yaml_node(value, preserve_digits)
    return merged | explicit


def _parse_scalar(node: yaml.ScalarNode, tag: str, preserve_digits: bool) -> Any:
    """Return the value of a scalar. A date remains a string, which the flow's input type parses."""
    text: str = node.value
    if tag == "null":
        return None
    if tag == "bool":
        if text.lower() not in ("true", "false"):
            raise _build_error(node, f'{text} may be text or a boolean. Write "{text}" in quotes, or true or false.')
        return text.lower() == "true"
    if tag in ("int", "float") and DECIMAL_NUMBER_PATTERN.fullmatch(text):
        try:
            return int(text) if tag == "int" else _parse_number(text, preserve_digits)
        except ValueError as error:
            raise _build_error(node, str(error)) from None
    # An explicit `!!str` makes the node longer than its text.
    is_plain_scalar = node.style is None and node.end_mark.index - node.start_mark.index == len(text)
    if tag in ("int", "float") or (is_plain_scalar and YAML_1_2_NUMBER_PATTERN.fullmatch(text)):
        raise _build_error(
            node, f'{text} may be text or a number. Write "{text}" in quotes, or a plain decimal number.'
        )
    return text


def _parse_number(text: str, preserve_digits: bool) -> float:
    number = parse_float(text)
    if isinstance(number, RoundedFloat) and not preserve_digits:
        raise ValueError(f'the number {text} would become {number!r}. Write "{text}" in quotes to keep every digit.')
    return number


def _build_error(node: yaml.Node, message: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)
