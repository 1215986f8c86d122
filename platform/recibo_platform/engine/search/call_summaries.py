"""Encodes found calls as `CallSummary` JSON and as CSV.

A model for each call would multiply the time of an export, and parsing a payload would round its decimal numbers.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from recibo_contracts.http.search import CallSummary
from recibo_contracts.ids import get_execution_id
from recibo_platform.database.queries.call_search import CallSummaryRow
from recibo_platform.engine.search.partial_receipts import parse_partial_receipt

CSV_COLUMNS = tuple(CallSummary.model_fields)
_Summary = msgspec.defstruct("_Summary", CSV_COLUMNS)
_encode_json = msgspec.json.Encoder().encode


def encode_summary(row: CallSummaryRow) -> bytes:
    """Return one line of JSON. A stored payload can contain a line break only as white space."""
    return _encode_json(_build_summary(row, _embed_json)).replace(b"\n", b"").replace(b"\r", b"")


def list_summary_cells(row: CallSummaryRow) -> tuple[Any, ...]:
    """Return the values of `CSV_COLUMNS`. The approvers, the labels, the input and the output are JSON text."""
    return msgspec.structs.astuple(_build_summary(row, bytes.decode))


def _embed_json(data: bytes) -> msgspec.Raw:
    return msgspec.Raw(data or b"null")


def _build_summary(row: CallSummaryRow, convert_json: Callable[[bytes], object]) -> msgspec.Struct:
    """`convert_json` returns the value of a field that is encoded JSON."""
    receipt = parse_partial_receipt(row.receipt, row.id)
    votes = receipt.list_votes() if receipt else []
    approvers = list(dict.fromkeys(vote.by.name for vote in votes if vote.approved)) if votes else []
    attempts = receipt.attempts if receipt else ()
    sent_attempts = [attempt for attempt in attempts if not attempt.lookup and attempt.outcome != "deferred"]
    return _Summary(
        id=row.id,
        execution_id=get_execution_id(row.id),
        flow=row.flow,
        tenant=row.tenant,
        kind=receipt and receipt.kind,
        name=row.name,
        state=row.state,
        waits_for=receipt and receipt.wait_reason,
        idempotency_key=receipt and receipt.idempotency_key,
        attempts=len(sent_attempts),
        requested_by=row.requested_by,
        approvers=convert_json(_encode_json(approvers)),
        rejected_by=votes[-1].by.name if votes and votes[-1].approved is False else None,
        settled_by=receipt and receipt.resolved_by,
        reuses=receipt.reused_call_id if receipt and row.state == "completed" else None,
        error=(receipt.error and receipt.error.message) if receipt else "The call's receipt can't be parsed.",
        opened_at=row.opened_at.astimezone(UTC),
        sent_at=datetime.fromtimestamp(sent_attempts[-1].started, UTC) if sent_attempts else None,
        settled_at=row.settled_at and row.settled_at.astimezone(UTC),
        labels=convert_json(row.labels.encode()),
        input=convert_json(row.input),
        output=None if row.output is None else convert_json(row.output),
    )
