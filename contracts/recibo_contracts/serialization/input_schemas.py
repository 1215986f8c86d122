"""Applies a JSON Schema to input from outside Recibo: which fields are unknown, and which numbers are decimals."""

import math
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from recibo_contracts.serialization.exact_json import RoundedFloat, may_be_rounded

type JsonSchema = dict[str, Any]
type FieldPath = tuple[int | str, ...]

ALIASES_KEYWORD = "x-aliases"
"""Lists the keys that a model reads besides those in `properties`."""
_BRANCH_KEYWORDS = ("anyOf", "oneOf", "allOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SCHEMA_LISTS = (*_BRANCH_KEYWORDS, "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_OPEN_OBJECT_KEYWORDS = {
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "$ref",
    *_BRANCH_KEYWORDS,
}


def transform_schema(schema: Any, transform: Callable[[JsonSchema], JsonSchema]) -> Any:
    """Apply `transform` to the schema and each subschema, but not to data such as a `default`."""
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            result[keyword] = {name: transform_schema(member, transform) for name, member in value.items()}
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            result[keyword] = [transform_schema(item, transform) for item in value]
        elif keyword in _SINGLE_SCHEMAS:
            result[keyword] = transform_schema(value, transform)
    return transform(result)


def close_object(schema: JsonSchema) -> JsonSchema:
    """Forbid unknown fields in the schema of a model, a dataclass or a `TypedDict` that doesn't set `extra`."""
    if ALIASES_KEYWORD in schema:
        schema = schema | {"properties": dict.fromkeys(schema[ALIASES_KEYWORD], True) | schema.get("properties", {})}
    if "title" in schema and "properties" in schema and not _OPEN_OBJECT_KEYWORDS & schema.keys():
        return schema | {"additionalProperties": False}
    return schema


def find_unknown_field(value: Any, schema: JsonSchema) -> FieldPath | None:
    """Return the path of a field that validation would drop. Types aren't compared, because Pydantic coerces them."""
    return _search_value(value, schema, schema, ())


# Nested functions that call each other would leave a reference cycle for the garbage collector at each call.
def _search_value(value: Any, subschema: Any, root_schema: JsonSchema, path: FieldPath) -> FieldPath | None:
    if not isinstance(value, (list, tuple, Mapping)):
        return None
    json_type = "object" if isinstance(value, Mapping) else "array"
    branches = [
        branch
        for branch in _list_branches(subschema, root_schema)
        if branch.get("type", json_type) == json_type and branch.keys().isdisjoint(_BRANCH_KEYWORDS)
    ]
    if len(branches) > 1:
        branches = [branch for branch in branches if _matches_tags(value, branch)] or branches
    results = [_search_members(value, close_object(branch), root_schema, path) for branch in branches]
    return None if None in results else next(iter(results), None)


def _search_members(value: Any, branch: JsonSchema, root_schema: JsonSchema, path: FieldPath) -> FieldPath | None:
    for key, member in _list_members(value):
        member_schema = _get_member_schema(branch, key)
        if member_schema is False and isinstance(key, str):
            return (*path, key)
        if unknown_path := _search_value(member, member_schema, root_schema, (*path, key)):
            return unknown_path
    return None


def find_rounded_decimal(value: Any, schema: JsonSchema) -> FieldPath | None:
    """Return the path of a decimal field whose float may have been rounded by a parser that kept no literal."""

    def search_value(value: Any, subschemas: list[Any], path: FieldPath) -> Iterator[FieldPath]:
        is_possibly_rounded = type(value) is float and may_be_rounded(value)
        if not (is_possibly_rounded or isinstance(value, dict | list)):
            return
        branches = [branch for subschema in subschemas for branch in _list_branches(subschema, schema)]
        if not is_possibly_rounded:
            for key, member in _list_members(value):
                yield from search_value(member, [_get_member_schema(branch, key) for branch in branches], (*path, key))
        elif _accepts_decimal(branches):
            yield path

    return next(search_value(value, [schema], ()), None)


def _list_members(value: Any) -> Iterator[tuple[int | str, Any]]:
    """Yield the items of a sequence by index, or those of a mapping by key as text."""
    return ((str(key), member) for key, member in value.items()) if isinstance(value, Mapping) else enumerate(value)


def _accepts_decimal(branches: list[JsonSchema]) -> bool:
    return any(branch.get("format") in ("decimal", "fraction") for branch in branches)


def _matches_tags(value: Any, branch: JsonSchema) -> bool:
    """Return whether an object has the required fields and the constants of one member of a union."""
    if not isinstance(value, Mapping):
        return True
    fields = {name: field for name, field in branch.get("properties", {}).items() if isinstance(field, dict)}
    return set(branch.get("required", ())) <= value.keys() and all(
        value[name] == field["const"] for name, field in fields.items() if name in value and "const" in field
    )


def restore_digits(value: Any, schema: JsonSchema) -> Any:
    """Replace each `RoundedFloat` with a value that Pydantic reads exactly, or with a float where one is expected."""

    def restore_value(value: Any, subschemas: list[Any]) -> Any:
        if not isinstance(value, dict | list | RoundedFloat):
            return value
        branches = [branch for subschema in subschemas for branch in _list_branches(subschema, schema)]
        if isinstance(value, RoundedFloat):
            return _convert_number(value, branches)
        if isinstance(value, list):
            return [restore_member(item, index, branches) for index, item in enumerate(value)]
        return {key: restore_member(member, key, branches) for key, member in value.items()}

    def restore_member(member: Any, key: int | str, branches: list[JsonSchema]) -> Any:
        if not isinstance(member, dict | list | RoundedFloat):
            return member
        return restore_value(member, [_get_member_schema(branch, key) for branch in branches])

    return restore_value(value, [schema])


def _convert_number(number: RoundedFloat, branches: list[JsonSchema]) -> Any:
    types = [branch.get("type") for branch in branches]
    if _accepts_decimal(branches):
        return number.literal
    if "integer" in types and "number" not in types and math.isfinite(number):
        # The nearest double may be whole although the number isn't. As text, such a number fails validation.
        exact = Decimal(number.literal)
        return int(exact) if exact == int(exact) else number.literal
    return float(number)


def _list_branches(schema: Any, root: JsonSchema, references: tuple[str, ...] = ()) -> Iterator[JsonSchema]:
    """Yield the schema, with references resolved, and each member of its unions."""
    if not isinstance(schema, dict):
        return
    if isinstance(reference := schema.get("$ref"), str):
        if reference not in references:
            target = root if reference == "#" else root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
            yield from _list_branches(target, root, (*references, reference))
        return
    yield schema
    for keyword in _BRANCH_KEYWORDS:
        for branch in schema.get(keyword, ()):
            yield from _list_branches(branch, root, references)


def _get_member_schema(schema: JsonSchema, key: int | str) -> Any:
    if isinstance(key, int):
        prefix_items = schema.get("prefixItems", ())
        return prefix_items[key] if key < len(prefix_items) else schema.get("items")
    if key in schema.get("properties", ()):
        return schema["properties"][key]
    # Pydantic describes a dict whose keys have a pattern with a single entry in `patternProperties`.
    return next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
