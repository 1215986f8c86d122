"""Checks the ledger's rows against the log's entries, one subject at a time."""

import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from recibo_contracts.ids import compute_min_execution_id, get_execution_id
from recibo_platform.audit.actions import (
    ACKNOWLEDGE_ACTION,
    ANSWER_ACTION,
    DATABASE_SUBJECT,
    HOLD_SUBJECT_PREFIX,
    RESOLVE_ACTION,
    RESTORE_ACTION,
    VOTE_ACTION,
)
from recibo_platform.audit.call_records import MISSING_STATE, CallRecord, iterate_records
from recibo_platform.audit.digests import (
    PRIVATE_DETAIL,
    SALT_LENGTH,
    compute_digest,
    compute_digests,
    read_private_detail,
)
from recibo_platform.audit.documents import Entry, TreeHead, is_signed_by, parse_entry
from recibo_platform.audit.findings import Finding, describe_entry, format_parts
from recibo_platform.audit.hold_checks import check_holds
from recibo_platform.audit.tombstones import TOMBSTONE_ACTIONS
from recibo_platform.database import queries
from recibo_platform.database.queries.audit import SubjectEntryRow
from recibo_platform.database.query import Session

PAGE_SIZE = 2000


class _SaltedEntry(NamedTuple):
    entry: Entry
    secret: bytes | None


@dataclass(slots=True)
class _History:
    """The authentic entries of one subject, including those that are still queued."""

    call_entries: list[_SaltedEntry] = field(default_factory=list)
    actions: list[_SaltedEntry] = field(default_factory=list)
    is_queued: bool = False
    """Whether the call has a state that the ledger has not appended yet."""
    findings: list[Finding] = field(default_factory=list)


class RowChecker:
    """`session` must be a snapshot. Every change to a call and its queue row are then visible together."""

    def __init__(self, session: Session, head: TreeHead) -> None:
        self.restores: list[Entry] = []
        self.call_count = 0
        self._session = session
        self._head = head
        self._first_signed_id = compute_min_execution_id(datetime.fromisoformat(head.started_at).timestamp())
        self._tombstone: Entry | None = None
        """An execution's id sorts directly before those of its calls, so only the latest tombstone is needed."""

    async def check_rows(self) -> AsyncIterator[Finding]:
        after = ""
        while rows := await queries.audit.list_audit_subjects(self._session, after=after, limit=PAGE_SIZE):
            after = rows[-1].subject
            subjects = {row.subject: row.needs_entry for row in rows if row.is_relevant}
            histories = defaultdict[str, _History](_History)
            for row in await queries.audit.list_subject_entries(self._session, subjects=list(subjects)):
                self._add_entry(histories[row.subject], row)
            async for subject, record in iterate_records(self._session, list(subjects)):
                for finding in self._check_subject(subject, histories[subject], record, subjects[subject]):
                    yield finding
                if subject.startswith(HOLD_SUBJECT_PREFIX):
                    actions = (item.entry for item in histories[subject].actions)
                    async for finding in check_holds(self._session, subject, actions):
                        yield finding

    def _add_entry(self, history: _History, row: SubjectEntryRow) -> None:
        if row.entry is None:
            history.is_queued = True
        elif (entry := parse_entry(row.entry)) is None or entry.subject != row.subject:
            if row.entry_index is None:  # `check_tree` reports an appended one.
                history.findings.append(Finding("inserted", row.subject, "recibo.audit_queue has an invalid entry."))
        elif entry.type != "action" and row.entry_index is not None:
            history.call_entries.append(_SaltedEntry(entry, row.secret))
        elif is_signed_by(row.entry, self._head.list_keys_at(row.entry_index)):
            entries = history.actions if entry.type == "action" else history.call_entries
            entries.append(_SaltedEntry(entry, row.secret))
        elif not (entry.type == "action" and self._head.allows_unsigned(entry)):
            message = f"No key of this log signed the {describe_entry(entry)}."
            history.findings.append(Finding("inserted", row.subject, message))

    def _check_subject(
        self, subject: str, history: _History, record: CallRecord | None, needs_entry: bool
    ) -> Iterator[Finding]:
        yield from history.findings
        for action, _ in history.actions:
            if action.name in TOMBSTONE_ACTIONS:
                self._tombstone = action
            elif (action.name, subject) == (RESTORE_ACTION, DATABASE_SUBJECT):
                self.restores.append(action)
        if self._tombstone and self._tombstone.subject == get_execution_id(subject):
            if record:
                yield Finding("inserted", subject, f"The call exists after the {describe_entry(self._tombstone)}.")
            elif subject in self._tombstone.detail.get("missing_calls", ()):
                yield Finding("removed", subject, f"It was deleted before the {describe_entry(self._tombstone)}.")
            return
        was_missing = any(entry.state == MISSING_STATE for entry, _ in history.call_entries)
        if record is None and (history.call_entries or history.is_queued or _list_decisions(history)):
            described = next((describe_entry(entry) for entry, _ in history.call_entries if entry.name), "call")
            yield Finding("removed", subject, f"The {described} was deleted, and not by erasure or retention.")
            return
        for entry, secret in itertools.chain(history.call_entries, history.actions):
            if entry.digests and not _has_intact_secret(entry, secret):
                yield Finding("altered", subject, f"The secret of the {describe_entry(entry)} was changed or deleted.")
                return
        if record is None:
            return
        self.call_count += 1
        if record.damage:
            yield Finding("damaged", subject, record.damage)
        elif needs_entry and not history.is_queued and not history.call_entries:
            yield Finding("inserted", subject, f"The log has no entry for this {record.type} '{record.name}'.")
        elif was_missing:
            yield Finding("inserted", subject, f"This {record.type} '{record.name}' was missing when it was logged.")
        else:
            yield from _compare_call(subject, history, record, needs_entry)
            yield from self._check_decisions(subject, history, record)
            yield from self._check_resolution(subject, history, record)

    def _needs_signature(self, call_id: str, action_time: str) -> bool:
        return call_id >= self._first_signed_id or action_time >= self._head.started_at

    def _check_resolution(self, call_id: str, history: _History, record: CallRecord) -> Iterator[Finding]:
        """The ledger logs whatever a receipt says, so only a signed action proves that an operator resolved it."""
        if record.resolved_by is None or not self._needs_signature(call_id, record.settled_at or ""):
            return
        for entry, _ in history.actions:
            is_applied = entry.name == RESOLVE_ACTION and entry.detail.get("outcome") == "applied"
            if entry.by == record.resolved_by and (is_applied or entry.name == ACKNOWLEDGE_ACTION):
                return
        yield Finding("inserted", call_id, f"The log has no record that {record.resolved_by} resolved '{record.name}'.")

    def _check_decisions(self, call_id: str, history: _History, record: CallRecord) -> Iterator[Finding]:
        """Each decision in a receipt needs a signed action, which also fixes the input that it was for."""
        signed_decisions = _list_decisions(history)
        for decision in record.decisions:
            matches = [item for item in signed_decisions if read_private_detail(item.secret) == decision]
            noun = f"{'answer' if decision['approved'] is None else 'vote'} of {decision['by']}"
            if not matches and self._needs_signature(call_id, decision["at"]):
                yield Finding("inserted", call_id, f"The log has no record of the {noun} on '{record.name}'.")
            for entry, secret in matches:
                names = entry.digests.keys() - {PRIVATE_DETAIL}
                if parts := _list_changed_parts(entry, secret, record.payloads) & names:
                    yield Finding("altered", call_id, f"Changed after the {noun}: {format_parts(parts)}.")


