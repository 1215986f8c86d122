"""Operations on the JSON objects that both formats share."""

from collections.abc import Container, Mapping
from typing import Any

Json = dict[str, Any]


def select_fields(source: Mapping[str, Any], *names: str) -> Json:
    """Return the fields of `source` that have one of `names` and are not null."""
    return {name: source[name] for name in names if source.get(name) is not None}


def omit_fields(source: Mapping[str, Any], names: Container[str] = ()) -> Json:
    """Return `source` without its null fields, and without the fields in `names`."""
    return {name: value for name, value in source.items() if value is not None and name not in names}


def nest_fields(flat: Json) -> Json:
    """Convert `{"type": T, ...}`, as Responses writes it, to `{"type": T, T: {...}}`, as Chat Completions does."""
    return {"type": flat["type"], flat["type"]: omit_fields(flat, ("type",))}


def flatten_fields(nested: Json) -> Json:
    """The inverse of `nest_fields`."""
    return {"type": nested["type"]} | omit_fields(nested.get(nested["type"]) or {})
