"""Speeds up the five copies of `Runtime` and `ExecutionInfo` that LangGraph makes for each graph task.

With `dataclasses.replace` they take 6% of a step's CPU time. Two of them change nothing on a task's first attempt.
"""

import dataclasses
from typing import Any

from langgraph import runtime

_SETTERS_BY_CLASS: dict[type, dict[str, Any]] = {
    cls: {field.name: vars(cls)[field.name].__set__ for field in dataclasses.fields(cls)}
    for cls in (runtime.Runtime, runtime.ExecutionInfo)
}
"""The setter of each slot. Both classes are frozen, and their `__init__` only assigns the fields."""


def replace_fields(original: Any, /, **changes: Any) -> Any:
    """Return a value equal to `dataclasses.replace(original, **changes)`, which may be `original` itself."""
    setters = _SETTERS_BY_CLASS.get(type(original))
    if setters is None or not changes.keys() <= setters.keys():
        return dataclasses.replace(original, **changes)
    for name, value in changes.items():
        if getattr(original, name) is not value:
            break
    else:
        return original
    copy = object.__new__(type(original))
    for name, set_slot in setters.items():
        set_slot(copy, changes[name] if name in changes else getattr(original, name))
    return copy


PATCHES = ((runtime, "replace", replace_fields),)