def _list_decisions(history: _History) -> list[_SaltedEntry]:
    return [item for item in history.actions if item.entry.name in (VOTE_ACTION, ANSWER_ACTION)]


def _has_intact_secret(entry: Entry, secret: bytes | None) -> bool:
    if secret is None:
        return False
    expected = entry.digests.get(PRIVATE_DETAIL)
    return expected is None or expected == compute_digest(secret[:SALT_LENGTH], PRIVATE_DETAIL, secret[SALT_LENGTH:])


def _list_changed_parts(entry: Entry, secret: bytes | None, payloads: Mapping[str, bytes]) -> set[str]:
    digests = compute_digests((secret or b"")[:SALT_LENGTH], payloads)
    return {name for name, _ in digests.items() ^ entry.digests.items()}


def _has_same_requested_input(item: _SaltedEntry, record: CallRecord) -> bool:
    """An edit moves the requested input to `requested_input`, and nothing changes its bytes."""
    name = "requested_input" if "requested_input" in item.entry.digests else "input"
    requested_input = record.payloads.get("requested_input", record.payloads.get("input"))
    payloads = {} if requested_input is None else {name: requested_input}
    return name not in _list_changed_parts(item.entry, item.secret, payloads)


def _compare_call(call_id: str, history: _History, record: CallRecord, needs_entry: bool) -> Iterator[Finding]:
    """Compare every entry that must still be true, so that a later entry can't conceal a change."""
    is_described = history.is_queued or not needs_entry
    for item in history.call_entries:
        entry, parts = item.entry, _list_changed_parts(item.entry, item.secret, record.payloads)
        is_latest = item is history.call_entries[-1] and not history.is_queued
        if record.is_described_by(entry) or (is_latest and entry.state == record.state == "in_doubt"):
            is_described = True
            columns = {"state": (entry.state, record.state), "time": (entry.at, record.settled_at or entry.at)}
            parts |= {name for name, (logged, stored) in columns.items() if logged != stored}
        else:
            parts &= {"request", "evidence"}
            if not _has_same_requested_input(item, record):
                parts.add("input")
        if entry.name != record.name:
            parts.add("name")
        if parts:
            yield Finding("altered", call_id, f"The {describe_entry(entry)} differs in: {format_parts(parts)}.")
            return
    if not is_described:
        logged = describe_entry(history.call_entries[-1].entry)
        yield Finding("altered", call_id, f"The {logged} differs in: state or time.")
