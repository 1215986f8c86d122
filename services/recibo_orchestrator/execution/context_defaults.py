"""Keeps the values that a context's `default_factory` functions returned, without storing a secret.

A value is stored only if its type or its factory shows that it is not a credential. Any other value stays in memory,
which keeps the execution from parking, unless its factory returns an equal value each time.
"""

import builtins
import dataclasses
import datetime
import dis
import enum
import itertools
import os
import random
import time
import types
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, SecretStr

from recibo_contracts import messages
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import compute_call_id
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.untracked_values import MAX_STORED_INTEGER
from recibo_orchestrator.loading.context_schema import list_default_factories
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_orchestrator.replay.protocols import CallRecorder
from recibo_orchestrator.state.execution_control import ExecutionControl

DIAGNOSTIC_NAME = "(context)"
_PUBLIC_TYPES = (type(None), bool, datetime.date, datetime.time, datetime.timedelta)
_CONSTRUCTORS = (str, int, float, round, list, dict, set, tuple, frozenset, SecretStr)
_GENERATORS = (
    *(uuid, uuid.uuid1, uuid.uuid4, uuid.uuid6, uuid.uuid7, time, time.time, time.time_ns, random.random),
    *(datetime, datetime.datetime, datetime.date, datetime.timedelta, datetime.timezone, datetime.UTC),
)
_ENVIRONMENT = (os.environ, os.getenv)


class ContextDefaults:
    def __init__(
        self, execution: ExecutionControl, flow: LoadedFlow, checkpointer: BufferedCheckpointer, calls: CallRecorder
    ) -> None:
        self._execution = execution
        self._flow = flow
        self._checkpointer = checkpointer
        self._calls = calls
        self._key = f"context/{execution.id}"
        self._has_unique_value = False
        self._reproducible: list[tuple[Callable[[], Any], Any]] = []

    @property
    def has_unstored_value(self) -> bool:
        """Whether a resume would lose a value, or a node's change to one."""
        try:
            return self._has_unique_value or any(factory() != value for factory, value in self._reproducible)
        except Exception:  # The user's factory and `__eq__` may raise anything.
            return True

    async def create_context(
        self, caller: str, caller_context: messages.CallerContext, *, strict: bool, is_resumed: bool
    ) -> Any:
        """Build the graph's context, with the default values that an earlier run of the execution stored."""
        execution, schema = self._execution, self._flow.context_schema
        factories = schema.find_default_factories(caller_context)
        if is_resumed:
            await self._checkpointer.aget_tuple({"configurable": {"thread_id": execution.conversation_id}})
        record = self._checkpointer.step_records.get(self._key) or {"values": {}, "unstored": []}
        restored = {name: value for name, value in record["values"].items() if name in factories}
        context = schema.build_context(caller, caller_context, strict=strict, defaults=restored)
        values, unstored = {}, []
        for name, factory in factories.items():
            value = getattr(context, name)
            if name in restored or self._is_storable(factory, value):
                values[name] = value
            elif _is_reproducible(factory):
                self._reproducible.append((factory, value))
            else:
                unstored.append(name)
        self._has_unique_value = bool(unstored)
        if values or unstored:
            self._checkpointer.set_execution_record(self._key, {"values": values, "unstored": unstored})
        if lost_names := record["unstored"]:
            message = (
                "The execution left its orchestrator's memory, so the default_factory of these context fields ran "
                "again. If a value must not change and is no secret, pass it in `context` or keep it in the state."
            )
            diagnostic_id = compute_call_id(execution.id, "record", DIAGNOSTIC_NAME, self._checkpointer.heads[""])
            self._calls.record_diagnostic(
                diagnostic_id, DIAGNOSTIC_NAME, "", {"recreated": lost_names, "message": message}
            )
        return context

    def _is_storable(self, factory: Any, value: Any) -> bool:
        is_small_integer = type(value) is int and abs(value) <= MAX_STORED_INTEGER
        is_generated = (
            isinstance(value, str | int | float | uuid.UUID)
            and _uses_only(factory, (*_GENERATORS, *_CONSTRUCTORS))
            and not _is_reproducible(factory)  # A literal in the factory may be a key.
        )
        if not (is_small_integer or is_generated or isinstance(value, (*_PUBLIC_TYPES, enum.Enum))):
            return False
        try:
            self._flow.serializer.pack(value, "A context's default")
        except InvalidPayload:
            return False
        return True


def _is_reproducible(factory: Any) -> bool:
    """Return whether `factory` builds its value from constants and environment variables alone."""
    if dataclasses.is_dataclass(factory) or (isinstance(factory, type) and issubclass(factory, BaseModel)):
        has_init_hook = hasattr(factory, "__post_init__") or getattr(factory, "__pydantic_post_init__", None)
        return not has_init_hook and all(map(_is_reproducible, list_default_factories(factory).values()))
    return _uses_only(factory, (*_ENVIRONMENT, *_CONSTRUCTORS))


def _uses_only(factory: Any, allowed: tuple[Any, ...]) -> bool:
    """Return whether `factory` is in `allowed`, or is a function that refers to nothing else."""
    is_plain = isinstance(factory, types.FunctionType) and not (factory.__code__.co_argcount or factory.__closure__)
    is_composed = is_plain and all(
        any(used is candidate for candidate in allowed) for used in _iterate_globals(factory)
    )
    return is_composed or any(factory is candidate for candidate in allowed)


def _iterate_globals(function: types.FunctionType) -> Iterator[Any]:
    for instruction, following in itertools.pairwise(dis.get_instructions(function)):
        if instruction.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(instruction.argval, getattr(builtins, instruction.argval, None))
            yield getattr(os, str(following.argval), None) if value is os else value
        elif instruction.opname == "IMPORT_NAME" or isinstance(instruction.argval, types.CodeType):
            yield None  # What an import or a nested function refers to is unknown.
