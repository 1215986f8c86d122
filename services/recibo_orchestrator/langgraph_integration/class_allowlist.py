"""The allowlist of classes that a checkpoint may reference, so that loading a checkpoint never imports a module."""

import contextlib
import dataclasses
import enum
import functools
import itertools
import types
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langgraph.graph import StateGraph
from langgraph.types import Command, Interrupt, Overwrite, TimeoutPolicy
from pydantic import BaseModel, RootModel

from recibo.contracts import Contract
from recibo.plans._graph_builder import PlanGraph
from recibo.plans.turns import Built
from recibo_contracts.errors import Failure, ReciboError
from recibo_contracts.serialization.type_hints import get_field_types, resolve_alias
from recibo_orchestrator.langgraph_integration.class_registry import ClassName, get_stored_name
from recibo_platform.config.user_imports import get_user_modules

_DEFAULT_CLASSES = (BaseMessage, Document, Command, Interrupt, Overwrite, TimeoutPolicy, Failure, ReciboError, Built)
_TYPES_WITHOUT_REFERENCES = frozenset({types.FunctionType, types.ModuleType, types.NoneType, str, int, dict, tuple})


def collect_allowed_classes(root: Path, graphs: Iterable[Any]) -> dict[ClassName, type]:
    """Return the allowed models, dataclasses, enums, named tuples and exceptions, by stored name.

    The search starts from the state schemas of `graphs`, from contracts, and from everything that the modules under
    `root` define or import. It follows type references and subclasses transitively.
    """
    roots: list[Any] = [*_DEFAULT_CLASSES, *graphs]
    for module in get_user_modules(root).values():
        roots += [value for value in vars(module).values() if type(value) not in _TYPES_WITHOUT_REFERENCES]
    pending = _find_nearest_classes(roots)
    visited: set[type] = set()
    allowed_classes: dict[ClassName, type] = {}
    while pending:
        if (cls := pending.pop()) not in visited:
            visited.add(cls)
            stored_name, declared_classes = _inspect_class(cls)
            pending += declared_classes
            if stored_name:
                allowed_classes[stored_name] = cls
                pending += _list_subclasses(cls)
    return allowed_classes


@functools.cache
def _inspect_class(cls: type) -> tuple[ClassName | None, list[type]]:
    """Return the stored name of `cls` if it is a data class, and the classes that its definition references.

    Each test mesh collects the allowlist again, and a provider's SDK adds thousands of annotations to evaluate.
    """
    return get_stored_name(cls) if is_data_class(cls) else None, _find_nearest_classes(_iterate_declared_types(cls))


def _find_nearest_classes(items: Iterable[Any]) -> list[type]:
    """Return the data classes and `TypedDict`s that `items` are or reference, without following their references."""
    pending, visited, classes = list(items), {}, []
    while pending:
        item = pending.pop()
        if id(item) not in visited:
            visited[id(item)] = item
            if not issubclass(type(item), type):
                pending += iterate_referenced_types(item)
            elif is_data_class(item) or _is_typed_dict(item):  # Another class may be unhashable.
                classes.append(item)
    return classes


def is_data_class(item: Any) -> bool:
    """Return whether `item` is a Pydantic model, dataclass, named tuple, or non-built-in enum or exception class."""
    if not isinstance(item, type) or typing.get_origin(item) or item in (BaseModel, RootModel):
        return False
    if issubclass(item, enum.Enum | Exception):
        return item.__module__ not in ("enum", "builtins")
    return issubclass(item, BaseModel) or dataclasses.is_dataclass(item) or is_named_tuple(item)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_typed_dict(cls: type) -> bool:
    return hasattr(cls, "__required_keys__")


def iterate_referenced_types(item: Any) -> Iterator[Any]:
    """Yield the types and graphs that `item`, which is a type, a contract or a graph, references directly."""
    yield from typing.get_args(item)
    if origin := typing.get_origin(item):
        yield origin
    elif isinstance(item, typing.NewType):
        yield item.__supertype__
    elif type(item).__name__ == "TypeAliasType":
        yield resolve_alias(item)
    elif isinstance(item, Contract):
        yield from (item.input.value_type, item.output.value_type)
    elif isinstance(item, StateGraph):
        yield from item.schemas
        yield from (node.runnable for node in item.nodes.values())
        yield from itertools.chain(*item.capabilities_by_node.values()) if isinstance(item, PlanGraph) else ()
    elif type(item).__name__ == "CompiledStateGraph":
        yield item.builder
        yield from (subgraph for _, subgraph in item.get_subgraphs())
    elif isinstance(item, type):
        yield from _list_subclasses(item) if is_data_class(item) else ()
        yield from _iterate_declared_types(item)


def _list_subclasses(cls: type[object]) -> list[type]:
    # A flow's input type is a subclass with the name of its state, and must not replace that state.
    return [subclass for subclass in cls.__subclasses__() if get_stored_name(subclass) != get_stored_name(cls)]


def _iterate_declared_types(cls: type) -> Iterator[Any]:
    """Yield the nested classes, the generic origin and the field types of a data class or a `TypedDict`."""
    if is_data_class(cls):
        yield from (member for member in vars(cls).values() if isinstance(member, type))
    elif not _is_typed_dict(cls):
        return
    if issubclass(cls, BaseModel):
        yield cls.__pydantic_generic_metadata__["origin"]
    with contextlib.suppress(TypeError):  # An annotation need not be a valid type.
        yield from get_field_types(cls).values()
