"""Serializes graph state. A value is either restored exactly as it was written, or rejected when it is written.

The format is LangGraph's MessagePack, so LangGraph's default checkpointer can read it. Information that the format
would lose (tuples, nested subclasses, aliased fields, type arguments) is stored in positions that LangGraph's
deserializer accepts or ignores.
"""

import builtins
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import pathlib
import re
import sys
import types
import typing
import uuid
import zoneinfo
from typing import Any

import ormsgpack
import pydantic
from langchain_core.messages.base import TextAccessor
from langgraph.checkpoint.serde import jsonplus
from langgraph.types import Send
from pydantic import BaseModel
from pydantic_core import TzInfo

from recibo_contracts import limits
from recibo_contracts.errors import InvalidPayload, LimitExceeded, describe_error, prefix_with_path, sanitize_text
from recibo_contracts.serialization.codec import SECRET_TYPES, check_size
from recibo_orchestrator.langgraph_integration.class_allowlist import is_named_tuple
from recibo_orchestrator.langgraph_integration.class_registry import ClassName, get_stored_name
from recibo_orchestrator.langgraph_integration.local_classes import name_run_classes
from recibo_orchestrator.langgraph_integration.private_api import DeltaSnapshot, encode_msgpack_extension
from recibo_orchestrator.langgraph_integration.stored_errors import create_substitute_error

ValuePath = tuple[int | str, ...]

_NATIVE_TYPES = frozenset({type(None), bool, float, bytes})
_LIST_ENCODED_TYPES = (tuple, set, frozenset, collections.deque)
_PAIR_ENCODED_TYPES = (dict, collections.OrderedDict)
_TEXT_ENCODED_TYPES = (int, complex, fractions.Fraction, pydantic.AnyUrl, pydantic.AnyHttpUrl, pydantic.HttpUrl)
_LANGGRAPH_ENCODED_TYPES = (
    *(uuid.UUID, decimal.Decimal, re.Pattern, pathlib.PosixPath, zoneinfo.ZoneInfo),
    *(datetime.date, datetime.timedelta, datetime.timezone, ipaddress.IPv4Address, ipaddress.IPv6Address),
    *(ipaddress.IPv4Network, ipaddress.IPv6Network, ipaddress.IPv4Interface, ipaddress.IPv6Interface),
)
_OTHER_TYPES = (
    str,
    list,
    bytearray,
    object,
    Send,
    datetime.datetime,
    datetime.time,
    collections.Counter,
    collections.defaultdict,
)
_EXCEPTION_TYPES = (cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception))
_BUILT_IN_CLASSES: dict[ClassName, Any] = {
    **{
        get_stored_name(cls): cls
        for cls in (
            *_NATIVE_TYPES,
            *_LIST_ENCODED_TYPES,
            *_PAIR_ENCODED_TYPES,
            *_TEXT_ENCODED_TYPES,
            *_LANGGRAPH_ENCODED_TYPES,
            *_OTHER_TYPES,
            *_EXCEPTION_TYPES,
        )
    },
    ("re", "compile"): re.compile,
    ("typing", "Any"): Any,
    ("", "Ellipsis"): ...,
    ("", "|"): typing.Union,
    ("", "typing.Union"): typing.Union,  # As written on Python 3.11 to 3.13.
    ("pathlib._local", "PosixPath"): pathlib.PosixPath,  # As written on Python 3.13.
}
_TIME_FIELDS = ("hour", "minute", "second", "microsecond", "fold", "tzinfo")
_MSGPACK_OPTIONS = ormsgpack.OPT_NON_STR_KEYS


class _UnstorableValueError(Exception):
    def __init__(self, path: ValuePath, reason: str) -> None:
        super().__init__(prefix_with_path(path, reason))


