"""Parses timestamps and durations on the command line."""

from datetime import UTC, datetime, timedelta

import typer

lazy from recibo_contracts.durations import NotADuration, parse_duration

_TIMESTAMP_EXAMPLES = "2027-01-31, 2027-01-31T09:00 or 2027-01-31T09:00Z"


def parse_duration_option(text: str) -> float:
    try:
        return parse_duration(text)
    except NotADuration:
        raise typer.BadParameter(f"{text!r} is not a duration of up to ten years, such as 90s, 15m or 3d.") from None


def parse_timestamp(text: str) -> datetime:
    """Parse an ISO 8601 timestamp. Without an offset it is in local time, like the times that commands print."""
    try:
        parsed = datetime.fromisoformat(text.strip())
        # `fold` changes the timestamp only in an hour that a daylight saving transition repeats or skips.
        if parsed.timestamp() != parsed.replace(fold=1).timestamp():
            raise typer.BadParameter(f"{text!r} is in a daylight saving transition. Add the offset, such as +01:00.")
        return parsed.astimezone(UTC)
    except ValueError, OverflowError:
        raise typer.BadParameter(f"{text!r} is not a time such as {_TIMESTAMP_EXAMPLES}.") from None


def parse_timestamp_or_age(text: str) -> datetime:
    """Parse a timestamp, or a duration before the current time.

    A duration requires a unit here, because `2027` is more likely a year than a number of seconds.
    """
    if text.rstrip().endswith(("s", "m", "h", "d")):
        return datetime.now(UTC) - timedelta(seconds=parse_duration_option(text))
    try:
        return parse_timestamp(text)
    except typer.BadParameter as error:
        raise typer.BadParameter(f"{error.message} For a relative time, write 15m, 2h or 7d.") from None
