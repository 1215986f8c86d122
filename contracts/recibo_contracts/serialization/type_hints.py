"""Inspects users' annotations, which may contain names that are defined later, imported lazily, or never defined."""

import contextlib
import inspect
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Container
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

UNDEFINED_NAME_ADVICE = "If the name is imported only under `TYPE_CHECKING`, use `lazy from ... import` instead."


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with its annotations as source text, so that an undefined name raises no `NameError`."""
    return inspect.signature(function, annotation_format=Format.STRING)


def get_hints(owner: Any) -> dict[str, Any]:
    """Return the type hints of a class or function. Each name that cannot be resolved stays a `ForwardRef`."""
    return typing.get_type_hints(owner, include_extras=True, format=Format.FORWARDREF)


def get_field_types(cls: Any) -> dict[str, Any]:
    """Return the field types of a Pydantic model, dataclass, named tuple or `TypedDict`, by field name."""
    if isinstance(cls, type) and issubclass(cls, BaseModel):
        complete_model(cls)
        return {name: field.annotation for name, field in cls.model_fields.items()}
    return typing.get_type_hints(cls, format=Format.FORWARDREF)


def complete_model(model: type[BaseModel]) -> None:
    """Resolve the fields whose types were undefined when `model` was created. Pydantic does so only on first use."""
    with contextlib.suppress(ImportError):  # A lazy import that fails raises again when the model is used.
        model.model_rebuild(raise_errors=False)


def resolve_alias(hint: Any) -> Any:
    """Return the value of an alias from a `type` statement. Any other `hint` is returned unchanged."""
    while isinstance(hint, typing.TypeAliasType):
        hint = call_evaluate_function(hint.evaluate_value, Format.FORWARDREF, owner=hint)
    return hint


def find_undefined_names(hint: Any) -> list[str]:
    """Return the source text of each unresolved `ForwardRef` in `hint`."""
    if isinstance(hint, ForwardRef):
        return [hint.__forward_arg__]
    return [name for argument in get_args(hint) for name in find_undefined_names(argument)]


def create_typed_dict(name: str, fields: dict[str, Any], required: Container[str]) -> Any:
    """Create a `TypedDict`. A field's own `Required` or `NotRequired` takes precedence over `required`."""
    create: Any = typing.TypedDict
    return create(name, {key: _add_qualifier(hint, key in required) for key, hint in fields.items()})


def _add_qualifier(hint: Any, required: bool) -> Any:
    inner = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if get_origin(inner) in (typing.Required, typing.NotRequired):
        return hint
    qualifier: Any = typing.Required if required else typing.NotRequired
    return qualifier[hint]
