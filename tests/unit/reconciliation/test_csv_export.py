import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from recibo_contracts.serialization.csv_export import encode_csv_rows


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", 'a;"=1', "a\n=1", "\uff1d1"]
)
def test_text_never_becomes_a_formula_with_any_delimiter(text, delimiter):
    data = encode_csv_rows([["id", "plain"], ["id", None], ["id", ""], ["id", text]]).decode()
    cells = [cell for row in csv.reader(io.StringIO(data, newline=""), delimiter=delimiter) for cell in row]
    assert [cell for cell in cells if cell.lstrip(' \t\r\n"').startswith(tuple("=+-@\uff1d"))] == []
    assert "'" in data


def test_numbers_and_other_text_are_unchanged():
    assert encode_csv_rows([[Decimal("-1E-7"), -3, None, "a-b", "x=1"]]) == b"-0.0000001,-3,,a-b,x=1\r\n"


def test_a_time_has_the_same_format_in_any_column():
    times = [datetime(2027, 1, 2, tzinfo=UTC), datetime(2027, 1, 2, microsecond=1000, tzinfo=UTC)]
    for other_value in (None, "text"):
        lines = encode_csv_rows([value] for value in [*times, other_value]).decode().splitlines()
        assert lines[:2] == ["2027-01-02T00:00:00+00:00", "2027-01-02T00:00:00.001000+00:00"]
