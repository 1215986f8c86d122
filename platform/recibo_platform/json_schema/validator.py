"""Validates JSON against a JSON Schema, for services that do not import users' types."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Annotated, Any
from uuid import UUID

import jsonschema_rs
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from recibo_contracts.errors import InvalidPayload, list_field_paths, prefix_with_path, sanitize_text
from recibo_contracts.serialization.codec import has_decimals
from recibo_contracts.serialization.exact_json import has_rounded_float
from recibo_contracts.serialization.input_schemas import JsonSchema, close_object, restore_digits, transform_schema
from recibo_platform.json_schema.messages import (
    MASK,
    describe_cause,
    describe_decimal_bounds,
    describe_pattern_mismatch,
    find_cause,
)

_MAX_REPORTED_ERRORS = 5
_ANNOTATION_KEYWORDS = ("title", "description", "examples", "deprecated", "readOnly", "writeOnly", "$comment")
_BOUND_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def _build_type_check(python_type: Any) -> Callable[[Any], bool]:
    adapter: TypeAdapter[Any] = TypeAdapter(python_type)

    def is_valid(value: Any) -> bool:
        try:
            adapter.validate_python(value)
        except ValidationError:
            return False
        return True

    return is_valid


# Pydantic generates the schemas, so each format accepts what Pydantic parses, not what its RFC allows.
_FORMAT_TYPES = {
    "date-time": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "decimal": Decimal,
}
_is_decimal = _build_type_check(Decimal)
_UNCHECKED_FORMATS = ("uri", "uri-reference", "email", "hostname", "ipv4", "ipv6", "regex")


class _PatternKeyword:
    """`pattern` with Pydantic's semantics: 'é' is a word character in Pydantic, but not in JSON Schema."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = value
        try:
            self._matches = _build_type_check(Annotated[str, Field(pattern=value)])
        except SchemaError:
            self._matches = _build_type_check(Annotated[str, Field(pattern=re.compile(value))])

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(describe_pattern_mismatch(self._pattern, instance))


class _MultipleOfKeyword:
    """`multipleOf` with Pydantic's tolerance for floating-point rounding."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._divisor = value
        self._is_multiple = _build_type_check(
            Annotated[int if isinstance(value, int) else float, Field(multiple_of=value)]
        )

    def validate(self, instance: Any) -> None:
        if type(instance) in (int, float) and not self._is_multiple(instance):
            raise ValueError(f"{MASK} is not a multiple of {self._divisor}")


class _DecimalBoundsKeyword:
    """`x-decimal`, which applies numeric bounds to a decimal that is encoded as a string."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._bounds: dict[str, Any] = {name: Decimal(bound) for name, bound in value.items()}
        self._is_in_bounds = _build_type_check(Annotated[Decimal, Field(**self._bounds)])

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._is_in_bounds(instance) and _is_decimal(instance):
            raise ValueError(describe_decimal_bounds(self._bounds))


class _DecimalDigitsKeyword(_PatternKeyword):
    """`x-decimal-digits`, which applies the pattern that limits a decimal's digits to a JSON number."""

    def validate(self, instance: Any) -> None:
        if type(instance) in (int, float):
            super().validate(format(Decimal(repr(instance)), "f"))


def _restrict_input(schema: JsonSchema) -> JsonSchema:
    """Forbid unknown fields, and limit the digits of a decimal whether it is written as a string or as a number."""
    match schema:
        case {"format": "decimal", "anyOf": [{"type": "number"}, {"pattern": pattern}]}:
            return schema | {"x-decimal-digits": pattern}
    return close_object(schema)


def _reject_remote_reference(uri: str) -> Any:
    raise ValueError(f"a schema may not refer to {uri}")


def _make_portable(schema: JsonSchema) -> JsonSchema:
    """Rewrite what Pydantic emits for a valid type and the metaschema rejects, such as a Python-only pattern."""
    portable = {
        "x-pattern" if keyword == "pattern" else keyword: value
        for keyword, value in schema.items()
        if keyword not in _ANNOTATION_KEYWORDS and not (keyword in _BOUND_KEYWORDS and value in (math.inf, -math.inf))
    }
    # This form is a dict with constrained keys.
    if len(portable.get("patternProperties", ())) == 1 and "properties" not in portable:
        [(pattern, value_schema)] = portable.pop("patternProperties").items()
        portable["propertyNames"] = {"allOf": [portable.get("propertyNames", True), {"x-pattern": pattern}]}
        portable["additionalProperties"] = value_schema
    return portable


