"""Statements are read as banks and spreadsheets save them, and an ambiguous one is rejected."""

import zipfile
from datetime import date
from decimal import Decimal

import pytest

from recibo_cli.reconciliation.dates import parse_dates
from recibo_cli.reconciliation.numbers import parse_numbers
from recibo_cli.reconciliation.statement import read_statement
from recibo_contracts.errors import InvalidPayload

TABLE = "Vendor,Amount,Note\nMüller,12.50,\nTotal Energies,3.00,fuel\n"
SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIP_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def read_bytes(tmp_path, data, **options):
    (file := tmp_path / "statement").write_bytes(data)
    return read_statement(file, ["vendor", "amount"], **options)


@pytest.mark.parametrize(
    "data",
    [
        *(TABLE.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(TABLE.replace(",", delimiter).encode() for delimiter in (";", "\t", "|", ", ")),
        *(TABLE.replace("\n", newline).encode() for newline in ("\r\n", "\r", "\n\n,,\n")),
        f'sep=,\n"Account 1, January"\n\n{TABLE.replace("Amount", " AMOUNT ")}'.encode(),
        f"{TABLE}Vendor,Amount,Note\nGrand total:,15.50,\nPrinted on Monday\n".encode(),
    ],
)
def test_a_table_has_the_same_rows_in_each_format(tmp_path, data):
    statement = read_bytes(tmp_path, data)
    assert (statement.list_cells("vendor"), statement.list_cells("amount")) == (
        ["Müller", "Total Energies"],
        ["12.50", "3.00"],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Payee,Amount\nA,1\n", r"closest row has \['Payee', 'Amount'\]"),
        ("", "None of the first 100 rows"),
        ("Vendor,Amount\nA,1,200.00\n", "Line 2 of the statement has 3 cells"),
        ('Vendor,Amount\nA,"1\nB,2\n', "not closed"),
        ('Vendor,Amount,Note\nA,1,"open\nB,2,', "not closed"),
        ("Vendor,Amount,amount\nA,1,2\n", "2 columns named 'amount'"),
    ],
)
def test_a_malformed_table_is_rejected(tmp_path, text, message):
    with pytest.raises(InvalidPayload, match=message):
        read_bytes(tmp_path, text.encode()).list_cells("amount")


def test_a_table_of_two_columns_loses_its_total_but_not_a_row_without_a_key(tmp_path):
    statement = read_bytes(tmp_path, b"Vendor,Amount\nA,1\n,2\nTotal,3\n")
    assert (statement.rows, statement.skipped_lines) == ([("A", "1"), ("", "2")], [4])


def write_workbook(path, rows_by_sheet):
    def format_cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    sheets = "".join(f'<sheet name="{name}" sheetId="1" r:id="{name}"/>' for name in rows_by_sheet)
    relationships = "".join(
        f'<Relationship Id="{name}" Type="{RELATIONSHIP_NAMESPACE}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in rows_by_sheet
    )
    with zipfile.ZipFile(path, "w") as archive:
        root = f'<Relationship Id="r" Type="{RELATIONSHIP_NAMESPACE}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        namespaces = f'xmlns="{SPREADSHEET_NAMESPACE}" xmlns:r="{RELATIONSHIP_NAMESPACE}"'
        archive.writestr("xl/workbook.xml", f"<workbook {namespaces}><sheets>{sheets}</sheets></workbook>")
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>")
        for name, rows in rows_by_sheet.items():
            data = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")


def test_a_workbooks_numbers_are_exact_and_unambiguous(tmp_path):
    rows = [["January"], ["Vendor", "Amount"], [1017, 0.1 + 0.2], ["B", 1.234]]
    write_workbook(file := tmp_path / "statement.xlsx", {"cover": [["Bank"]], "january": rows})
    statement = read_statement(file, ["vendor"])
    assert (statement.list_cells("vendor"), list(statement.line_numbers)) == (["1017", "B"], [3, 4])
    assert parse_numbers(statement.list_cells("amount"), [3, 4], "amount", None) == [Decimal("0.3"), Decimal("1.234")]
    write_workbook(file, {"january": rows, "february": rows[:3]})
    with pytest.raises(InvalidPayload, match="Select one with --sheet"):
        read_statement(file, ["vendor"])
    assert len(read_statement(file, ["vendor"], sheet="february").rows) == 1


def parse_column(parse, cells, option=None):
    return parse(cells, range(2, len(cells) + 2), "column", option)


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        ("1234.5", ["1234.50", "1,234.50", "1.234,50", "1 234,50", "1\u202f234,5", "1'234.50", "+1234,5", "1.2345E3"]),
        ("1234.5", ["$1,234.50", "1.234,50 €", "EUR 1234.50", "R$ 1.234,50", "1234.50 CR", " 1234,50 kr "]),
        ("-1234.5", ["-$1,234.50", "$-1234.50", "(1,234.50)", "1.234,50-", "\u22121234.50", "1234.50 DR"]),
        ("1234567", ["1,234,567", "1.234.567", "12,34,567.00", "1234567"]),
        ("0.125", ["0.125", "0,125"]),
        ("12345678901234567890123456789.01", ["12,345,678,901,234,567,890,123,456,789.01"]),
        (None, ["", "n/a", "12,34.50", "--5", "(5", "NaN", "5 mln", "1.5k"]),
    ],
)
def test_an_amount_is_parsed_exactly(expected, cells):
    assert [parse_column(parse_numbers, [cell])[0] for cell in cells] == [expected and Decimal(expected)] * len(cells)


@pytest.mark.parametrize(
    "cell",
    [
        *("2027-01-31", "2027/01/31", "2027-01-31T23:10:00Z", "31.01.2027", "1/31/2027 9:00 PM", "20270131", "46418"),
        *("31 Jan 2027", "31-JAN-27", "January 31, 2027", "Sunday, January 31, 2027"),
    ],
)
def test_a_date_is_parsed_in_each_spelling(cell):
    assert parse_column(parse_dates, [cell, "January 2027", ""]) == [date(2027, 1, 31), None, None]


def test_another_cell_or_an_option_decides_an_ambiguous_cell():
    assert parse_column(parse_numbers, ["1,234", "5,50"])[0] == Decimal("1.234")
    assert parse_column(parse_numbers, ["1,234"], ".") == [1234]
    assert parse_column(parse_dates, ["01/02/2027", "13/02/2027"])[0] == date(2027, 2, 1)
    assert parse_column(parse_dates, ["01/02/2027"], "mdy") == [date(2027, 1, 2)]


@pytest.mark.parametrize(
    ("parse", "cells", "option", "message"),
    [
        (parse_numbers, ["7", "1.234"], None, "'1.234' in line 3, which is 1.234 or 1234. Pass --decimal-separator"),
        (parse_numbers, ["1.50", "1,50"], None, "two decimal separators: '1.50' in line 2 and '1,50' in line 3"),
        (parse_numbers, ["1.50"], ",", "but --decimal-separator is ','"),
        (parse_dates, ["01/02/2027"], None, "line 2, which is 2027-01-02 or 2027-02-01. Pass --date-order dmy or mdy"),
        (parse_dates, ["15.01.27"], None, "--date-order dmy or ymd"),
        (parse_dates, ["13/01/2027", "01/13/2027"], None, "line 3, but the earlier dates have the order dmy"),
        (parse_dates, ["13/01/2027"], "mdy", "but --date-order is mdy"),
    ],
)
def test_an_ambiguous_column_is_rejected(parse, cells, option, message):
    with pytest.raises(InvalidPayload, match=message):
        parse_column(parse, cells, option)
