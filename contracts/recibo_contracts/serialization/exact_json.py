"""Parses and writes JSON without losing a duplicate key or a digit."""

import json
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn, Self

from recibo_contracts.errors import sanitize_text
from recibo_contracts.ids import generate_token

_NUMBER_CLASSES = bytes.maketrans(b"123456789.E", b"0000000000e")
_DOUBLE_DIGITS = 15
"""A double preserves every decimal number of up to this many significant digits."""


class DuplicateKeyError(ValueError):
    """An object has two members of one name, and JSON doesn't define which of them counts."""


class RoundedFloat(float):
    """The nearest double to a JSON number that no double represents, with the original number in `literal`."""

    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __getnewargs__(self) -> tuple[Any]:
        return (self.literal,)


def parse_float(literal: str) -> float:
    """Return a `RoundedFloat` if the float's shortest form has another value than `literal`."""
    number = float(literal)
    if (shortest := repr(number)) == literal:
        return number
    try:
        exact = Decimal(literal)
    except InvalidOperation:
        raise ValueError("a number's exponent is out of range") from None
    if Decimal(shortest) == exact:
        return number
    # YAML allows `.5` and `5.`, so the literal is normalized. Without a point or an exponent it would be an integer.
    normalized = str(exact)
    return RoundedFloat(f"{normalized}.0" if normalized.lstrip("-").isdigit() else normalized)


def may_be_rounded(number: float) -> bool:
    """Return whether `number`, written with at least two decimal places, has more digits than a double preserves."""
    return abs(number) >= 10 ** (_DOUBLE_DIGITS - 2) or float(f"{number:.{_DOUBLE_DIGITS}g}") != number


def may_have_rounded_float(data: bytes | str) -> bool:
    """Return False if a double represents every number in `data`. This scan is much faster than parsing."""
    classes = (data.encode(errors="replace") if isinstance(data, str) else data).translate(_NUMBER_CLASSES)
    return b"0" * (_DOUBLE_DIGITS + 1) in classes or b"0e-000" in classes


def parse_json(data: bytes | str, *, allow_inf_nan: bool = False) -> Any:
    """Parse JSON from outside Recibo. Raise `DuplicateKeyError`, or another `ValueError` for invalid JSON."""
    encoding = "" if isinstance(data, str) else json.detect_encoding(data)
    text = data if isinstance(data, str) else data.decode(encoding, "surrogatepass")
    return json.loads(
        text,
        object_pairs_hook=_build_object,
        parse_float=parse_float if may_have_rounded_float(data if encoding == "utf-8" else text) else None,
        parse_constant=None if allow_inf_nan else _reject_constant,
    )


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DuplicateKeyError(sanitize_text(f"the key {key[:200]!r} appears twice in one object. Keep one."))
    return members


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}.")


def replace_rounded_floats(value: Any, replace: Callable[[RoundedFloat], Any] = float) -> Any:
    """Return a copy of a JSON value with `replace(number)` for each `RoundedFloat`."""
    if type(value) is dict:
        return {key: replace_rounded_floats(member, replace) for key, member in value.items()}
    if type(value) is list:
        return [replace_rounded_floats(item, replace) for item in value]
    return replace(value) if type(value) is RoundedFloat else value


def has_rounded_float(value: Any) -> bool:
    if type(value) is dict:
        return any(map(has_rounded_float, value.values()))
    if type(value) is list:
        return any(map(has_rounded_float, value))
    return type(value) is RoundedFloat


def encode_exactly(value: Any, encode: Callable[[Any], bytes]) -> bytes:
    """Return `encode(value)`, in which each `RoundedFloat` is written as its original number."""
    data = encode(value)  # It rejects cycles and excessive nesting before the recursive functions run.
    if not has_rounded_float(value):
        return data
    # No JSON encoder here can write a raw number, so each one passes through as a string with a random prefix.
    prefix = generate_token()
    data = encode(replace_rounded_floats(value, lambda number: prefix + number.literal))
    return re.sub(rb'"%b([^"]+)"' % re.escape(prefix).encode(), rb"\1", data)