def _compile_schema(schema: Any) -> Any:
    formats = {name: _build_type_check(python_type) for name, python_type in _FORMAT_TYPES.items()} | dict.fromkeys(
        _UNCHECKED_FORMATS, lambda _: True
    )
    return jsonschema_rs.Draft202012Validator(
        schema,
        formats=formats,
        validate_formats=True,
        keywords={
            "pattern": _PatternKeyword,
            "x-pattern": _PatternKeyword,
            "multipleOf": _MultipleOfKeyword,
            "x-decimal": _DecimalBoundsKeyword,
            "x-decimal-digits": _DecimalDigitsKeyword,
        },
        mask=MASK,
        retriever=_reject_remote_reference,
    )


class SchemaValidator:
    """Validates values against one JSON Schema.

    A schema that does not compile rejects every value. The constructor does not raise for it, so that calls with other
    schemas are unaffected.
    """

    def __init__(self, schema: str) -> None:
        self.schema = json.loads(schema)
        self._has_decimals = has_decimals(schema)

    @cached_property
    def _validator(self) -> Any:
        return self._create_validator(lambda schema: schema)

    @cached_property
    def _input_validator(self) -> Any:
        return self._create_validator(_restrict_input)

    def _create_validator(self, transform: Callable[[JsonSchema], JsonSchema]) -> Any:
        """Return the validator, or the reason why the schema doesn't compile."""
        try:
            schema = transform_schema(self.schema, transform)
            try:
                return _compile_schema(schema)
            except ValueError:
                return _compile_schema(transform_schema(schema, _make_portable))
        except (ValueError, TypeError, AttributeError, re.PatternError, jsonschema_rs.ReferencingError) as error:
            return str(error).partition("\n")[0]

    def validate_output(self, value: Any, description: str) -> None:
        """Validate a worker's output, allowing undeclared fields. Raise `InvalidPayload` that names `description`."""
        self._validate(self._validator, value, description)

    def validate_input(self, value: Any, description: str) -> Any:
        """Validate a result of `parse_json`, rejecting undeclared fields.

        Returns:
            The value to store: `value` itself, unless it has numbers whose digits a float would lose.

        Raises:
            InvalidPayload: `value` is invalid. The message starts with `description`.
        """
        # Only a schema with decimals needs the traversal. With any other, the validator raises an error on reaching
        # a subclass of float, and one that it doesn't reach is stored as the float that its field expects.
        if not (self._has_decimals and has_rounded_float(value)):
            try:
                self._validate(self._input_validator, value, description)
                return value
            except ValueError:
                if not has_rounded_float(value):
                    raise
        self._validate(self._input_validator, value := restore_digits(value, self.schema), description)
        return value

    def _validate(self, validator: Any, value: Any, description: str) -> None:
        if isinstance(validator, str):
            reason = f"its JSON Schema doesn't compile ({validator}). Correct the type or the schema"
            raise InvalidPayload(sanitize_text(f"{description} can't be checked: {reason}."))
        if not validator.is_valid(value):
            errors = list(islice(_deduplicate_errors(validator.iter_errors(value)), _MAX_REPORTED_ERRORS + 1))
            causes = [find_cause(error) for error in errors[:_MAX_REPORTED_ERRORS]]
            summary = "; ".join(
                prefix_with_path(cause.instance_path, describe_cause(cause)) + self._format_allowed_fields(error)
                for error, cause in zip(errors, causes, strict=False)
            )
            summary += "; and more" if errors[_MAX_REPORTED_ERRORS:] else ""
            message = sanitize_text(f"{description} is not valid: {summary}.")
            fields = list_field_paths(cause.instance_path for cause in causes)
            raise InvalidPayload(message).with_problem_members(fields=fields)

    def _format_allowed_fields(self, error: Any) -> str:
        """Return a message suffix that lists the allowed fields, if `error` is an unknown top-level field."""
        is_unknown = list(error.schema_path) == ["additionalProperties"]
        allowed_fields = list(self.schema.get("properties", ())) if is_unknown else []
        return f", as it takes only {', '.join(map(repr, allowed_fields))}" if allowed_fields else ""


def _deduplicate_errors(errors: Iterable[Any]) -> Iterator[Any]:
    """Yield only the first error for each value, but every error for an object, which may have several.

    A malformed decimal string also fails as a number, and that second error would be misleading.
    """
    previous_path = None
    for error in errors:
        if (
            error.instance_path != previous_path
            or isinstance(error.instance, dict)
            or "propertyNames" in error.schema_path
        ):
            yield error
        previous_path = error.instance_path
