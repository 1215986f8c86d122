"""Deletes ended conversations: expired ones for retention, and those with specified labels for erasure."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection

from pydantic_core import from_json, to_json

from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.ids import compute_min_execution_id
from recibo_platform.audit.tombstones import record_removal
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.connection import Database
from recibo_platform.database.execution_filters import build_label_filters
from recibo_platform.database.queries.removal import RemovalCandidateRow
from recibo_platform.database.row_locks import RowLocked
from recibo_platform.engine.legal_holds import find_hold_blockers
from recibo_platform.engine.search.maintenance import remove_search_data

BATCH_SIZE = 100


def _find_removal_blocker(execution: RemovalCandidateRow) -> str | None:
    if not execution.has_ended:
        return f"Execution {execution.id} hasn't ended. Cancel it first."
    if execution.is_unsettled:
        return f"Execution {execution.id} has a call that isn't settled: recibo show {execution.id}"
    if execution.is_awaited:
        return f"The parent of execution {execution.id} hasn't received its result yet."
    if execution.has_recent_fork:
        return f"A fork of execution {execution.id} hasn't ended. Cancel it first."
    return None


async def _remove_conversations(
    database: Database,
    conversations: Collection[str],
    retention_seconds: float,
    find_blocker: Callable[[RemovalCandidateRow], str | None],
    eraser: Principal | None = None,
) -> list[tuple[RemovalCandidateRow, str | None]]:
    """Delete the conversations that have no blocker. Return each execution with its conversation's blocker, if any."""
    conversation_ids = list(conversations)
    async with database.transaction() as session:
        await queries.legal_holds.lock_holds(session, is_exclusive=False)
        await queries.removal.lock_conversations(session, conversation_ids=conversation_ids)
        await queries.removal.lock_executions_for_removal(session, conversation_ids=conversation_ids)
        executions_by_conversation = defaultdict(list)
        for execution in await queries.removal.list_removal_candidates(
            session, conversation_ids=conversation_ids, retention_seconds=retention_seconds
        ):
            executions_by_conversation[execution.conversation_id].append(execution)
        hold_blockers = await find_hold_blockers(session, conversation_ids, eraser)
        blockers = {
            id: hold_blockers.get(id) or next(filter(None, map(find_blocker, executions)), None)
            for id, executions in executions_by_conversation.items()
        }
        if removable_ids := [id for id, blocker in blockers.items() if not blocker]:
            ids = [execution.id for id in removable_ids for execution in executions_by_conversation[id]]
            await record_removal(session, ids, eraser)
            await remove_search_data(session, ids)
            await queries.removal.delete_conversations(
                session, execution_ids=ids, conversation_ids=removable_ids, retention_seconds=retention_seconds
            )
    return [(execution, blocker) for id, blocker in blockers.items() for execution in executions_by_conversation[id]]


async def prune_conversations(
    database: Database, retention_seconds: float, after: str, *, is_thread_ttl: bool = False
) -> tuple[int, str | None]:
    """Delete one batch of expired conversations, whose execution ids follow `after`.

    With `is_thread_ttl`, `retention_seconds` is the default time to live of threads, which deletes no effect's receipt.

    Returns:
        The number of deleted executions, and the cursor of the next batch or None.
    """
    old_executions = await queries.removal.list_old_executions(
        database, after=after, before=await _get_min_retained_id(database, retention_seconds), limit=BATCH_SIZE
    )
    # A conversation is considered only at its latest turn. Otherwise, a long conversation that is retained would be
    # locked and read once for every batch of its turns.
    conversations = {row.conversation_id for row in old_executions if row.is_latest_turn}
    if is_thread_ttl:
        threads = await queries.thread_ttls.apply_default_ttl(
            database, conversation_ids=list(conversations), ttl_seconds=retention_seconds
        )
        conversations = {thread.conversation_id for thread in threads}
    removed_count = await remove_expired_conversations(database, conversations, retention_seconds)
    return removed_count, old_executions[-1].id if len(old_executions) == BATCH_SIZE else None


