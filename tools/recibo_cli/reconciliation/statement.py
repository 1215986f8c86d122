"""Finds the table in a delimited text file or a workbook, and returns its data rows."""

import csv
import functools
import io
import itertools
import re
import unicodedata
from array import array
from collections.abc import Collection, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from recibo_contracts.errors import InvalidPayload

MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t|"
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SPREADSHEET_DIGITS = 15
_MAX_SHARED_CELLS = 2**14
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\u200e\u200f\ufeff")
_TOTALS_LABEL = re.compile(
    r"((grand|sub|page|opening|closing|ending|beginning)[ -]?)?(totals?|totale|sum|summe|gesamt|balance|saldo|solde)"
    r"(\s*[:(].*)?",
    re.IGNORECASE,
)
_BALANCE_LABEL = re.compile(
    r"(opening|closing|ending|beginning|previous|new) balance|balance (brought|carried) forward"
    r"|(anfangs|end|schluss|alter |neuer )(saldo|kontostand)|(saldo|solde) (inicial|iniziale|initial|finale?)"
    r"|(ancien|nouveau) solde"
)

type _NumberedRows = Iterator[tuple[int, list[str]]]


class NumericCell(str):
    """A workbook's number. Its decimal separator is a point, and it has no thousands separator."""

    __slots__ = ()


@dataclass
class Statement:
    header: list[str]
    """The normalized name of each column."""
    line_numbers: MutableSequence[int] = field(default_factory=lambda: array("L"))
    rows: list[Sequence[str]] = field(default_factory=list)
    skipped_lines: list[int] = field(default_factory=list)
    """The totals, notes and repeated headers below the header."""

    def has_column(self, name: str) -> bool:
        return normalize_column_name(name) in self.header

    def get_column_index(self, name: str) -> int:
        if (column_count := self.header.count(normalize_column_name(name))) != 1:
            raise InvalidPayload(f"The statement has {column_count} columns named {name!r}, but needs exactly one.")
        return self.header.index(normalize_column_name(name))

    def list_cells(self, column_name: str) -> list[str]:
        index = self.get_column_index(column_name)
        return [row[index] for row in self.rows]

    def has_balance_label(self, row_index: int) -> bool:
        return any(_BALANCE_LABEL.fullmatch(normalize_text(cell).removesuffix(":")) for cell in self.rows[row_index])

    def retain_rows(self, column_name: str, value: str) -> None:
        """Remove the rows whose cell in the column `column_name` is not `value`."""
        expected = normalize_text(value)
        is_retained = [normalize_text(cell) == expected for cell in self.list_cells(column_name)]
        self.rows = list(itertools.compress(self.rows, is_retained))
        self.line_numbers = array("L", itertools.compress(self.line_numbers, is_retained))


def normalize_text(text: str) -> str:
    """Return `text` without differences in letter case, white space, typography and a spreadsheet's text markers."""
    result = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PUNCTUATION)
    result = " ".join(result.casefold().strip("\0").split())
    result = result[2:-1] if result.startswith('="') and result.endswith('"') else result.removeprefix("'")
    return text if result == text else result  # The caller retains `text`, so an equal copy would waste memory.


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", normalize_text(name))


def read_statement(
    path: Path, column_names: Collection[str], *, encoding: str | None = None, sheet: str | None = None
) -> Statement:
    """Read the table whose header has all of `column_names`. Raise `InvalidPayload` unless there is exactly one."""
    try:
        data = path.read_bytes()
        is_workbook = data.startswith(_WORKBOOK_SIGNATURES)
        tables = _read_sheets(data, sheet) if is_workbook else _split_text(_decode_text(data, encoding))
        required_names = set(map(normalize_column_name, column_names))
        headers = {name: _find_header(rows, required_names) for name, rows in tables.items()}
        found = [name for name, header in headers.items() if required_names <= set(map(normalize_column_name, header))]
        if not found:
            closest = max(headers.values(), key=lambda header: _rank_header(header, required_names), default=[])
            raise InvalidPayload(
                f"None of the first {MAX_TITLE_ROWS} rows of {path} has the columns {list(column_names)}. The closest "
                f"row has {closest[:30]}. Name the statement's columns with --key, --match and --amount."
            )
        if is_workbook and len(found) > 1:
            raise InvalidPayload(f"The sheets {found} of {path} all have the columns. Select one with --sheet.")
        table_name = max(found, key=lambda name: len(headers[name]))
        return _collect_rows(headers[table_name], tables[table_name], is_workbook=is_workbook)
    except (OSError, CalamineError, csv.Error) as error:
        raise InvalidPayload(f"Can't read the statement {path}: {error}") from None