class StateSerializer:
    """Implements LangGraph's serializer protocol for built-in types and the classes in `allowed_classes`."""

    def __init__(self, allowed_classes: dict[ClassName, type]) -> None:
        self._classes_by_name = allowed_classes | _BUILT_IN_CLASSES
        self._names_by_class = {cls: name for name, cls in allowed_classes.items()}

    def copy(self) -> StateSerializer:
        return StateSerializer({name: cls for cls, name in self._names_by_class.items()})

    def add_local_classes(self, graph: Any) -> None:
        """Allow the classes that a factory defined for one run's `graph`. They replace those of its default graph."""
        local_classes = name_run_classes(graph, self._classes_by_name)
        self._classes_by_name |= local_classes
        self._names_by_class |= {cls: name for name, cls in local_classes.items()}

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serialize_typed(obj, "A value")

    def serialize_typed(self, value: Any, description: str) -> tuple[str, bytes]:
        """Return the type tag and the bytes of `value`. Error messages refer to it as `description`."""
        return ("null", b"") if value is None else ("msgpack", self.pack(value, description))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] not in ("null", "msgpack"):
            raise InvalidPayload(
                sanitize_text(f"A checkpoint can't be loaded: its serialization type '{data[0]}' is not 'msgpack'.")
            )
        return self.unpack(data[1]) if data[0] == "msgpack" else None

    # Encoding

    def make_error_storable(self, error: BaseException) -> BaseException:
        """Return `error` if it can be stored, or else a substitute that `restore_error` reads."""
        with contextlib.suppress(InvalidPayload):
            self.pack(error, "An error")
            return error
        return create_substitute_error(error, self.make_error_storable)

    def pack(self, value: Any, description: str) -> bytes:
        """Return `value` as MessagePack. Error messages refer to it as `description`.

        Raises:
            InvalidPayload: `value` contains something that would not be restored exactly.
            LimitExceeded: `value` is too large, is nested too deeply or contains itself.
        """
        try:
            data = ormsgpack.packb(self._encode_value(value, ()), option=_MSGPACK_OPTIONS)
        except _UnstorableValueError as error:
            raise InvalidPayload(sanitize_text(f"{description} can't be stored: {error}.")) from None
        except RecursionError:
            raise LimitExceeded(
                f"{description} is nested deeper than {limits.MAX_NESTING_DEPTH} levels, or contains itself."
            ) from None
        check_size(len(data), description, limits.MAX_STATE_BYTES)
        return data

    def _encode_value(self, value: Any, path: ValuePath) -> Any:
        cls = type(value)
        if cls is str:
            if not value.isascii() and value.encode("utf-8", "replace").decode() != value:
                raise _UnstorableValueError(path, "text with a lone surrogate is not valid Unicode")
            return value
        if cls in _NATIVE_TYPES or (cls is int and -(2**63) <= value < 2**64):
            return value
        if len(path) > limits.MAX_NESTING_DEPTH + 8:  # The channel and a `Send` add levels around a payload.
            raise RecursionError
        if (cls is list or cls is dict) and not value:
            return value
        if cls is list:
            return self._encode_list(value, path)
        if cls is dict and all(type(key) is str or (type(key) is int and abs(key) < 2**63) for key in value):
            return self._encode_dict(value, path)
        return self._encode_extension(value, cls, path)

    def _encode_list(self, values: Any, path: ValuePath) -> list[Any]:
        return [self._encode_value(item, (*path, index)) for index, item in enumerate(values)]

    def _encode_dict(self, values: Any, path: ValuePath) -> dict[Any, Any]:
        encoded = {}
        for key, item in values.items():
            # Most keys and items are stored as they are, and a call for each would double the cost of a message.
            encoded_key = key if type(key) is str and key.isascii() else self._encode_value(key, path)
            is_native = item is None or (type(item) is str and item.isascii())
            encoded[encoded_key] = item if is_native else self._encode_value(item, (*path, key))
        return encoded

    def _encode_extension(self, value: Any, cls: Any, path: ValuePath) -> Any:
        if isinstance(value, BaseModel):
            return self._encode_model(value, path)
        if cls in _LANGGRAPH_ENCODED_TYPES or (
            cls is getattr(sys.modules.get("numpy"), "ndarray", None) and not value.dtype.hasobject
        ):
            return encode_msgpack_extension(value)
        if cls is TextAccessor:  # The subclass of `str` that `message.text` returns.
            return self._encode_value(str(value), path)
        if cls is DeltaSnapshot:
            return _pack_extension(jsonplus.EXT_DELTA_SNAPSHOT, self._encode_value(value.value, path))
        if isinstance(value, SECRET_TYPES):
            raise _UnstorableValueError(
                path, "a secret must not be stored in a checkpoint; store its name and read it on use"
            )
        if cls is TzInfo:
            return encode_msgpack_extension(datetime.timezone(value.utcoffset(None)))
        name = self._get_allowed_name(cls, path)
        if isinstance(value, Exception):
            # `__reduce__` includes the arguments that are stored outside `args`, such as an OSError's file name.
            arguments = value.__reduce__()[1] if cls.__module__ == "builtins" else value.args
            return _pack_extension(
                jsonplus.EXT_CONSTRUCTOR_POS_ARGS,
                [*name, self._encode_list(arguments, path), self._encode_dict(vars(value), path)],
            )
        if isinstance(value, enum.Enum):
            return _pack_extension(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, [*name, self._encode_value(value.value, path)])
        if cls in (datetime.datetime, datetime.time) or is_named_tuple(cls):
            date_fields = ("year", "month", "day") if cls is datetime.datetime else ()
            fields = {field: getattr(value, field) for field in getattr(cls, "_fields", date_fields + _TIME_FIELDS)}
            return _pack_extension(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, [*name, self._encode_dict(fields, path)])
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            extra_attributes = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in fields}
            extra_attributes.pop("__orig_class__", None)
            return _pack_extension(
                jsonplus.EXT_CONSTRUCTOR_KW_ARGS,
                [*name, self._encode_dict(fields, path), self._encode_dict(extra_attributes, path)],
            )
        return _pack_extension(
            jsonplus.EXT_CONSTRUCTOR_POS_ARGS, [*name, *self._encode_constructor_arguments(value, cls, path)]
        )

    def _encode_constructor_arguments(self, value: Any, cls: Any, path: ValuePath) -> list[Any]:
        """Return the positional arguments of `cls`, followed by a `defaultdict`'s factory or a `Send`'s timeout."""
        if cls is collections.deque and value.maxlen is not None:
            return [[self._encode_list(value, path), value.maxlen]]
        if cls in _LIST_ENCODED_TYPES:
            return [[self._encode_list(value, path)]]
        if cls in _PAIR_ENCODED_TYPES:
            return [
                [
                    [
                        [self._encode_value(key, path), self._encode_value(item, (*path, str(key)))]
                        for key, item in value.items()
                    ]
                ]
            ]
        if cls in _TEXT_ENCODED_TYPES:
            return [[hex(value), 16] if cls is int else [str(value)]]
        if cls is collections.Counter:
            return [[self._encode_value(dict(value), path)]]
        if cls is collections.defaultdict:
            factory = value.default_factory
            return [[None, self._encode_value(dict(value), path)], factory and self._encode_type(factory, path)]
        if cls is bytearray:
            return [[bytes(value)]]
        if cls is Send:
            return [
                [value.node, self._encode_value(value.arg, (*path, "Send"))],
                self._encode_value(value.timeout, path),
            ]
        raise _UnstorableValueError(path, f"a value of the type {'.'.join(get_stored_name(cls))} is not serializable")

    def _encode_model(self, model: BaseModel, path: ValuePath) -> Any:
        cls, state = type(model), vars(model)
        generic = cls.__pydantic_generic_metadata__
        name = self._get_allowed_name(generic["origin"] or cls, path)
        fields = {field: state[field] for field in cls.__pydantic_fields__ if field in state}
        metadata: dict[str, Any] = {}
        if model.model_fields_set != fields.keys():
            metadata["set"] = sorted(model.model_fields_set)
        if model.__pydantic_private__:
            metadata["private"] = self._encode_dict(model.__pydantic_private__, path)
        if generic["origin"]:
            metadata["of"] = [self._encode_type(argument, path) for argument in generic["args"]]
        values = self._encode_dict(fields | (model.model_extra or {}), path)
        return _pack_extension(jsonplus.EXT_PYDANTIC_V2, [*name, values, "model_validate_json", metadata])

    def _get_allowed_name(self, cls: Any, path: ValuePath) -> ClassName:
        if isinstance(cls, type) and cls in self._names_by_class:
            return self._names_by_class[cls]
        name = get_stored_name(cls) if isinstance(cls, type) else ("", repr(cls))
        if self._classes_by_name.get(name) is not cls:
            raise _UnstorableValueError(
                path,
                f"the type {'.'.join(name).lstrip('.')} is not allowed in checkpoints. Use built-in types, "
                "or a Pydantic model, dataclass, enum or named tuple that the graph's factory defines, "
                "or that a module of the workspace defines or imports",
            )
        return name

    def _encode_type(self, annotation: Any, path: ValuePath) -> list[Any]:
        generic = getattr(annotation, "__pydantic_generic_metadata__", None)
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if generic and generic["origin"]:
            origin, arguments = generic["origin"], generic["args"]
        if origin is typing.Literal:
            return ["", "Literal", *self._encode_list(arguments, path)]
        name = ("", "|") if origin is types.UnionType else self._get_allowed_name(origin or annotation, path)
        return [*name, *(self._encode_type(argument, path) for argument in arguments)]

    # Decoding

    def unpack(self, data: bytes) -> Any:
        """Return the value that `data` encodes.

        Raises:
            InvalidPayload: `data` is malformed, names a class that is not allowed, or lacks a required field.
        """
        errors: list[Exception] = []

        def decode_extension(code: int, data: bytes) -> Any:
            try:
                return self._decode_extension(code, data, decode_bytes)
            except Exception as error:
                errors.append(error)  # ormsgpack replaces this exception with one that has no details.
                raise

        def decode_bytes(data: bytes) -> Any:
            return ormsgpack.unpackb(data, ext_hook=decode_extension, option=_MSGPACK_OPTIONS)

        try:
            return decode_bytes(data)
        except Exception as error:
            raise InvalidPayload(f"A checkpoint can't be loaded: {describe_error([*errors, error][0])}") from None

    def _decode_extension(self, code: int, data: bytes, decode_bytes: Any) -> Any:
        if code == jsonplus.EXT_NUMPY_ARRAY:
            return jsonplus.JsonPlusSerializer().loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        parts = decode_bytes(data)
        if code == jsonplus.EXT_DELTA_SNAPSHOT:
            return DeltaSnapshot(parts)
        cls, values, extra_parts = self._get_allowed_class(parts), parts[2], parts[3:]
        if issubclass(cls if isinstance(cls, type) else object, BaseModel):
            return self._decode_model(cls, values, extra_parts[1] if len(extra_parts) > 1 else {})
        if issubclass(cls if isinstance(cls, type) else object, Exception):
            return _decode_error(cls, values, extra_parts[0])
        if dataclasses.is_dataclass(cls) and not issubclass(typing.cast(type, cls), enum.Enum):
            return _decode_dataclass(cls, values | (extra_parts[0] if extra_parts else {}))
        if cls is Send:
            return Send(*values[:2], timeout=extra_parts[0] if extra_parts else None)
        if cls is collections.defaultdict:
            return cls(extra_parts[0] and self._decode_type(extra_parts[0]), values[1])
        if code == jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG:
            return cls(values)
        return cls(**values) if code == jsonplus.EXT_CONSTRUCTOR_KW_ARGS else cls(*values)

    def _get_allowed_class(self, parts: list[Any]) -> Any:
        name = (parts[0], parts[1])
        if name not in self._classes_by_name:
            raise InvalidPayload(f"it names {name[0]}.{name[1]}, which is not one of this workspace's types.")
        return self._classes_by_name[name]

    def _decode_type(self, parts: list[Any]) -> Any:
        if parts[:2] == ["", "Literal"]:
            return typing.Literal[tuple(parts[2:])]
        arguments = tuple(self._decode_type(part) for part in parts[2:])
        origin = self._get_allowed_class(parts)
        return origin[arguments] if arguments else origin

    def _decode_model(self, cls: Any, values: dict[str, Any], metadata: dict[str, Any]) -> Any:
        """Restore a model without validation. Its validators have already run, and a second run could change it."""
        if "of" in metadata:
            cls = cls[tuple(self._decode_type(argument) for argument in metadata["of"])]
        fields_set, state = set(metadata.get("set", values)), {}
        for name, field in cls.__pydantic_fields__.items():
            if name in values:
                state[name] = values.pop(name)
            elif field.is_required():
                raise InvalidPayload(f"{cls.__qualname__} has gained the field '{name}', which needs a default.")
            else:
                state[name] = field.get_default(call_default_factory=True, validated_data=state)
        extra = values if cls.model_config.get("extra") == "allow" else None
        model = cls.__new__(cls)
        model.__setstate__(
            {
                "__dict__": state,
                "__pydantic_fields_set__": fields_set & {*state, *(extra or ())},
                "__pydantic_extra__": extra,
                "__pydantic_private__": metadata.get("private", {}) if cls.__private_attributes__ else None,
            }
        )
        return model


def _pack_extension(code: int, parts: Any) -> ormsgpack.Ext:
    return ormsgpack.Ext(code, ormsgpack.packb(parts, option=_MSGPACK_OPTIONS))


def _decode_error(cls: Any, arguments: list[Any], state: dict[str, Any]) -> Any:
    """Restore an exception without its own `__init__`, whose parameters may differ from the stored `args`."""
    error = cls.__new__(cls, *arguments)
    next(base for base in cls.__mro__ if base.__module__ == "builtins").__init__(error, *arguments)
    vars(error).update(state)
    return error


def _decode_dataclass(cls: Any, values: dict[str, Any]) -> Any:
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name not in values:
            if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
                raise InvalidPayload(f"{cls.__qualname__} has gained the field '{field.name}', which needs a default.")
            values[field.name] = (
                field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            )
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance
