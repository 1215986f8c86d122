"""Checks the stored entries against the signed tree head, and the tree against heads that a sink has kept."""

import itertools
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from recibo_contracts.errors import InvalidPayload
from recibo_platform.audit.digests import encode_hash
from recibo_platform.audit.documents import Entry, TreeHead, parse_entry, parse_trusted_head
from recibo_platform.audit.findings import Finding
from recibo_platform.audit.merkle import Frontier, compute_root, decode_hashes, hash_leaf
from recibo_platform.audit.stored_tree import compute_roots
from recibo_platform.database import queries
from recibo_platform.database.queries.audit import LeafRow
from recibo_platform.database.query import Session

PAGE_SIZE = 2000


async def check_tree(session: Session, head: TreeHead) -> AsyncIterator[Finding]:
    """Recompute the tree from every entry. After a gap or a wrong inner hash, only leaf hashes can be compared."""
    frontier: Frontier | None = Frontier()
    next_index = 0
    async for row in _iterate_leaves(session):
        if not 0 <= row.entry_index < head.size:
            yield Finding("inserted", row.subject, f"No signed tree head covers entry {row.entry_index}.")
            continue
        if row.entry_index > next_index:
            yield _describe_gap(next_index, row.entry_index)
            frontier = None
        next_index, stored_hashes = row.entry_index + 1, decode_hashes(row.hashes) or [b""]
        entry = parse_entry(row.entry)
        if hash_leaf(row.entry.encode()) != stored_hashes[0]:
            yield Finding("altered", row.subject, f"Entry {row.entry_index} doesn't match its hash.")
        elif entry is None or (entry.subject, entry.at) != (row.subject, row.at):
            yield Finding("altered", row.subject, f"The subject or time of entry {row.entry_index} was changed.")
        if frontier and (hashes := frontier.append_leaf(stored_hashes[0])) != stored_hashes:
            pairs = itertools.zip_longest(hashes, stored_hashes)
            height = next(height for height, (computed, stored) in enumerate(pairs) if computed != stored)
            entry_range = f"{max(next_index - (1 << height), 0)} to {row.entry_index}"
            yield Finding("altered", "log", f"One of the entries {entry_range} was changed together with its hash.")
            frontier = None
    if next_index < head.size:
        yield _describe_gap(next_index, head.size)
    elif frontier and encode_hash(compute_root(frontier.hashes)) != head.root:
        yield Finding("altered", "log", "Entries were changed together with their hashes: the signed root differs.")


async def check_earlier_heads(
    session: Session, head: TreeHead, lines: Iterable[bytes], restores: Sequence[Entry]
) -> AsyncIterator[Finding]:
    """Check that the tree extends each head in the JSON `lines`. `restores` are the signed `record_restore` actions.

    Raises:
        InvalidPayload: `lines` contains no tree head.
    """
    head_count, smallest_lost_head = 0, None
    restored_heads: dict[str, int] = {}
    for texts in itertools.batched(_extract_heads(lines), PAGE_SIZE // 10, strict=False):
        head_count += len(texts)
        earlier_heads = []
        for text in texts:
            if earlier := parse_trusted_head(text, head.keys):
                earlier_heads.append(earlier)
            else:
                yield Finding("altered", "log", f"No key of this log signed the tree head {text[:500]}")
        roots = await compute_roots(session, {earlier.size for earlier in earlier_heads})
        for earlier in earlier_heads:
            if roots[earlier.size] == earlier.root:
                continue
            if restore := _find_restore(earlier, restores):
                restored_heads[restore.at] = max(earlier.size, restored_heads.get(restore.at, 0))
            elif smallest_lost_head is None or earlier.size < smallest_lost_head.size:
                smallest_lost_head = earlier
    if not head_count:
        raise InvalidPayload("The file of --heads contains no tree head. It needs one JSON object on each line.")
    for restored_at, size in restored_heads.items():
        yield Finding("restored", "log", f"The log had {size} entries before the restore recorded at {restored_at}.")
    if lost := smallest_lost_head:
        message = f"The log doesn't extend the head of {lost.size} entries that was signed at {lost.at}."
        yield Finding("removed", "log", f"{message} It was truncated or rewritten, or restored from a backup.")


async def _iterate_leaves(session: Session) -> AsyncIterator[LeafRow]:
    after = -(2**63)
    while rows := await queries.audit.list_audit_leaves(session, after=after, limit=PAGE_SIZE):
        for row in rows:
            yield row
        after = rows[-1].entry_index


def _describe_gap(start: int, end: int) -> Finding:
    message = f"Entry {start} is missing." if end - start == 1 else f"Entries {start} to {end - 1} are missing."
    return Finding("removed", "log", message)


def _find_restore(lost_head: TreeHead, restores: Sequence[Entry]) -> Entry | None:
    return next(
        (entry for entry in restores if lost_head.at < entry.at and lost_head.size > entry.detail["tree_size"]), None
    )


def _extract_heads(lines: Iterable[bytes]) -> Iterator[str]:
    """Yield the head in each line that is a head, a sink's event, a ledger's log record, or exported evidence."""
    for line in lines:
        try:
            document: Any = from_json(line)
        except ValueError:
            continue
        if isinstance(document, dict):
            head = document.get("tree_head") or document.get("detail") or document
            if isinstance(head, dict) and head.get("type") == "tree_head":
                yield to_json(head).decode()
