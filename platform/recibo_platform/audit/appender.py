"""Moves queued entries into the log, and signs the new tree head in the same transaction."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from recibo_contracts.errors import ReciboError
from recibo_platform.audit.actions import format_time
from recibo_platform.audit.call_records import CallRecord, build_call_entry, load_records
from recibo_platform.audit.digests import encode_hash, generate_salt
from recibo_platform.audit.documents import TreeHead, is_signed_by, parse_entry, parse_trusted_head
from recibo_platform.audit.merkle import Frontier, compute_root, decode_hashes, encode_hashes, hash_leaf
from recibo_platform.audit.stored_tree import load_frontier
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import PayloadBuffer, encode_rows
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.audit import QueuedRow, StoredHeadRow
from recibo_platform.database.query import Session
from recibo_platform.encryption.audit_keys import audit_keyring

BATCH_SIZE = 500


class UntrustedLog(ReciboError):
    """The stored tree head can't be extended, because a new signature would endorse an alteration."""


class _Batch:
    """The rows of one append."""

    def __init__(self, frontier: Frontier, now: str) -> None:
        self.frontier = frontier
        self.now = now
        self.entries: list[dict[str, Any]] = []
        self.secrets = PayloadBuffer()
        self.consumed: list[QueuedRow] = []
        self.postponed: list[QueuedRow] = []
        self._logged_call_ids: set[str] = set()

    def add_call(self, row: QueuedRow, record: CallRecord | None) -> None:
        if record and record.damage:
            return self.postponed.append(row)
        if row.subject not in self._logged_call_ids:
            self._logged_call_ids.add(row.subject)
            entry = build_call_entry(row.subject, record, salt := generate_salt(), self.now)
            self._append_entry(row, entry["at"], to_json(entry), salt)
        return self.consumed.append(row)

    def add_complete_entry(self, row: QueuedRow, text: str) -> None:
        # A verifier checks an action's signature. It can't tell a queued call entry from one that a ledger has built.
        entry = parse_entry(text)
        if entry is None or not (entry.type == "action" or is_signed_by(text, audit_keyring.public_keys)):
            return self.postponed.append(row)
        self._append_entry(row, entry.at, text.encode(), None)
        return self.consumed.append(row)

    def _append_entry(self, row: QueuedRow, at: str, data: bytes, secret: bytes | None) -> None:
        start, size = self.secrets.add(secret)
        self.entries.append(
            {
                "index": self.frontier.size,
                "subject": row.subject,
                "queue_id": row.id,
                "at": at,
                "entry": data,
                "hashes": encode_hashes(self.frontier.append_leaf(hash_leaf(data))),
                "start": start,
                "size": size,
            }
        )


async def append_batch(database: Database) -> tuple[str | None, bool]:
    """Append up to `BATCH_SIZE` queued entries, unless another ledger is appending.

    Returns:
        The current signed tree head, or None if another ledger has the lock, and whether more entries are due.

    Raises:
        UntrustedLog: The stored head was not signed with one of this process's keys, or doesn't match the entries.
    """
    async with database.transaction() as session:
        if not (await queries.audit.try_lock_audit_log(session))[0].is_locked:
            return None, False
        (stored,) = await queries.audit.get_audit_head(session)
        head, frontier = await _load_trusted_state(session, stored)
        rows = await queries.audit.lock_queued_entries(session, limit=BATCH_SIZE)
        rows.sort(key=lambda row: row.id)
        call_ids = list(dict.fromkeys(row.subject for row in rows if row.entry is None))
        records = await load_records(session, call_ids) if call_ids else {}
        batch = _Batch(frontier, format_time(time.time()))
        for row in rows:
            if row.entry is not None:
                batch.add_complete_entry(row, row.entry)
            elif row.subject in records:
                batch.add_call(row, records[row.subject])
        has_more = len(rows) == BATCH_SIZE or len(records) < len(call_ids)
        keys = _update_keys(head.keys if head else {}, None if has_more else frontier.size)
        if batch.postponed:
            await queries.audit.postpone_queued_entries(session, keys=_encode_keys(batch.postponed))
        if head and not batch.entries and (head.keys, head.public_key) == (keys, audit_keyring.signer):
            return stored.head, has_more
        signed_head = audit_keyring.sign_document(
            {
                "type": "tree_head",
                "size": frontier.size,
                "root": encode_hash(compute_root(frontier.hashes)),
                "at": batch.now,
                "started_at": head.started_at if head else batch.now,
                "keys": keys,
            }
        )
        await queries.audit.append_audit_entries(
            session,
            keys=_encode_keys(batch.consumed),
            entries=encode_rows(batch.entries),
            secrets=batch.secrets.to_bytearray(),
            head=signed_head,
            frontier=encode_hashes(frontier.hashes),
        )
    return signed_head, has_more


async def _load_trusted_state(session: Session, stored: StoredHeadRow) -> tuple[TreeHead | None, Frontier]:
    head, frontier = None, Frontier()
    if stored.head is not None:
        if (head := parse_trusted_head(stored.head, audit_keyring.public_keys)) is None:
            raise UntrustedLog(
                "The stored tree head was not signed with a key in RECIBO_AUDIT_KEYS. Add the previous key to it."
            )
        frontier = Frontier(head.size, decode_hashes(stored.frontier or ""))
        if not _matches_head(frontier, head):  # An operator may have repaired the head from a sink's copy.
            frontier = await load_frontier(session, head.size)
        if not _matches_head(frontier, head):
            raise UntrustedLog("recibo.audit_head.frontier doesn't match the signed root. Run: recibo audit verify")
    if stored.last_index is not None and stored.last_index >= frontier.size:
        raise UntrustedLog(f"No signed tree head covers entry {stored.last_index}. Run: recibo audit verify")
    return head, frontier


def _matches_head(frontier: Frontier, head: TreeHead) -> bool:
    return len(frontier.hashes) == head.size.bit_count() and encode_hash(compute_root(frontier.hashes)) == head.root


def _update_keys(keys: Mapping[str, int | None], drained_size: int | None) -> dict[str, int | None]:
    """Retire the keys that this process lacks, but only at `drained_size`, when no queued entry can have them."""
    retired = {key: drained_size if size is None else size for key, size in keys.items()}
    return retired | dict.fromkeys(audit_keyring.public_keys)


def _encode_keys(rows: list[QueuedRow]) -> str:
    return encode_rows([{"subject": row.subject, "id": row.id} for row in rows])
