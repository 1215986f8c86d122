"""Writes CSV that a spreadsheet can open without evaluating any text as a formula."""

import csv
import io
import operator
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec

BYTE_ORDER_MARK = "\ufeff".encode()
"""Without it, Excel decodes a file with the system's code page."""

# A spreadsheet whose delimiter is a semicolon or a tab ignores the quotes, and can start a cell inside the text.
_CELL_START = re.compile(r'(^|[;\t\r\n])([\s"\x00-\x1f\ufeff]*)([-=+@\uff0d\uff1d\uff0b\uff20]?)')


def encode_csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    """Return RFC 4180 rows in UTF-8. An apostrophe precedes text that a spreadsheet would evaluate.

    All rows must have the same length.
    """
    buffer = io.StringIO()
    columns = map(_format_column, zip(*rows, strict=True))
    csv.writer(buffer).writerows(zip(*columns, strict=True))
    return buffer.getvalue().encode(errors="backslashreplace")


def _format_column(values: Sequence[Any]) -> Iterable[object]:
    """Format a column of one type at once, because a function call for each cell costs more than writing the cell."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types <= {int, bool} or (value_types == {str} and _is_plain_text(list(filter(None, values)))):
        return values
    if value_types == {datetime}:
        return [text and text.replace("Z", "+00:00") for text in msgspec.to_builtins(values)]
    return map(_format_cell, values)


def _is_plain_text(texts: list[str]) -> bool:
    """Return True only if none of the non-empty `texts` needs an escape."""
    first_characters, joined_text = set(map(operator.itemgetter(0), texts)), "".join(texts)
    has_plain_starts = all(character.isalnum() or character in "{[" for character in first_characters)
    return has_plain_starts and joined_text.isprintable() and ";" not in joined_text


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return _CELL_START.sub(_escape_formula, value)
    if isinstance(value, datetime):
        return value.isoformat()
    return f"{value:f}" if isinstance(value, Decimal) else value


def _escape_formula(match: re.Match[str]) -> str:
    separator, padding, formula_sign = match.groups()
    return f"{separator}{padding}'{formula_sign}" if formula_sign else match[0]
