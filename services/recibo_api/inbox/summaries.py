"""Loads and builds the fields that the items of all inbox lists share."""

from collections.abc import Iterable
from datetime import UTC
from typing import Any

from pydantic_core import from_json

from recibo_contracts.calls.models import Receipt
from recibo_contracts.http.inbox import MAX_SUMMARY_PAYLOAD_BYTES, CallPreview, QuestionKind
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.queries.inbox import QuestionDetailRow
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.receipts import parse_or_quarantine


async def load_receipts(database: Session, ids: Iterable[str]) -> list[tuple[QuestionDetailRow, Receipt]]:
    """Return those of the calls `ids` that exist and have a valid receipt."""
    return [
        (row, receipt)
        for row in await queries.inbox.list_question_details(database, ids=list(ids))
        if (receipt := await parse_or_quarantine(database, row.receipt, row.id))
    ]


def get_question_kind(receipt: Receipt) -> QuestionKind:
    return "question" if receipt.kind == "question" else "approval"


async def load_previews(database: Session, call_ids: Iterable[str]) -> dict[str, CallPreview]:
    rows = await queries.inbox.list_small_inputs(database, ids=list(call_ids), max_bytes=MAX_SUMMARY_PAYLOAD_BYTES)
    return {
        row.id: CallPreview(
            id=row.id, name=row.name, payload=from_json(row.input or "null"), is_payload_omitted=row.input is None
        )
        for row in rows
    }


def build_summary_fields(row: QuestionDetailRow, kind: QuestionKind, preview: CallPreview) -> dict[str, Any]:
    """Return the fields of a `QuestionSummary`."""
    return dict(preview) | {
        "execution_id": get_execution_id(row.id),
        "flow": row.flow,
        "tenant": row.tenant,
        "labels": from_json(row.labels),
        "kind": kind,
        "requested_by": row.requested_by,
        "requester_display_name": row.requester_display_name,
        "opened_at": row.opened_at.astimezone(UTC),
    }