async def remove_expired_conversations(
    database: Database, conversations: Collection[str], retention_seconds: float
) -> int:
    """Delete those of `conversations` that retention doesn't keep, and return the number of their executions."""
    if not conversations:
        return 0
    min_retained_id = await _get_min_retained_id(database, retention_seconds)

    def find_blocker(execution: RemovalCandidateRow) -> str | None:
        # A retry of its parent, or a new fork of its origin, must still find its calls.
        is_referenced = execution.parent or execution.origin or execution.has_undelivered_events
        # The id has the start time, which no update of `ended_at` can change.
        is_recent = (execution.age or 0) < retention_seconds or execution.id >= min_retained_id
        return _find_removal_blocker(execution) or (
            "The execution is retained." if is_referenced or is_recent else None
        )

    results = []
    try:
        results = await _remove_conversations(database, conversations, retention_seconds, find_blocker)
    except RowLocked:
        for conversation_id in conversations:
            with contextlib.suppress(RowLocked):  # The next pass considers the conversation again.
                results += await _remove_conversations(database, [conversation_id], retention_seconds, find_blocker)
    return sum(blocker is None for _, blocker in results)


async def _get_min_retained_id(database: Database, retention_seconds: float) -> str:
    (clock,) = await queries.schedules.get_current_time(database)
    return compute_min_execution_id(clock.now - retention_seconds)


async def _erase_with_descendants(
    database: Database, conversations: list[str], labels: str, eraser: Principal
) -> list[tuple[RemovalCandidateRow, str | None]]:
    """Erase the derived conversations that lack the labels, and then `conversations`.

    The source of a retained conversation is retained too, because the next erasure finds that conversation through it.
    """
    descendants = await queries.removal.list_derived_conversations(
        database, conversation_ids=conversations, labels=labels
    )
    results = []
    for start in range(0, len(descendants), BATCH_SIZE):
        results += await _erase_with_descendants(
            database, [row.conversation_id for row in descendants[start : start + BATCH_SIZE]], labels, eraser
        )
    blockers = {execution.conversation_id: blocker for execution, blocker in results if blocker}
    source_blockers = {
        row.source_conversation_id: blockers[row.conversation_id]
        for row in descendants
        if row.conversation_id in blockers
    }
    return results + await _remove_conversations(
        database,
        conversations,
        0,
        lambda execution: _find_removal_blocker(execution) or source_blockers.get(execution.conversation_id),
        eraser,
    )


async def erase_unused_objects(database: Database, labels: dict[str, str], tenant: str | None) -> None:
    """Delete the crons, assistants and empty threads that have `labels`, in `tenant` or else in every tenant."""
    async with database.transaction() as session:
        await queries.legal_holds.lock_holds(session, is_exclusive=False)
        await queries.threads.erase_unused_objects(session, labels=to_json(labels).decode(), tenant=tenant)


async def erase_conversations(
    database: Database, labels: dict[str, str], after: str | None, scope: AccessScope, eraser: Principal
) -> http.Page[http.Handled]:
    """Erase one batch of the executions in `scope` that have `labels`, with the rest of their conversations."""
    label_filters = build_label_filters(labels)
    rows = await queries.removal.list_labelled_executions(
        database,
        label=label_filters["label"],
        labels=label_filters["labels"],
        after=after or "",
        scope=scope.to_json(),
        limit=BATCH_SIZE,
    )
    results = await _erase_with_descendants(
        database, list({row.conversation_id for row in rows if row.has_all_labels}), label_filters["labels"], eraser
    )
    await queries.registry.clear_dead_letter_samples(database)
    outcomes = {execution.id: blocker for execution, blocker in results}
    for execution, _ in results:
        if execution.parent and not labels.items() <= from_json(execution.parent_labels or "{}").items():
            message = f"It lacks the label, and stores the input and output of {execution.id}."
            outcomes.setdefault(execution.parent, message)
    items = [http.Handled(execution_id=id, refused=blocker) for id, blocker in outcomes.items()]
    return http.Page(items=items, next=rows[-1].id if len(rows) == BATCH_SIZE else None)
