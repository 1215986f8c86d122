"""Describes the coroutine or thread that calls `record`, in terms that a replay reproduces.

A stored path includes the qualified name of each asyncio task's coroutine function. `test_hashed_function_names.py`
pins the names of Recibo's own.
"""

import asyncio
import datetime
import decimal
import enum
import itertools
import pathlib
import sys
import uuid
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from recibo._internal.sync_bridge import BLOCKING_TASK_NAME, calling_thread
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import SECRET_TYPES
from recibo_orchestrator.state.branches import Branch, list_branches_below
from recibo_platform.runtime.executors import THREAD_NAME

_LIBRARIES = frozenset({"langchain", "langchain_core", "langgraph", "recibo", "recibo_orchestrator"})
_SCALARS = (str, bytes, int, float, decimal.Decimal, uuid.UUID, datetime.date, enum.Enum, pathlib.PurePath)
_MAX_DEPTH = 3
_MAX_ITEMS = 20
_MAX_CHARACTERS = 1000


class CallerFingerprint(NamedTuple):
    """The fields are stored in this order."""

    path: str
    """A digest of the start order of its asyncio task and those above it. Empty for the node's own thread pool."""
    arguments: str
    """A digest of the arguments of the user's functions on its stack."""
    variables: str
    """A digest of all the local variables of those functions."""


def describe_caller(task_branch: Branch | None, salt: str) -> CallerFingerprint | None:
    """Return None for the coroutine or thread of the node itself, whose calls are sequential."""
    # A local variable with this function's own frame would be a reference cycle that retains the callers' variables.
    branches, frame = list_branches_below(task_branch), sys._getframe(1)
    # LangGraph runs the node's function in the first asyncio task that is an `ainvoke`.
    node_index = next((index for index, branch in enumerate(branches) if branch.function.endswith(".ainvoke")), -1)
    branches, has_path = branches[node_index + 1 :], True
    task = asyncio.current_task()
    if task and task.get_name() == BLOCKING_TASK_NAME and (thread := calling_thread.get()):
        branches, has_path = branches[:-1], thread.name == THREAD_NAME
        if has_path and not branches:
            return None
        frames = [*_iterate_user_frames(frame), *_iterate_user_frames(sys._current_frames().get(thread.ident or 0))]
    elif branches:
        frames = list(_iterate_user_frames(frame))
    else:
        return None
    arguments, variables = [], []
    for user_frame in frames:
        code = user_frame.f_code
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name, value in user_frame.f_locals.items():
            variables.append(summary := ascii(_summarize(value, _MAX_DEPTH)))
            if name in parameters:
                arguments.append(summary)
    path = hash_parts(*(f"{branch.function}/{branch.ordinal}" for branch in branches))[:12] if has_path else ""
    return CallerFingerprint(path, hash_parts(salt, *arguments)[:12], hash_parts(salt, *variables)[:12])


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def _iterate_user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Stop at the event loop, below which the frames belong to the process and not to the caller."""
    while frame and (module := frame.f_globals.get("__name__", "")) != "asyncio.events":
        if not _is_library(module):
            yield frame
        frame = frame.f_back


def _summarize(value: Any, depth: int) -> Any:
    """Return a bounded summary of `value` that has no memory address and runs none of the user's code."""
    if isinstance(value, str | bytes):
        return value[:_MAX_CHARACTERS], len(value)
    if isinstance(value, _SCALARS):
        return hex(value) if isinstance(value, int) else str(value)
    if not depth or isinstance(value, (*SECRET_TYPES, ModuleType)):
        return None
    if isinstance(value, dict):
        items = list(itertools.islice(value.items(), _MAX_ITEMS))
        return [(_summarize(key, 0), _summarize(item, depth - 1)) for key, item in items]
    if isinstance(value, list | tuple):
        return [_summarize(item, depth - 1) for item in value[:_MAX_ITEMS]]
    attributes = None if _is_library(type(value).__module__) else getattr(value, "__dict__", None)
    return _summarize(attributes, depth) if isinstance(attributes, Mapping) else None
