"""Pairs the rows of a statement with an effect's calls. This module does no I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Literal

from msgspec import Struct

Outcome = Literal[
    "matched", "different_amount", "twice", "only_at_target", "only_in_ledger", "applied", "in_doubt", "in_progress"
]
"""`applied` is an effect in doubt that the statement proves applied. `in_doubt` is one that it doesn't."""


class LedgerEntry(Struct, frozen=True, gc=False):
    """A call that has been sent to the target at least once."""

    call_id: str
    state: str
    attempt_count: int
    amount: Decimal | None
    is_in_period: bool = True


class StatementRow(Struct, frozen=True, order=True, gc=False):
    row_index: int
    amount: Decimal | None


class Finding(Struct, frozen=True, gc=False):
    outcome: Outcome
    entry: LedgerEntry | None
    row: StatementRow | None


_NOT_APPLIED_STATES = ("failed", "cancelled")
_OUTCOMES_WITHOUT_ROW: dict[str, Outcome] = {"completed": "only_in_ledger", "in_doubt": "in_doubt"}


def match_rows(
    entries: Iterable[tuple[Hashable | None, LedgerEntry]],
    rows: Iterable[tuple[Hashable | None, StatementRow]],
    *,
    is_key_unique: bool,
) -> Iterator[Finding]:
    """Yield the findings of entries and rows, which are grouped by their keys. The key None matches nothing.

    Args:
        entries: The key and the entry of each call.
        rows: The key and the row of each line of the statement.
        is_key_unique: Whether a key identifies one effect, as an idempotency key does. A row then also matches a call
            outside the period.
    """
    entries_by_key, rows_by_key = _Groups(entries), _Groups(rows)
    yield from _match_group((), rows_by_key.pop_group(None), is_key_unique)
    for key, group in entries_by_key.iterate_groups():
        group_rows = rows_by_key.pop_group(key)
        if len(group) == len(group_rows) == 1 and _is_plain_match(group[0], group_rows[0]):
            yield Finding("matched", group[0], group_rows[0])
        else:
            yield from _match_group(group, group_rows, is_key_unique)
    for _, group_rows in rows_by_key.iterate_groups():
        yield from _match_group((), group_rows, is_key_unique)


class _Groups[Item: Struct]:
    """Items by key, in insertion order. Most keys have one item, and a list for each would double its memory."""

    def __init__(self, keyed_items: Iterable[tuple[Hashable, Item]]) -> None:
        self._first_items: dict[Hashable, Item] = {}
        self._later_items: dict[Hashable, list[Item]] = defaultdict(list)
        for key, item in keyed_items:
            if self._first_items.setdefault(key, item) is not item:
                self._later_items[key].append(item)

    def pop_group(self, key: Hashable) -> Sequence[Item]:
        first_item = self._first_items.pop(key, None)
        return () if first_item is None else (first_item, *self._later_items.pop(key, ()))

    def iterate_groups(self) -> Iterator[tuple[Hashable, Sequence[Item]]]:
        for key, first_item in self._first_items.items():
            yield key, (first_item, *self._later_items.get(key, ()))


def _is_plain_match(entry: LedgerEntry, row: StatementRow) -> bool:
    return entry.state == "completed" and entry.is_in_period and entry.amount == row.amount


def _match_group(group: Sequence[LedgerEntry], rows: Sequence[StatementRow], is_key_unique: bool) -> Iterator[Finding]:
    possibly_applied = [entry for entry in group if entry.state not in _NOT_APPLIED_STATES]
    candidates = [entry for entry in possibly_applied if entry.is_in_period or (is_key_unique and rows)]
    # A completed call takes a row first, so that its row is never evidence for a call in doubt.
    candidates.sort(key=lambda entry: entry.state != "completed")
    rows_by_amount: dict[Decimal | None, list[StatementRow]] = defaultdict(list)
    for row in reversed(rows):
        rows_by_amount[row.amount].append(row)
    pairs = [(entry, equal.pop() if (equal := rows_by_amount[entry.amount]) else None) for entry in candidates]
    remaining_rows = sorted((row for equal in rows_by_amount.values() for row in equal), reverse=True)
    # Unless every call that may have been applied has its own row, a row could belong to another of those calls.
    is_proof = not remaining_rows and len(rows) == len(possibly_applied)
    for entry, equal_row in pairs:
        if equal_row is None and remaining_rows:
            yield Finding("different_amount", entry, remaining_rows.pop())
        elif equal_row is None:
            yield Finding(_OUTCOMES_WITHOUT_ROW.get(entry.state, "in_progress"), entry, None)
        elif entry.state == "in_doubt":
            yield Finding("applied" if is_proof else "in_doubt", entry, equal_row)
        else:
            yield Finding("matched" if entry.state == "completed" else "in_progress", entry, equal_row)
    related_entry = next(iter(candidates or group), None)
    for row in reversed(remaining_rows):
        yield Finding("twice" if candidates else "only_at_target", related_entry, row)
