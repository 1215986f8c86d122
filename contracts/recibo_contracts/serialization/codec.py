"""Encodes values as JSON and decodes them. A value that JSON would alter is rejected, with the path of its field."""

import base64
import contextlib
import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from pydantic import (
    BaseModel,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticSerializationError, to_json

from recibo_contracts import limits
from recibo_contracts.errors import (
    InvalidPayload,
    LimitExceeded,
    SetupError,
    describe_error,
    prefix_with_path,
    sanitize_text,
)
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.exact_json import DuplicateKeyError, may_have_rounded_float, parse_json
from recibo_contracts.serialization.input_schemas import (
    ALIASES_KEYWORD,
    JsonSchema,
    find_rounded_decimal,
    find_unknown_field,
    restore_digits,
)
from recibo_contracts.serialization.type_hints import UNDEFINED_NAME_ADVICE

SECRET_TYPES = (SecretStr, SecretBytes, Secret)
BASE64_KEY = "$base64"
"""The only key of the object that represents binary `bytes` in a flow's output."""

# Pydantic writes these for a non-finite float or a secret, so output that contains one needs a full check.
_LOSSY_VALUE_MARKERS = (b"null", b"NaN", b"Infinity", b"**********")
# A union in an `isinstance` call is built again at each call, which takes eight times as long as the check.
_COLLECTION_TYPES = (list, tuple, set, frozenset, deque)
_DECIMAL_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
_PLAIN_TYPES = {
    *("any", "none", "bool", "int", "float", "str", "literal", "list", "dict", "nullable", "union", "default"),
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field", "definitions", "definition-ref"),
}


@dataclasses.dataclass(frozen=True)
class SchemaDocument:
    """The text of a JSON Schema, and the digest by which receipts refer to it."""

    text: str
    digest: str

    @classmethod
    def from_dict(cls, schema: Mapping[str, Any]) -> SchemaDocument:
        text = json.dumps(schema)
        return cls(text, hash_parts(text)[:20])


class _InputSchemaGenerator(GenerateJsonSchema):
    """Generates the schema of the JSON that a client may send."""

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """Add a format, without which any string would be a valid amount. A recorded answer cannot be corrected."""
        json_schema = super().decimal_schema(schema)
        # JSON Schema's numeric bounds do not apply to a decimal that is written as a string.
        bounds = {name: str(schema[name]) for name in _DECIMAL_BOUNDS if schema.get(name) is not None}
        return json_schema | {"format": "decimal"} | ({"x-decimal": bounds} if bounds else {})

    def get_decimal_pattern(self, schema: Any) -> str | None:
        """Only a pattern can express `max_digits` and `decimal_places`, and by default Pydantic emits none."""
        has_digit_limit = schema.get("max_digits") is not None or schema.get("decimal_places") is not None
        return self.build_decimal_pattern(schema) if has_digit_limit else None

    def bytes_schema(self, schema: Any) -> JsonSchemaValue:
        """Omit length bounds: the type's bounds count bytes, and JSON Schema's would count characters."""
        return super().bytes_schema({"type": "bytes"})

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _mark_ignored_extra(super().model_schema(schema), schema["cls"].model_config)

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _mark_ignored_extra(super().dataclass_schema(schema), getattr(schema["cls"], "__pydantic_config__", {}))

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        config = getattr(schema.get("cls"), "__pydantic_config__", {})
        return _mark_ignored_extra(super().typed_dict_schema(schema), config)

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        """Pydantic lists only one key of an `AliasChoices`, and none of an `AliasPath`."""
        json_schema = super().model_fields_schema(schema)
        aliases = [field.get("validation_alias") for field in schema["fields"].values()] if self.by_alias else []
        paths = [path for alias in aliases if isinstance(alias, list) for path in _list_alias_paths(alias)]
        keys = sorted({path[0] for path in paths} - json_schema["properties"].keys())
        return json_schema | {ALIASES_KEYWORD: keys} if keys else json_schema


def _list_alias_paths(alias: list[Any]) -> list[Any]:
    return alias if isinstance(alias[0], list) else [alias]


def _mark_ignored_extra(json_schema: JsonSchemaValue, config: Mapping[str, Any]) -> JsonSchemaValue:
    """Input may have unknown fields only where its schema says so, and Pydantic omits an explicit `extra="ignore"`."""
    return json_schema | {"additionalProperties": True} if config.get("extra") == "ignore" else json_schema


class _DecodingSchemaGenerator(_InputSchemaGenerator):
    """Also lists the name of each field that has an alias, because a `Codec` reads a field under either."""

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return _add_field_names(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _add_field_names(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = {field["name"]: field for field in schema["fields"]}
        return _add_field_names(super().dataclass_args_schema(schema), fields)


def _add_field_names(json_schema: JsonSchemaValue, fields: Mapping[str, Any]) -> JsonSchemaValue:
    """A field with `SkipJsonSchema` is also missing from `properties`, and is read too."""
    properties = json_schema.get("properties", {})
    aliases = {name: field.get("validation_alias") for name, field in fields.items() if name not in properties}
    properties_by_name: JsonSchemaValue = {
        name: properties.get(alias, {}) if isinstance(alias, str) else {} for name, alias in aliases.items()
    }
    return json_schema | {"properties": properties_by_name | properties}


class _OutputSchemaGenerator(_InputSchemaGenerator):
    """Generates the schema of round-trip JSON. Pydantic's serialization mode describes JSON for display."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        if schema["type"] == "json":
            return {"type": "string"}
        return super().generate_inner(schema | {"computed_fields": []} if "computed_fields" in schema else schema)

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Allow unknown fields, so that a worker whose contract has gained a field can complete older calls."""
        return super().sort(_allow_additional_properties(value), parent_key)


def _allow_additional_properties(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {
            key: _allow_additional_properties(member)
            for key, member in schema.items()
            if (key, member) != ("additionalProperties", False)
        }
    return [_allow_additional_properties(member) for member in schema] if isinstance(schema, list) else schema


class Codec[T]:
    """Validates, encodes and decodes the values of one type. By default, fields are encoded by name and not by alias.

    Args:
        value_type: Any type that Pydantic supports.
        description: The subject of error messages, such as "The input of 'review'".
        accepts_aliases: Whether `decode` reads aliases. Disable it for JSON that only Recibo writes, because one
            field's alias may be another field's name.
        ignores_extra_fields: Whether `decode` ignores fields that the type forbids, because the writer may have a newer
            version of the type.
    """

    def __init__(
        self,
        value_type: type[T] | Any,
        description: str,
        *,
        accepts_aliases: bool = True,
        ignores_extra_fields: bool = False,
    ) -> None:
        self._ignores_extra_fields = ignores_extra_fields
        self.value_type = value_type
        self._description = description
        self._accepts_aliases = accepts_aliases
        self._unresolved_adapter: TypeAdapter[T] = TypeAdapter(value_type)

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return self.resolve_type()

    def resolve_type(self) -> TypeAdapter[T]:
        """Resolve the names in the type that were undefined when the codec was created, or raise `SetupError`."""
        try:
            self._unresolved_adapter.rebuild()
        except PydanticUndefinedAnnotation as error:
            message = (
                f"{self._description} has a type that uses the undefined name '{error.name}'. {UNDEFINED_NAME_ADVICE}"
            )
            raise SetupError(message) from None
        except ImportError as error:
            raise SetupError(
                f"{self._description} has a type whose lazy import failed: {describe_error(error)}"
            ) from None
        return self._unresolved_adapter

    def validate(self, value: Any) -> T:
        """Return the Python `value` as an instance of the type, or raise `InvalidPayload`."""
        try:
            return self._adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            raise self._build_payload_error(error) from None

    def encode(self, value: T, *, by_alias: bool = False) -> bytes:
        """Return the JSON of `value`. Raise `InvalidPayload` if that would be lossy or exceed a limit."""
        try:
            data = self._adapter.dump_json(value, by_alias=by_alias, round_trip=True, warnings="error")
        except (PydanticSerializationError, ValueError) as error:
            reject_lossy_value(value, self._description)
            raise InvalidPayload(sanitize_text(f"{self._description} can't be written as JSON: {error}")) from None
        check_size(len(data), self._description)
        if any(map(data.__contains__, _LOSSY_VALUE_MARKERS)) or may_nest_too_deep(data):
            reject_lossy_value(value, self._description)
        return data

    def decode(self, data: bytes | str, extra: Literal["ignore"] | None = None) -> T:
        """Parse and validate JSON, preserving the digits of decimals. Raise `InvalidPayload` if it is invalid."""
        if may_have_rounded_float(data) and self._has_decimals:
            with contextlib.suppress(ValueError, RecursionError):  # Pydantic reports invalid JSON below.
                data = json.dumps(restore_digits(parse_json(data), self._decode_schema))
        try:
            return self._adapter.validate_json(data, by_alias=self._accepts_aliases, by_name=True, extra=extra)
        except ValidationError as error:
            if (
                self._ignores_extra_fields
                and not extra
                and any(detail["type"] == "extra_forbidden" for detail in error.errors())
            ):
                return self.decode(data, "ignore")
            if BASE64_KEY in (data if isinstance(data, str) else data.decode(errors="replace")):
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    value = json.loads(data, object_hook=_decode_binary)
                    return self._adapter.validate_python(
                        value, by_alias=self._accepts_aliases, by_name=True, extra=extra
                    )
            raise self._build_payload_error(error) from None

    def decode_reply(self, data: bytes | str) -> T:
        """Decode JSON that a service or a model wrote, which must have no duplicate key."""
        try:
            parse_json(data, allow_inf_nan=True)
        except DuplicateKeyError as error:
            raise InvalidPayload(f"{self._description} is not valid: {error}") from None
        except ValueError, RecursionError:
            pass  # `decode` reports invalid JSON.
        return self.decode(data)

    def decode_value(self, value: Any) -> T:
        """Validate a result of `parse_json` as the JSON that it came from."""
        return self.decode(json.dumps(restore_digits(value, self._decode_schema)))

    def reject_unknown_fields(self, value: Any) -> None:
        """Raise `InvalidPayload` for a field that would be dropped by a type that doesn't set `extra`."""
        reject_unknown_fields(value, self._decode_schema, self._description)

    def reject_unknown_keys(self, value: Any) -> None:
        """Like `reject_unknown_fields`, for an argument of `validate`, which reads aliases even if `decode` does
        not."""
        reject_unknown_fields(value, self._validate_schema, self._description)

    def reject_rounded_decimals(self, value: Any) -> None:
        """Raise `InvalidPayload` for a `Decimal` that another library's JSON parser may have rounded."""
        if self._has_decimals and (path := find_rounded_decimal(value, self._decode_schema)) is not None:
            reason = prefix_with_path(path, "this JSON number has too many digits, and may have been rounded")
            advice = 'Send it as a string with all its digits, as in "12.50".'
            raise InvalidPayload(sanitize_text(f"{self._description} is not valid: {reason}. {advice}"))

    @cached_property
    def _decode_schema(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(
            self._generate_schema("validation", self._accepts_aliases, _DecodingSchemaGenerator).text
        )
        return document

    @cached_property
    def _validate_schema(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._generate_schema("validation", True, _DecodingSchemaGenerator).text)
        return document

    @cached_property
    def _has_decimals(self) -> bool:
        return has_decimals(self.validation_schema.text)

    @cached_property
    def validation_schema(self) -> SchemaDocument:
        """The schema of the JSON that a client may send."""
        return self._generate_schema("validation", self._accepts_aliases, _InputSchemaGenerator)

    @cached_property
    def serialization_schema(self) -> SchemaDocument:
        """The schema of the JSON that `encode` writes."""
        return self._generate_schema("serialization", False, _OutputSchemaGenerator)

    @property
    def is_schema_exhaustive(self) -> bool:
        """Whether all JSON that matches `validation_schema` is valid. A validator or a `Decimal` makes this false."""
        return _has_only_plain_types(self._adapter.core_schema)

    def _generate_schema(self, mode: Any, by_alias: bool, generator: type[GenerateJsonSchema]) -> SchemaDocument:
        try:
            return SchemaDocument.from_dict(
                self._adapter.json_schema(mode=mode, by_alias=by_alias, schema_generator=generator)
            )
        except PydanticUserError:
            return SchemaDocument.from_dict({})  # The type has no JSON Schema; `decode` still validates it.

    def _build_payload_error(self, error: ValidationError) -> InvalidPayload:
        return InvalidPayload(f"{self._description} is not valid: {describe_error(error)}")


def reject_unknown_fields(value: Any, schema: JsonSchema, description: str) -> None:
    """Raise `InvalidPayload` for a field of `value` that the type with this schema would drop."""
    if path := find_unknown_field(value, schema):
        reason = prefix_with_path(path, "there is no such field")
        raise InvalidPayload(sanitize_text(f"{description} is not valid: {reason}. Remove it, or correct its name."))


def has_decimals(schema_text: str) -> bool:
    return '"decimal"' in schema_text or '"fraction"' in schema_text


def _decode_binary(members: dict[str, Any]) -> Any:
    return base64.b64decode(members[BASE64_KEY], validate=True) if members.keys() == {BASE64_KEY} else members


def _has_only_plain_types(node: Any) -> bool:
    if isinstance(node, list | tuple):
        return all(map(_has_only_plain_types, node))
    if not isinstance(node, dict):
        return True
    if isinstance(schema_type := node.get("type"), str) and (schema_type not in _PLAIN_TYPES or node.get("post_init")):
        return False
    return _has_only_plain_types(list(node.values()))


def may_nest_too_deep(data: bytes) -> bool:
    """Return whether `data` has more opening brackets than the nesting limit.

    `bytes.replace` scans ten times faster than `bytes.count`.
    """
    limit = limits.MAX_NESTING_DEPTH
    return len(data) - len(data.replace(b"[", b"", limit + 1).replace(b"{", b"", limit + 1)) > limit


def check_size(size: int, description: str, limit: int = limits.MAX_PAYLOAD_BYTES) -> None:
    """Raise `LimitExceeded` if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise LimitExceeded(f"{description} is {size:,} bytes; the limit is {limit:,} ({limit // limits.MIB} MiB).")


def reject_lossy_value(value: Any, description: str, path: tuple[int | str, ...] = ()) -> None:
    """Raise `InvalidPayload` for the first member of `value` that JSON cannot represent without loss."""
    reason = None
    if isinstance(value, str):
        if not value.isascii() and not _is_encodable(value):
            reason = "text with a lone surrogate is not valid Unicode"
    elif isinstance(value, float):
        if not math.isfinite(value):
            reason = f"JSON has no {value}"
    elif value is None or isinstance(value, int):
        return
    elif isinstance(value, SECRET_TYPES):
        reason = "a secret must not be stored in the ledger; pass its name, and read it in the handler"
    elif (members := get_members(value)) is not None:
        if len(path) >= limits.MAX_NESTING_DEPTH:
            raise LimitExceeded(
                sanitize_text(
                    f"{description} is nested deeper than {limits.MAX_NESTING_DEPTH} levels, under '{path[0]}'."
                )
            )
        for key, member in members:
            if type(key) is not int:
                reject_lossy_value(key, description, path)
            if member is not None and type(member) is not int:
                reject_lossy_value(member, description, (*path, key))
    if reason:
        raise InvalidPayload(sanitize_text(f"{description} can't be stored: {prefix_with_path(path, reason)}."))


def _is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def get_members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the key-value pairs of a container, a model or a dataclass, or `None` for any other value."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, _COLLECTION_TYPES):
        return enumerate(value)
    if isinstance(value, BaseModel):
        fields = value.__pydantic_fields__
        included_fields = {
            name: member for name, member in vars(value).items() if name in fields and not fields[name].exclude
        }
        return (included_fields | (value.model_extra or {})).items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


def encode_for_display(value: Any) -> bytes:
    """Return possibly lossy JSON, for displaying a value that is stored in another form."""
    try:
        return to_json(value, inf_nan_mode="strings", bytes_mode="base64", serialize_unknown=True)
    except PydanticSerializationError:
        return to_json(f"<{type(value).__qualname__}>")


def encode_as_text(codec: Codec[Any], value: Any) -> str:
    """Return `value` as text for a model: a string unchanged, and any other value as JSON."""
    return value if type(value) is str else codec.encode(value).decode()


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, and replace lone surrogates, which the ledger would reject."""
    suffix = f"… [cut from {len(text):,} characters]"
    return (
        (text if len(text) <= max_length else text[: max_length - len(suffix)] + suffix)
        .encode(errors="replace")
        .decode()
    )


def format_preview(data: bytes, max_bytes: int = 400) -> str:
    return data[:max_bytes].decode(errors="ignore") + ("…" if len(data) > max_bytes else "")
