"""Compares JSON documents by the values that they encode, for services that have a schema but not the user's type."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from recibo_contracts.serialization.value_identity import compute_identity

# Each of these formats has several string representations of one value.
_FORMAT_TYPES = {"decimal": Decimal, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_ADAPTERS: dict[str | None, TypeAdapter[Any]] = {
    name: TypeAdapter(python_type) for name, python_type in _FORMAT_TYPES.items()
}


def are_documents_equal(first: Any, second: Any, schema: dict[str, Any]) -> bool:
    """Return whether two documents decode to equal values of the type that has the JSON Schema `schema`.

    A string is compared as text unless every alternative of the schema that accepts a string has the same format.
    """
    definitions = schema.get("$defs", {})
    return _compute_digest(_decode_document(first, [schema], definitions)) == _compute_digest(
        _decode_document(second, [schema], definitions)
    )


def have_conflicting_fields(first: Any, second: Any) -> bool:
    """Return whether a field that both documents have differs between them. The order of list items is ignored."""
    first_values, second_values = _index_scalars(first), _index_scalars(second)
    return any(first_values[path] != second_values[path] for path in first_values.keys() & second_values.keys())


def _index_scalars(document: Any) -> dict[tuple[str, ...], Counter[Any]]:
    values: dict[tuple[str, ...], Counter[Any]] = defaultdict(Counter)
    stack: list[tuple[tuple[str, ...], Any]] = [((), document)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, dict):
            stack += [((*path, name), member) for name, member in value.items()]
        elif isinstance(value, list):
            stack += [(path, item) for item in value]
        else:
            values[path][value] += 1
    return values


def _compute_digest(value: Any) -> str:
    return compute_identity(value).digest


def _decode_document(document: Any, schemas: list[Any], definitions: dict[str, Any]) -> Any:
    """Decode `document`, which is valid against at least one of `schemas`, to a comparable value."""
    if isinstance(document, float):
        return Decimal(repr(document))
    if isinstance(document, str):
        formats = {alternative.get("format") for alternative in _find_alternatives(schemas, "string", definitions)}
        adapter = _ADAPTERS.get(formats.pop()) if len(formats) == 1 else None
        try:
            return adapter.validate_python(document) if adapter else document
        except ValidationError:
            return document
    if isinstance(document, dict):
        alternatives = list(_find_alternatives(schemas, "object", definitions))
        return {
            name: _decode_document(
                member, [_get_member_schema(alternative, name) for alternative in alternatives], definitions
            )
            for name, member in document.items()
        }
    if isinstance(document, list):
        alternatives = list(_find_alternatives(schemas, "array", definitions))
        items = [
            _decode_document(item, [_get_item_schema(alternative, index) for alternative in alternatives], definitions)
            for index, item in enumerate(document)
        ]
        is_set = alternatives and all(alternative.get("uniqueItems") for alternative in alternatives)
        return sorted(items, key=_compute_digest) if is_set else items
    return document


def _find_alternatives(schemas: Iterable[Any], json_type: str, definitions: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each member of a union in `schemas` that accepts a value of `json_type`."""
    for schema in schemas:
        if schema is True:
            yield {}
        elif schema is False:
            continue
        elif "$ref" in schema:
            yield from _find_alternatives(
                [definitions.get(schema["$ref"].rpartition("/")[2], True)], json_type, definitions
            )
        elif "format" in schema:  # A decimal is itself a union of a number and a string.
            yield from [schema] if json_type == "string" else []
        elif members := schema.get("anyOf") or schema.get("oneOf"):
            yield from _find_alternatives(members, json_type, definitions)
        elif json_type in schema.get("type", json_type):
            yield schema


def _get_member_schema(schema: dict[str, Any], name: str) -> Any:
    properties = schema.get("properties")
    # A model that lacks the field `name` gives it no type, unless it declares `additionalProperties`.
    return (properties or {}).get(name, schema.get("additionalProperties", properties is None))


def _get_item_schema(schema: dict[str, Any], index: int) -> Any:
    prefix = schema.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else schema.get("items", True)
