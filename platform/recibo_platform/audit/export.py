"""Reads the log's state, and pages of evidence for auditors."""

import math
from datetime import datetime

from pydantic_core import from_json

from recibo_contracts import http
from recibo_contracts.errors import Conflict
from recibo_contracts.ids import compute_undo_id, get_execution_id
from recibo_platform.audit.call_records import MAX_BATCH_BYTES, CallRecord, load_records
from recibo_platform.audit.digests import PRIVATE_DETAIL, SALT_LENGTH, compute_digest, read_private_detail
from recibo_platform.audit.documents import parse_entry, parse_trusted_head
from recibo_platform.audit.stored_tree import compute_proofs
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.queries.audit import ExportedEntryRow
from recibo_platform.database.query import Session
from recibo_platform.encryption.audit_keys import audit_keyring


async def get_log_state(session: Session) -> http.AuditLog:
    (stored,) = await queries.audit.get_audit_head(session)
    if stored.head is None:
        return http.AuditLog(enabled=False)
    (backlog,) = await queries.audit.get_audit_backlog(session)
    state = http.AuditLog(enabled=True, queued_count=backlog.entry_count, oldest_queued_seconds=backlog.oldest_seconds)
    if (head := parse_trusted_head(stored.head, audit_keyring.public_keys)) is None:
        return state
    fields = {"size": head.size, "signed_at": datetime.fromisoformat(head.at), "public_key": head.public_key}
    return state.model_copy(update=fields | {"tree_head": from_json(stored.head)})


async def list_evidence(
    session: Session,
    scope: AccessScope,
    subject: str | None,
    period: tuple[datetime | None, datetime | None],
    cursor: int | None,
    limit: int,
) -> http.Page[http.Evidence]:
    """Return the entries of `period` in `scope`, oldest first. `cursor` is the index of the previous page's last one.

    Args:
        subject: An execution, for all of its entries, or a call, for its own, its undo's and its execution's actions.

    Raises:
        Conflict: The log is off, or its tree head is not trusted.
    """
    (stored,) = await queries.audit.get_audit_head(session)
    if stored.head is None:
        raise Conflict("The audit log is off. Set RECIBO_AUDIT_KEYS for the API and the ledger.")
    if (head := parse_trusted_head(stored.head, audit_keyring.public_keys)) is None:
        raise Conflict("The tree head was not signed with a key in the API's RECIBO_AUDIT_KEYS.")
    (since, until), execution_id = period, subject and get_execution_id(subject)
    is_call = subject != execution_id
    rows = await queries.audit.list_exported_entries(
        session,
        execution_id=execution_id,
        subjects=[subject, compute_undo_id(subject), get_execution_id(subject)] if subject and is_call else None,
        since=since.timestamp() if since else -math.inf,
        until=until.timestamp() if until else math.inf,
        cursor=cursor,
        tree_size=head.size,
        scope=scope.to_json(),
        limit=limit,
    )
    records = await load_records(session, list(dict.fromkeys(row.subject for row in rows)))
    row_count = next((position for position, row in enumerate(rows) if row.subject not in records), len(rows))
    page_rows, tree_head = rows[:row_count], from_json(stored.head)
    proofs = await compute_proofs(session, [row.entry_index for row in page_rows], head.size)
    items, byte_count = [], 0
    for row in page_rows:
        payloads = _disclose_payloads(row, records[row.subject])
        items.append(
            http.Evidence(
                index=row.entry_index,
                entry=row.entry,
                payloads={name: data.decode(errors="replace") for name, data in payloads.items()},
                salt=row.secret[:SALT_LENGTH].decode(errors="replace") if row.secret else None,
                proof=tuple(proofs[row.entry_index]),
                tree_head=tree_head,
            )
        )
        if (byte_count := byte_count + sum(map(len, payloads.values()))) >= MAX_BATCH_BYTES:
            break  # Each vote repeats its call's input.
    has_more = len(items) < len(rows) or len(rows) == limit
    return http.Page(items=items, next=str(items[-1].index) if has_more else None)


def _disclose_payloads(row: ExportedEntryRow, record: CallRecord | None) -> dict[str, bytes]:
    """Omit only what a retry or an edit has replaced. An altered payload is included, and fails the verification."""
    if row.secret is None or (entry := parse_entry(row.entry)) is None:
        return {}
    payloads = {**(record.payloads if record else {}), PRIVATE_DETAIL: row.secret[SALT_LENGTH:]}
    if record and (record.is_described_by(entry) or read_private_detail(row.secret) in record.decisions):
        return {name: payloads[name] for name in entry.digests if name in payloads}
    if "requested_input" in payloads and "input" in entry.digests:
        candidates = [("input", payloads["requested_input"]), *payloads.items()]  # A vote may precede an edit.
    else:
        candidates = list(payloads.items())
    salt = row.secret[:SALT_LENGTH]
    return {name: data for name, data in candidates if entry.digests.get(name) == compute_digest(salt, name, data)}
