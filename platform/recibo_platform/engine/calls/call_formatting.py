"""Formats a call for the message of an `Attention`, which is stored unencrypted."""

import json
from typing import Any

from recibo_contracts.serialization.codec import Codec, format_preview
from recibo_platform.encryption.keyring import keyring


def format_input(input: bytes) -> str:
    return "an encrypted input" if keyring.active_key_prefix else format_preview(input)


def format_call(name: str, input: bytes) -> str:
    return f"'{name}' with {format_input(input)}"


def format_input_difference(codec: Codec[Any] | None, first_input: bytes, second_input: bytes) -> str:
    """Return a sentence, with a leading space, that names the top-level fields that differ, or an empty string.

    Only fields that the type of `codec` declares are named, because the keys of a mapping may be confidential.
    """
    try:
        first, second = json.loads(first_input, parse_float=str), json.loads(second_input, parse_float=str)
    except ValueError:  # The input is no longer stored.
        return ""
    if codec is None or not (isinstance(first, dict) and isinstance(second, dict)):
        return ""
    declared_fields = json.loads(codec.serialization_schema.text).get("properties", ())
    names = [f"'{name}'" for name in declared_fields if first.get(name) != second.get(name)]
    return f" The inputs differ in {', '.join(names)}." if names else ""
