"""Streams records to standard output as JSON Lines or CSV."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from recibo_contracts.http.search import ExportFormat
from recibo_contracts.serialization.csv_export import BYTE_ORDER_MARK, encode_csv_rows

_BATCH_SIZE = 1000


def print_records(columns: Sequence[str], records: Iterable[Mapping[str, Any]], export_format: ExportFormat) -> None:
    output = sys.stdout.buffer
    if export_format == "csv":
        output.write(BYTE_ORDER_MARK + encode_csv_rows([columns]))
    for batch in itertools.batched(records, _BATCH_SIZE, strict=False):
        if export_format == "csv":
            output.write(encode_csv_rows([record[column] for column in columns] for record in batch))
        else:
            output.writelines(to_json(record) + b"\n" for record in batch)
