"""Stored names for the data classes that a graph's factory defines, which have no import path."""

import asyncio
import contextvars
import functools
import gc
import sys
import threading
import types
from typing import Any

from langgraph.store.base import BaseStore

from recibo_orchestrator.langgraph_integration.class_allowlist import is_data_class, iterate_referenced_types
from recibo_orchestrator.langgraph_integration.class_registry import ClassName, get_stored_name

_CODE_TYPES = (types.ModuleType, types.FrameType, types.CodeType)
_PROCESS_STATE_TYPES = (asyncio.AbstractEventLoop, asyncio.Future, contextvars.Context, threading.Thread, BaseStore)
"""A run's open connections and its Store refer to these, and through them to the graphs of other executions."""


def name_run_classes(graph: Any, allowed: dict[ClassName, type]) -> dict[ClassName, type]:
    """Like `name_local_classes`, for a graph that was built for one run."""
    return name_local_classes(graph, allowed, (*_CODE_TYPES, *_PROCESS_STATE_TYPES))


def name_local_classes(
    graph: Any, allowed: dict[ClassName, type], skipped_types: tuple[type, ...] = _CODE_TYPES
) -> dict[ClassName, type]:
    """Return the local classes that `graph` refers to, by names that are the same in every process.

    A function that runs twice defines two classes of one name. Later ones get a numeric suffix, in definition order.
    """
    classes_by_name: dict[ClassName, type] = {}
    for cls in sorted(_find_local_classes(graph, skipped_types), key=_get_definition_order):
        module, name = stored_name = get_stored_name(cls)
        suffix = 1
        while stored_name in classes_by_name or (stored_name in allowed and _is_importable(allowed[stored_name])):
            suffix += 1
            stored_name = module, f"{name}#{suffix}"
        classes_by_name[stored_name] = cls
    return classes_by_name


def _find_local_classes(graph: Any, skipped_types: tuple[type, ...]) -> list[type]:
    """Follow attributes, containers and closures. `skipped_types` and importable classes end the search."""
    pending, visited, local_classes = [graph], {}, []
    while pending:
        item = pending.pop()
        if id(item) in visited or issubclass(type(item), skipped_types):
            continue
        visited[id(item)] = item
        if type(item) is types.FunctionType:
            pending += (item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item))
        elif not issubclass(type(item), type):
            pending += [
                referent for referent in gc.get_referents(item) if type(referent) not in (str, int, float, bytes)
            ]
        elif not _is_importable(item):
            pending += (*iterate_referenced_types(item), *item.__bases__)
            pending += [member for member in vars(item).values() if type(member) is types.FunctionType]
            if is_data_class(item) and not getattr(item, "__pydantic_generic_metadata__", {}).get("origin"):
                local_classes.append(item)
    return local_classes


def _is_importable(cls: type) -> bool:
    module: Any = sys.modules.get(cls.__module__)
    path = cls.__qualname__.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, "__dict__", {}).get(name), path, module) is cls


def _get_definition_order(cls: type) -> tuple[list[ClassName], list[int]]:
    """Return a sort key for `cls`. It relies on `__subclasses__`, which lists classes in definition order."""
    ancestors = [(child, child.__bases__[0]) for child in reversed(cls.__mro__[:-1])]
    return [get_stored_name(ancestor) for ancestor in cls.__mro__], [
        list(map(id, type.__subclasses__(base))).index(id(child)) for child, base in ancestors
    ]
