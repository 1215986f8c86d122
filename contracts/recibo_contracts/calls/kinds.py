"""The kinds of call, and the table of their traits.

Code that treats several kinds alike reads `KIND_TRAITS`. Code that has a branch for each kind uses `match` with
`assert_never`. In both cases, mypy reports a new kind until it is handled.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, assert_never, get_args

CallKind = Literal["delegation", "effect", "question", "signal", "timer", "record", "child"]


@dataclass(frozen=True, slots=True, kw_only=True)
class KindTraits:
    """The properties that all calls of one kind have."""

    runs_on_worker: bool
    """The call is queued and a worker claims it. Its policy may require an approval first."""
    has_side_effects: bool
    """The call may change an external system, directly or through a child execution, so a replay must not repeat it."""
    can_be_in_doubt: bool
    """A failed or lost attempt may have been applied, so its outcome is `unknown` unless its handler reports more."""
    is_passive_wait: bool
    """The call waits for a time or a signal, and requests nothing from a worker, a child execution or a user."""


def _define_traits(kind: CallKind) -> KindTraits:
    """The table is a `match` statement because mypy does not check a dict literal for missing keys."""
    match kind:
        case "delegation":
            return KindTraits(runs_on_worker=True, has_side_effects=False, can_be_in_doubt=False, is_passive_wait=False)
        case "effect":
            return KindTraits(runs_on_worker=True, has_side_effects=True, can_be_in_doubt=True, is_passive_wait=False)
        case "child":
            return KindTraits(runs_on_worker=False, has_side_effects=True, can_be_in_doubt=False, is_passive_wait=False)
        case "signal" | "timer":
            return KindTraits(runs_on_worker=False, has_side_effects=False, can_be_in_doubt=False, is_passive_wait=True)
        case "question" | "record":
            return KindTraits(
                runs_on_worker=False, has_side_effects=False, can_be_in_doubt=False, is_passive_wait=False
            )
        case _:
            assert_never(kind)


KIND_TRAITS: Mapping[CallKind, KindTraits] = {kind: _define_traits(kind) for kind in get_args(CallKind)}
