"""Parses durations such as `90s` and rates such as `10/s`."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from recibo_contracts import limits
from recibo_contracts.errors import UsageError

Duration = float | timedelta | str

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_NUMBER_REGEX = r"\d+(?:\.\d+)?|\.\d+"
_DURATION_PATTERN = re.compile(rf"\s*({_NUMBER_REGEX})\s*(ms|s|m|h|d|)\s*")
_RATE_PATTERN = re.compile(rf"\s*(\d{{1,9}})\s*/\s*({_NUMBER_REGEX})?\s*(ms|s|m|h|d|)\s*")


class NotADuration(UsageError, ValueError):
    """A duration or a rate is invalid. It is also a `ValueError`, so that Pydantic reports the field's path."""


def parse_duration(value: Duration) -> float:
    """Convert a duration to seconds.

    Args:
        value: A number of seconds, a `timedelta`, or a string with an optional unit: `ms`, `s`, `m`, `h` or `d`.

    Returns:
        The duration in seconds.

    Raises:
        NotADuration: `value` has another form, is negative, or exceeds ten years.
    """
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and (match := _DURATION_PATTERN.fullmatch(value)):
        seconds = float(match[1]) * _UNIT_SECONDS[match[2]]
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value  # An int may be too large for a float.
    else:
        raise NotADuration(
            f"{value!r} is not a duration. Use seconds, a timedelta, or a string such as '90s', '15m', '3d'."
        )
    if not 0 <= seconds <= limits.MAX_DURATION_SECONDS:
        raise NotADuration(f"The duration {value!r} is not between zero and ten years.")
    return float(seconds)


def parse_rate(rate: object) -> float:
    """Convert a rate to a count per second.

    Args:
        rate: A positive count and a period, such as `10/s` or `3/10s`.

    Returns:
        The count per second.

    Raises:
        NotADuration: `rate` has another form, or its period is shorter than 1 ms.
    """
    match = _RATE_PATTERN.fullmatch(str(rate))
    if not (match and int(match[1]) and (match[2] or match[3])):
        raise NotADuration(f"{rate!r} is not a rate. Write a count and a period, as in '10/s', '500/h' or '3/10s'.")
    period_seconds = parse_duration(f"{match[2] or 1}{match[3]}")
    if period_seconds < _UNIT_SECONDS["ms"]:
        raise NotADuration(f"The period of the rate {rate!r} must be at least 1ms.")
    return int(match[1]) / period_seconds


Seconds = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["number", "string"]})]
PositiveSeconds = Annotated[Seconds, Field(gt=0)]
Rate = Annotated[float, BeforeValidator(parse_rate), WithJsonSchema({"type": "string"})]
