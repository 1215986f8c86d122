"""An operator's choice for a repeated request, as an element of the `released` column of its execution."""

from collections.abc import Iterable
from typing import Literal

type RepeatChoice = Literal["reuse", "release"]


def encode_choice(choice: RepeatChoice, call_id: str) -> str:
    """Return the column element for `choice`.

    The prefix distinguishes a choice from the column's plain call ids, which the nondeterminism check ignores.
    """
    return f"{choice}:{call_id}"


def list_reusing_call_ids(released: Iterable[str]) -> list[str]:
    prefix = encode_choice("reuse", "")
    return [element.removeprefix(prefix) for element in released if element.startswith(prefix)]
