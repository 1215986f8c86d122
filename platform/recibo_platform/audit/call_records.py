"""Reads the parts of a call that the log covers.

The bytes of each part are a stored format: a verification recomputes them from the rows, in any later release. They
contain only what can't change once the call has settled, and every object lists its keys in sorted order, so the JSON
is canonical (RFC 8785) without the cost of `rfc8785`.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from recibo_contracts.calls.models import Decision, Receipt
from recibo_contracts.limits import MIB
from recibo_platform.audit.actions import format_time
from recibo_platform.audit.digests import compute_digests
from recibo_platform.audit.documents import Entry
from recibo_platform.database import queries
from recibo_platform.database.queries.audit import AuditedCallRow
from recibo_platform.database.query import Session

MISSING_STATE = "missing"
"""The state of an entry whose call was deleted, other than by erasure or retention, while it was queued."""
MAX_BATCH_BYTES = 4 * MIB
_RECEIPT_ADAPTER = TypeAdapter(Receipt)


class CallRecord(NamedTuple):
    type: str
    name: str
    state: str
    settled_at: str | None
    payloads: dict[str, bytes]
    decisions: list[dict[str, Any]]
    damage: str | None = None
    """The reason why the call can't be read. `payloads` is then empty."""
    resolved_by: str | None = None
    """The operator who declared a completed call applied."""

    def is_described_by(self, entry: Entry) -> bool:
        """Return whether all of `entry` must still be true. A failed call can be retried, but completion is final."""
        return entry.state == "completed" or (entry.state, entry.at) == (self.state, self.settled_at)


async def load_records(session: Session, call_ids: Sequence[str]) -> dict[str, CallRecord | None]:
    """Read the longest prefix of `call_ids` that fits the memory limit, and at least one. A missing call is None."""
    rows = await queries.audit.load_audited_calls(session, ids=list(call_ids), max_bytes=MAX_BATCH_BYTES)
    return {row.id: None if row.receipt is None else _build_record(row, row.receipt) for row in rows}


async def iterate_records(session: Session, call_ids: Sequence[str]) -> AsyncIterator[tuple[str, CallRecord | None]]:
    """Yield each of the distinct `call_ids` in order, with its record."""
    while call_ids:
        records = await load_records(session, call_ids)
        for item in records.items():
            yield item
        call_ids = call_ids[len(records) :]


def describe_decision(decision: Decision) -> dict[str, Any]:
    return {
        "approved": decision.approved,
        "at": format_time(decision.at),
        "by": decision.by.name,
        "comment": decision.comment,
        "display_name": decision.by.display_name,
        "roles": list(decision.by.roles),
        "via": decision.by.via,
    }


def build_call_entry(call_id: str, record: CallRecord | None, salt: bytes, logged_at: str) -> dict[str, Any]:
    record = record or CallRecord("effect", "", MISSING_STATE, None, {}, [])
    return {
        "at": record.settled_at or logged_at,
        "digests": compute_digests(salt, record.payloads),
        "logged_at": logged_at,
        "name": record.name,
        "state": record.state,
        "subject": call_id,
        "type": record.type,
    }


def _build_record(row: AuditedCallRow, receipt_json: str) -> CallRecord:
    try:
        receipt = _RECEIPT_ADAPTER.validate_json(receipt_json, extra="ignore")
        decisions = list(map(describe_decision, _list_decisions(receipt)))
    except ValidationError, ValueError, OverflowError, OSError:  # `format_time` raises the others.
        return CallRecord("effect", row.name, row.state, row.settled_at, {}, [], "Its receipt can't be parsed.")
    columns = (
        ("input", row.input),
        ("output", row.output),
        ("requested_input", row.requested),
        ("evidence", row.evidence),
    )
    payloads = {name: data for name, data in columns if data is not None}
    entry_type = "question" if receipt.kind == "question" else "effect"
    if len(payloads) < row.payload_count:
        damage = "Its input or output is corrupt, or is encrypted with an unknown key."
        return CallRecord(entry_type, row.name, row.state, row.settled_at, {}, [], damage)
    labels = from_json(row.labels or "{}")
    payloads["request"] = to_json(
        {
            "conversation_id": receipt.conversation_id,
            "flow": row.flow,
            "kind": receipt.kind,
            "labels": dict(sorted(labels.items())) if isinstance(labels, dict) else labels,
            "name": receipt.name,
            "opened_at": row.opened_at,
            "requested_by": row.requested_by,
            "requested_via": row.requested_via,
            "tenant": row.tenant,
            "undoes": receipt.undoes,
        }
    )
    # An operator's acknowledgement of a failed undo sets this field after the call has settled.
    resolved_by = receipt.resolved_by if receipt.state == "completed" else None
    payloads["outcome"] = to_json(
        {
            "error": receipt.error and {"category": receipt.error.category, "message": receipt.error.message},
            "idempotency_key": receipt.idempotency_key,
            "resolved_by": resolved_by,
            "reused_call_id": receipt.reused_call_id,
            "state": receipt.state,
        }
    )
    if decisions:
        payloads["decisions"] = to_json(decisions)
    return CallRecord(entry_type, row.name, row.state, row.settled_at, payloads, decisions, None, resolved_by)


def _list_decisions(receipt: Receipt) -> list[Decision]:
    approval = receipt.approval_state
    decisions = [*(approval.other_votes or ()), *approval.votes] if approval else []
    # The deciding vote is stored twice, and only `receipt.decision` is marked as used.
    if receipt.decision and describe_decision(receipt.decision) not in map(describe_decision, decisions):
        decisions.append(receipt.decision)
    return decisions
