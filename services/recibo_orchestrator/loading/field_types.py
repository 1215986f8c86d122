"""Selects the types with which the fields of a graph's input and context are decoded from JSON."""

import typing
from collections.abc import Sequence
from typing import Annotated, Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.graph import add_messages
from pydantic import Field, PlainValidator, PydanticUserError, TypeAdapter, WithJsonSchema

from recibo_contracts.serialization.type_hints import find_undefined_names, resolve_alias

_MESSAGE_FORMATS = 'text, a pair of role and text, or an object such as {"role": "user", "content": "Hi"}'


def _parse_messages(value: Any) -> list[BaseMessage]:
    messages = []
    for number, message in enumerate(value if isinstance(value, list) else [value], 1):
        try:
            messages += convert_to_messages([message])
        except Exception:  # LangChain raises many exception types, and their text includes the message.
            raise ValueError(f"message {number} is not {_MESSAGE_FORMATS}") from None
    return messages


MessagesInput = Annotated[
    Any, PlainValidator(_parse_messages), WithJsonSchema({"description": f"Messages, each {_MESSAGE_FORMATS}."})
]


def is_message_list_type(annotation: Any) -> bool:
    annotation = resolve_alias(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return any(metadata is add_messages for metadata in arguments[1:]) or is_message_list_type(arguments[0])
    if origin in (typing.Required, typing.NotRequired):
        return is_message_list_type(arguments[0])
    return origin in (list, Sequence) and any(map(_is_message_type, arguments))


def _is_message_type(annotation: Any) -> bool:
    annotation = resolve_alias(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None:
        return isinstance(annotation, type) and issubclass(annotation, BaseMessage)
    if origin is Annotated:
        return _is_message_type(arguments[0])
    return origin in (typing.Union, type(int | str)) and all(map(_is_message_type, arguments))


def resolve_input_field_type(annotation: Any) -> Any:
    """Return the type that validates a field with `annotation`, or `Any` if Pydantic does not support it."""
    if is_message_list_type(annotation):
        return MessagesInput
    if find_undefined_names(annotation):
        return Any
    inner_type = (
        typing.get_args(annotation)[0]
        if typing.get_origin(annotation) in (typing.Required, typing.NotRequired)
        else annotation
    )
    try:
        TypeAdapter(inner_type).json_schema()
    except PydanticUserError, ImportError:
        return Any
    return annotation


def build_message_field_overrides(model: Any) -> dict[str, Any]:
    """Return the namespace for a subclass of `model` that redeclares its message fields to accept JSON."""
    fields = {
        name: field for name, field in model.model_fields.items() if is_message_list_type(field.rebuild_annotation())
    }
    create_field: Any = Field  # Its overloads take a default or a factory, and here one of them is unset.
    defaults = {
        name: create_field(field.default, default_factory=field.default_factory, alias=field.alias)
        for name, field in fields.items()
    }
    return {"__annotations__": dict.fromkeys(fields, MessagesInput), **defaults}
