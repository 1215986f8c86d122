"""Type compatibility checks and value coercion between plan steps.

Types are compared by their fields, not by their names. Checkpoints store this module's path with PlanError.
"""

import contextlib
import dataclasses
import typing
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from recibo_contracts.errors import InvalidPayload, UsageError, prefix_with_path
from recibo_contracts.ids import suggest_name
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.type_hints import get_field_types, resolve_alias

_ANY_CODEC: Codec[Any] = Codec(Any, "A value of the plan")


class PlanError(UsageError):
    """An argument of a plan is invalid.

    Args:
        path: The path of the argument, such as `("steps", 1)`. The attribute `place` has it as strings.
        message: The description of the error. The attribute `problem` has it without the path.
    """

    def __init__(self, path: tuple[str | int, ...], message: str) -> None:
        super().__init__(prefix_with_path(path, message))
        self.place = tuple(map(str, path))
        self.problem = message


def coerce_value[T](value: Any, codec: Codec[T]) -> T:
    """Convert `value` to the type of `codec`, through JSON and without extra fields if direct validation fails.

    Raises:
        InvalidPayload: `value` cannot be converted.
    """
    with contextlib.suppress(InvalidPayload):
        return codec.validate(value)
    return codec.decode(_ANY_CODEC.encode(value), "ignore")


def check_type_compatibility(source_type: Any, target_type: Any, path: tuple[str | int, ...], description: str) -> None:
    """Reject types that can never be compatible. All other values are validated at run time.

    Args:
        source_type: The type of the value that is passed.
        target_type: The type that the receiver accepts.
        path: The path of the plan's argument, for the error.
        description: The subject of the error message, such as "the input of 'bill'".

    Raises:
        PlanError: No value of `source_type` is a valid `target_type`.
    """
    source = from_json(Codec(source_type, description, accepts_aliases=False).serialization_schema.text)
    target = from_json(Codec(target_type, description, accepts_aliases=False).validation_schema.text)
    if mismatch := _SchemaComparator(source, target).find_mismatch(source, target):
        raise PlanError(
            path,
            f"{description} must be {_format_type(target_type)}, and would be {_format_type(source_type)}: {mismatch}",
        )


def get_type_at_path(annotation: Any, field_names: list[str], error_path: tuple[str | int, ...]) -> Any:
    """Return the type of the nested field `field_names` of `annotation`, or Any if its fields are not declared.

    Raises:
        PlanError: A field does not exist. The error is reported at `error_path`.
    """
    for name in field_names:
        annotation = resolve_alias(annotation)
        while typing.get_origin(annotation) is typing.Annotated or type(None) in typing.get_args(annotation)[1:2]:
            annotation = resolve_alias(typing.get_args(annotation)[0])
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        if is_model or dataclasses.is_dataclass(annotation) or hasattr(annotation, "__required_keys__"):
            fields = get_field_types(annotation)
        elif (typing.get_origin(annotation) or annotation) in (str, int, float, bool, list, tuple):
            fields = {}
        else:
            return Any
        if name not in fields:
            raise PlanError(error_path, f"{_format_type(annotation)} has no '{name}'. {suggest_name(name, fields)}")
        annotation = fields[name]
    return annotation


def _format_type(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _format_type(arguments[0])
    if origin in (list, tuple, dict, set):
        return f"{origin.__name__}[{', '.join(map(_format_type, arguments))}]"
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


class _SchemaComparator:
    """Compares the subschemas of two JSON Schema documents."""

    def __init__(self, source: Any, target: Any) -> None:
        self._roots = source, target
        self._pairs_in_progress: set[tuple[int, int]] = set()

    def find_mismatch(self, source: Any, target: Any) -> str | None:
        """Describe why no variant of `source` matches a variant of `target`, or return None if one does."""
        if (pair := (id(source), id(target))) in self._pairs_in_progress:  # The type is recursive.
            return None
        self._pairs_in_progress.add(pair)
        sources, targets = _list_variants(source, self._roots[0]), _list_variants(target, self._roots[1])
        # Two types are not compatible merely because both are nullable.
        sources = [source_variant for source_variant in sources if source_variant.get("type") != "null"] or sources
        mismatches = [
            self._find_variant_mismatch(source_variant, target_variant)
            for source_variant in sources
            for target_variant in targets
        ]
        self._pairs_in_progress.remove(pair)
        return mismatches[0] if all(mismatches) else None

    def _find_variant_mismatch(self, source: Any, target: Any) -> str | None:
        source_type, target_type = source.get("type"), target.get("type")
        if (
            source_type
            and target_type
            and source_type != target_type
            and (source_type, target_type) != ("integer", "number")
        ):
            return f"{source_type} is not {target_type}."
        if source_type == target_type == "array":
            source_items = source.get("prefixItems") or [source.get("items", {})]
            target_items = target.get("prefixItems") or [target.get("items", {})] * len(source_items)
            return next(filter(None, map(self.find_mismatch, source_items, target_items, strict=False)), None)
        source_fields, target_fields = source.get("properties"), target.get("properties")
        if not (source_fields and target_fields):
            return None
        for name in target.get("required", () if source_fields.keys() & target_fields.keys() else target_fields):
            if name not in source_fields:
                return f"it has no '{name}'. {suggest_name(name, source_fields)}"
        mismatches = (
            (name, self.find_mismatch(source_fields[name], target_fields[name]))
            for name in target_fields
            if name in source_fields
        )
        return next((f"in '{name}', {mismatch}" for name, mismatch in mismatches if mismatch), None)


def _list_variants(schema: Any, root: Any) -> list[Any]:
    """Return the members of a union `schema`, with references resolved against `root`."""
    if not isinstance(schema, dict):
        return [{}]
    if "$ref" in schema:
        return _list_variants(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    union = schema.get("anyOf") or schema.get("oneOf")
    return [variant for member in union for variant in _list_variants(member, root)] if union else [schema]
