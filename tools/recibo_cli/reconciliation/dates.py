"""Parses a column of dates. The whole column has one order of day, month and year, which is never guessed."""

import contextlib
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Literal

from dateutil import parser

from recibo_contracts.errors import InvalidPayload

type DateOrder = Literal["dmy", "mdy", "ymd"]

_ORDERS = ("dmy", "mdy", "ymd")
_TIME_SUFFIX = re.compile(r"(?:(?<=[0-9])T|,? +(?:at )?)[0-9]{1,2}:[0-9]{2}.*")
_NUMERIC_DATE = re.compile(r"([0-9]{1,4})[-/. ]+([0-9]{1,2})[-/. ]+([0-9]{1,4})\.?")
_SERIAL_DATE = re.compile(r"([0-9]{5})(?:[.,][0-9]+)?")
_SERIAL_EPOCH = date(1899, 12, 30)
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
"""dateutil takes a missing part from its default, so an incomplete date gives two different results."""


def parse_dates(
    cells: Sequence[str], line_numbers: Sequence[int], column_name: str, order: DateOrder | None
) -> list[date | None]:
    """Return the date in each cell, without its time, or None for a cell that has none.

    Raises:
        InvalidPayload: The cells use several orders, contradict `order`, or don't determine one.
    """
    texts = [_TIME_SUFFIX.sub("", " ".join(cell.split())) for cell in cells]

    def describe_cell(text: str) -> str:
        return f"The column {column_name!r} has {text!r} in line {line_numbers[texts.index(text)]}"

    readings_by_text = {text: readings for text in dict.fromkeys(texts) if (readings := _list_readings(text))}
    orders: list[str] = [order] if order else list(_ORDERS)
    for text, readings in readings_by_text.items():
        if not (remaining_orders := [candidate for candidate in orders if candidate in readings]):
            raise InvalidPayload(
                f"{describe_cell(text)}, but {'--date-order is' if order else 'the earlier dates have the order'} "
                f"{' or '.join(orders)}. Export the statement with one date format."
            )
        orders = remaining_orders
    for text, readings in readings_by_text.items():
        if len(dates := {readings[candidate] for candidate in orders}) > 1:
            raise InvalidPayload(
                f"{describe_cell(text)}, which is {' or '.join(map(str, sorted(dates)))}. "
                f"Pass --date-order {' or '.join(orders)}."
            )
    return [readings_by_text[text][orders[0]] if text in readings_by_text else None for text in texts]


def _list_readings(text: str) -> dict[str, date]:
    """Return the date in `text` for each order with which it is valid."""
    match = _NUMERIC_DATE.fullmatch(text)
    if not match or len(match[1]) == 4:
        parsed = _parse_unambiguous_date(text)
        return dict.fromkeys(_ORDERS, parsed) if parsed else {}
    readings = {}
    for order in _ORDERS:
        parts = dict(zip(order, match.groups(), strict=True))
        with contextlib.suppress(ValueError):
            year_format = "%Y" if len(parts["y"]) == 4 else "%y"
            readings[order] = date.strptime("{y} {m} {d}".format_map(parts), f"{year_format} %m %d")
    return readings


def _parse_unambiguous_date(text: str) -> date | None:
    """Parse a date that starts with its year, names its month, or is a spreadsheet's serial number."""
    with contextlib.suppress(ValueError, OverflowError):
        if match := _NUMERIC_DATE.fullmatch(text):
            return date(*map(int, match.groups()))
        if match := _SERIAL_DATE.fullmatch(text):
            return _SERIAL_EPOCH + timedelta(days=int(match[1]))
        if not any(map(str.isalpha, text)):
            return date.fromisoformat(text)
        first, second = (parser.parse(text, default=default, dayfirst=True).date() for default in _DEFAULTS)
        return first if first == second else None
    return None
