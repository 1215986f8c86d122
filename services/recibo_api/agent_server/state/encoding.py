"""Encodes a page of states, which repeat most of their messages, without encoding each message for every state."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json


def encode_states(states: Iterable[Mapping[str, Any]]) -> bytes:
    """Return a JSON array. Equal items of the lists in `values` are shared objects, so their identity is their key."""
    encoded_items: dict[int, bytes] = {}

    def iterate_parts(value: Any, depth: int) -> Iterator[bytes]:
        if type(value) is list and depth == 2:
            encoded_items.update({id(item): to_json(item) for item in value if id(item) not in encoded_items})
            yield from (b"[", b",".join([encoded_items[id(item)] for item in value]), b"]")
        elif type(value) is dict and value and depth < 2:
            for index, (name, member) in enumerate(value.items()):
                yield from (b"," if index else b"{", to_json(name), b":")
                yield from iterate_parts(member, depth + 1)
            yield b"}"
        else:
            yield to_json(value)

    parts = [b"["]
    for index, state in enumerate(list(states)):  # The list keeps each item alive, so no id is reused.
        parts += (b"," if index else b"", *iterate_parts(state, 0))
    return b"".join([*parts, b"]"])
