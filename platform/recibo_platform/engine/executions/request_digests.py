"""Decides whether a request repeats the one that is stored under its Idempotency-Key."""

import json
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.exact_json import RoundedFloat, has_rounded_float
from recibo_contracts.serialization.value_identity import compute_identity


def compute_request_digest(rounded_body: str, *values: Any) -> str:
    """Return `BODY:NUMBERS`, where `NUMBERS` covers the digits of `values` that `rounded_body` has lost.

    Format 1 stored only `BODY`. `NUMBERS` is empty if no digit was lost.
    """
    numbers = set(_list_rounded_numbers(list(values), ())) if any(map(has_rounded_float, values)) else None
    return f"{hash_parts(rounded_body)}:{compute_identity(numbers).digest if numbers else ''}"


def _list_rounded_numbers(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    """Keys are normalized, as they are in the key of a batch's line."""
    if isinstance(value, RoundedFloat):
        yield path, Decimal(value.literal)
    elif isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _list_rounded_numbers(member, (*path, unicodedata.normalize("NFD", str(key))))


def check_repeated_request(stored_digest: str, request_digest: str, execution_id: str) -> None:
    """Raise `InvalidPayload` unless both results of `compute_request_digest` are of the same body."""
    stored_body, has_numbers, stored_numbers = stored_digest.partition(":")
    body, _, numbers = request_digest.partition(":")
    message = f"This Idempotency-Key was used with another body, for execution {execution_id}."
    if has_numbers and stored_numbers != numbers:
        # This has its own code, because a batch treats `idempotency_key_reused` as the same input with other options.
        message += " A number has other digits. Use another key, or another batch name."
        raise InvalidPayload(message).with_problem_members(
            code="idempotency_key_number_mismatch", execution_id=execution_id
        )
    if stored_body != body:
        raise InvalidPayload(message).with_problem_members(code="idempotency_key_reused", execution_id=execution_id)


def check_repeated_signal(stored_payload: bytes, stored_format: int | None, payload: bytes) -> None:
    """Raise `InvalidPayload` unless the payloads are equal. Format 1 stored each number as its nearest double."""
    parse_float = Decimal if stored_format else float
    if json.loads(stored_payload, parse_float=parse_float) != json.loads(payload, parse_float=parse_float):
        raise InvalidPayload("This Idempotency-Key was used with another payload.").with_problem_members(
            code="idempotency_key_reused"
        )
