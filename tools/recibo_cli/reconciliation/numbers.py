"""Parses a column of amounts exactly. The whole column has one decimal separator, which is never guessed."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Literal

from recibo_cli.reconciliation.statement import NumericCell
from recibo_contracts.errors import InvalidPayload

type DecimalSeparator = Literal[".", ","]

_PLAIN_AMOUNT = re.compile(r"-?[0-9]+\.[0-9]{1,2}")
_CURRENCY = r"(?:(?-i:[A-Z]{3})|[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|kr\.?|zł|Kč|Fr\.?|Rs\.?)"
_AMOUNT = re.compile(
    rf"'?(?P<prefix>[-+( ]*{_CURRENCY}?[-+( ]*)(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)"
    rf"(?P<exponent>E[-+]?[0-9]{{1,2}})?(?P<suffix>[-) ]*{_CURRENCY}?[-) ]*)(?P<side>CR|DR)?",
    re.IGNORECASE,
)
_SYMBOLS = str.maketrans("\u2212\u2013\u2019", "--'")
# The groups of two digits are those of the Indian numbering system.
_INTEGER = r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[G' ][0-9]{3})+|[1-9][0-9]?(?:G[0-9]{2})+G[0-9]{3})"
_DIGIT_PATTERNS: dict[DecimalSeparator, re.Pattern[str]] = {
    ".": re.compile(_INTEGER.replace("G", ",") + r"(?:\.[0-9]+)?"),
    ",": re.compile(_INTEGER.replace("G", r"\.") + r"(?:,[0-9]+)?"),
}
_TRANSLATIONS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}

multiply_exactly = Context(prec=MAX_PREC).multiply


def parse_numbers(
    cells: Sequence[str], line_numbers: Sequence[int], column_name: str, separator: DecimalSeparator | None
) -> list[Decimal | None]:
    """Return the number in each cell, or None for a cell that has none.

    Raises:
        InvalidPayload: The cells use both decimal separators, contradict `separator`, or don't determine one.
    """

    def describe_cell(index: int) -> str:
        return f"{cells[index]!r} in line {line_numbers[index]}"

    numbers: list[Decimal | None] = []
    evidence: dict[DecimalSeparator, int] = {}
    ambiguous: dict[int, dict[DecimalSeparator, Decimal]] = {}
    for index, cell in enumerate(cells):
        if type(cell) is NumericCell:
            numbers.append(Decimal(cell))
        elif _PLAIN_AMOUNT.fullmatch(cell):
            numbers.append(Decimal(cell))
            evidence.setdefault(".", index)
        else:
            readings = _list_readings(cell)
            numbers.append(next(iter(readings.values()), None))
            if len(readings) == 1:
                evidence.setdefault(next(iter(readings)), index)
            elif readings and readings["."] != readings[","]:
                ambiguous[index] = readings
    if separator and (other_index := evidence.get("," if separator == "." else ".")) is not None:
        raise InvalidPayload(
            f"The column {column_name!r} has {describe_cell(other_index)}, but --decimal-separator is {separator!r}."
        )
    if len(evidence) > 1:
        examples = " and ".join(map(describe_cell, evidence.values()))
        raise InvalidPayload(
            f"The column {column_name!r} has two decimal separators: {examples}. "
            "Export the statement with one number format."
        )
    for index, readings in ambiguous.items():
        if not (separator or evidence):
            raise InvalidPayload(
                f"The column {column_name!r} has {describe_cell(index)}, which is {readings['.']} or {readings[',']}. "
                "Pass --decimal-separator . or --decimal-separator ,"
            )
        numbers[index] = readings[separator or next(iter(evidence))]
    return numbers


@functools.lru_cache(maxsize=100_000)
def _list_readings(cell: str) -> dict[DecimalSeparator, Decimal]:
    """Return the value of `cell` for each decimal separator with which it is valid."""
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_SYMBOLS)
    if not (match := _AMOUNT.fullmatch(text.strip())):
        return {}
    affixes, digits = match["prefix"] + match["suffix"], match["digits"]
    sign_count = affixes.count("-") + affixes.count("(") + ((match["side"] or "").upper() == "DR")
    if sign_count > 1 or affixes.count("(") != affixes.count(")"):
        return {}
    return {
        separator: Decimal(f"{'-' * sign_count}{digits.translate(_TRANSLATIONS[separator])}{match['exponent'] or ''}")
        for separator, pattern in _DIGIT_PATTERNS.items()
        if pattern.fullmatch(digits)
    }
