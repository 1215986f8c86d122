"""Decodes the lines of an export of calls, and reads their fields."""

import json
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

IDEMPOTENCY_KEY = "idempotency_key"


class ExportedCall(msgspec.Struct, gc=False):
    """The fields of `CallSummary` that a reconciliation needs. A payload's fractional numbers are decimals."""

    id: str
    kind: str | None
    state: str
    idempotency_key: str | None
    attempts: int
    reuses: str | None
    opened_at: str
    sent_at: str | None
    input: Any
    output: Any

    @property
    def was_sent(self) -> bool:
        has_attempt = self.attempts > 0 or self.state in ("completed", "in_doubt")
        return self.kind == "effect" and has_attempt and not self.reuses


_decoder = msgspec.json.Decoder(ExportedCall, float_hook=Decimal)


def decode_call(line: bytes) -> ExportedCall:
    try:
        call = _decoder.decode(line)
    except msgspec.DecodeError:  # Unlike `json`, msgspec rejects a payload with an unpaired surrogate or a NaN.
        call = msgspec.convert(json.loads(line, parse_float=Decimal), ExportedCall)
    if call.idempotency_key == call.id:
        call.idempotency_key = call.id  # Both are retained for each call, so they share one string.
    return call


def build_field_getter(field: str) -> Callable[[ExportedCall], Any]:
    """Return a function that reads `field` from a call, or returns None. A path without a prefix is in the input."""
    if field == IDEMPOTENCY_KEY:
        return operator.attrgetter(field)
    path = field.split(".")
    payload_name = path.pop(0) if path[0] in ("input", "output") else "input"

    def get_value(call: ExportedCall) -> Any:
        value = getattr(call, payload_name)
        for name in path:
            value = value.get(name) if type(value) is dict else None
        return value

    return get_value
