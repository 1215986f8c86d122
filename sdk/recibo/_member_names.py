"""Detects misspelled optional members of user-supplied objects.

This module is outside `recibo._internal` because `recibo.policies` imports it, and that package imports the policies.
"""

import difflib
import functools

_MIN_SIMILARITY = 0.85


def find_misspelled_member(instance: object, optional_members: tuple[str, ...]) -> str | None:
    """Return an error message if a member of `instance` resembles one of `optional_members` that it lacks.

    Without this check, a misspelled optional member would be silently ignored.
    """
    for name in dir(instance):
        if (intended_name := _find_closest_name(name, optional_members)) and not hasattr(instance, intended_name):
            class_name = (instance if isinstance(instance, type) else type(instance)).__name__
            return (
                f"{class_name}.{name} would be ignored. Did you mean '{intended_name}'? "
                "If not, start its name with '_'."
            )
    return None


@functools.lru_cache(maxsize=4096)
def _find_closest_name(name: str, candidates: tuple[str, ...]) -> str | None:
    matches = (
        () if name.startswith("_") else difflib.get_close_matches(name.lower(), candidates, n=1, cutoff=_MIN_SIMILARITY)
    )
    return matches[0] if matches else None
