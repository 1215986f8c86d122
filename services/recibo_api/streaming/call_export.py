"""Streams every call of a search as JSON Lines or CSV."""

import asyncio
import itertools
from collections.abc import AsyncIterator

from fastapi.responses import StreamingResponse

from recibo_contracts.http.search import ExportFormat
from recibo_contracts.serialization.csv_export import BYTE_ORDER_MARK, encode_csv_rows
from recibo_platform.database.queries.call_search import CallSummaryRow
from recibo_platform.engine.search.call_search import CallSearch
from recibo_platform.engine.search.call_summaries import CSV_COLUMNS, encode_summary, list_summary_cells
from recibo_platform.runtime.request_memory import request_memory

EXPORT_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_PAGE_SIZE = 2000
_SLICE_SIZE = 100
"""The number of calls that are encoded without yielding to the event loop."""


async def create_export_response(search: CallSearch, cursor: str | None, format: ExportFormat) -> StreamingResponse:
    """Read the first page before the status is sent. A later error aborts the response, which the client detects."""
    rows, cursor = await search.fetch_page(cursor, _PAGE_SIZE)
    return StreamingResponse(_iterate_chunks(search, rows, cursor, format), media_type=EXPORT_MEDIA_TYPES[format])


async def _iterate_chunks(
    search: CallSearch, rows: list[CallSummaryRow], cursor: str | None, format: ExportFormat
) -> AsyncIterator[bytes]:
    """Read each page while the previous one is encoded. No database connection is held while the client reads."""
    if format == "csv":
        yield BYTE_ORDER_MARK + encode_csv_rows([CSV_COLUMNS])
    while cursor:
        if memory := request_memory.get():
            memory.release_response()
        (rows, cursor), chunk = await asyncio.gather(search.fetch_page(cursor, _PAGE_SIZE), _encode_rows(rows, format))
        yield chunk
    yield await _encode_rows(rows, format)


async def _encode_rows(rows: list[CallSummaryRow], format: ExportFormat) -> bytes:
    parts: list[bytes] = []
    for row_slice in itertools.batched(rows, _SLICE_SIZE, strict=False):
        await asyncio.sleep(0)
        if format == "csv":
            parts.append(encode_csv_rows(map(list_summary_cells, row_slice)))
        else:
            parts += [encode_summary(row) + b"\n" for row in row_slice]
    return b"".join(parts)