def _decode_text(data: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InvalidPayload(f"Can't decode the statement with --encoding {encoding}: {error}") from None
    if (match := charset_normalizer.from_bytes(data, cp_isolation=_DETECTED_ENCODINGS, threshold=1).best()) is None:
        raise InvalidPayload("The statement is not UTF-8, UTF-16, Windows-1252 or a workbook. Pass --encoding.")
    return str(match)


def _split_text(text: str) -> dict[str, _NumberedRows]:
    """Return the rows for each delimiter. The delimiter of the table is the one with which its header is found."""
    data = text.removesuffix("\x1a").encode()

    def iterate_rows(delimiter: str) -> _NumberedRows:
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        # Without `strict`, an unclosed quote would silently consume the later rows.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line_number = 1
        try:
            for row in reader:
                yield line_number, row
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise csv.Error(f"a quoted cell in line {line_number} is malformed or not closed ({error}).") from None

    return {delimiter: iterate_rows(delimiter) for delimiter in _DELIMITERS}


def _read_sheets(data: bytes, selected_name: str | None) -> dict[str, _NumberedRows]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if selected_name is not None and selected_name not in workbook.sheet_names:
        raise InvalidPayload(f"The workbook has no sheet {selected_name!r}. Its sheets are {workbook.sheet_names}.")

    def iterate_rows(name: str) -> _NumberedRows:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows: Sequence[Sequence[object]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for line_number, row in enumerate(rows, 1):
            yield line_number, [cell if type(cell) is str else _format_cell(cell) for cell in row]

    visible_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    return {name: iterate_rows(name) for name in ([selected_name] if selected_name else visible_names)}


def _format_cell(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool):
        # A spreadsheet shows 15 digits of a double. Further digits are the rounding errors of its formulas.
        return NumericCell(f"{Decimal(f'{cell:.{_SPREADSHEET_DIGITS}g}'):f}")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _rank_header(row: Sequence[str], required_names: set[str]) -> tuple[int, int]:
    return len(required_names.intersection(map(normalize_column_name, row))), sum(map(bool, row))


def _find_header(rows: _NumberedRows, required_names: set[str]) -> list[str]:
    """Consume `rows` up to the first row that has `required_names`, and return it, or else the closest row."""
    closest: list[str] = []
    try:
        for _, row in itertools.islice(rows, MAX_TITLE_ROWS):
            if (rank := _rank_header(row, required_names))[0] == len(required_names):
                return row
            if rank > _rank_header(closest, required_names):
                closest = row
    except csv.Error:  # A wrong delimiter can make a quoted cell malformed.
        pass
    return closest


def _collect_rows(header: list[str], rows: Iterable[tuple[int, list[str]]], *, is_workbook: bool) -> Statement:
    statement = Statement(list(map(normalize_column_name, header)))
    column_count, named_count = len(header), sum(map(bool, statement.header))
    # Dates, payees and currencies repeat, so equal cells share one string. `typed` preserves each `NumericCell`.
    share_cell = functools.lru_cache(_MAX_SHARED_CELLS, typed=is_workbook)(lambda cell: cell)
    for line_number, row in rows:
        if len(row) != column_count or "" in row or " " in row or named_count <= 2:
            if not (filled_cells := [cell.strip() for cell in row if cell.strip()]):
                continue
            # A payee can be named Total, so a totals row must also have an empty cell, if the table has room for one.
            is_total = (len(filled_cells) < named_count or named_count <= 2) and _TOTALS_LABEL.fullmatch(
                filled_cells[0]
            )
            if is_total or (len(filled_cells) == 1 < named_count and (row[0].strip() or named_count > 2)):
                statement.skipped_lines.append(line_number)
                continue
            if not is_workbook and any(map(str.strip, row[column_count:])):
                raise InvalidPayload(
                    f"Line {line_number} of the statement has {len(row)} cells, but its header has {column_count}. "
                    "Quote each cell that contains the delimiter."
                )
            row += [""] * (column_count - len(row))
        if row == header:
            statement.skipped_lines.append(line_number)
        else:
            statement.line_numbers.append(line_number)
            statement.rows.append(tuple(map(share_cell, row)))
    return statement
