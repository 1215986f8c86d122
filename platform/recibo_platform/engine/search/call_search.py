"""Finds the calls that match a selection, in descending order of id.

No index covers a combination of filters. Each filter's index is instead a source of candidates in the same order, and
the sources take turns to advance one cursor. A page therefore costs a small multiple of its most selective source.
"""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, get_args

from pydantic_core import to_json

from recibo_contracts.calls.models import CallKind, CallState
from recibo_contracts.http import Selection
from recibo_contracts.http.search import CallSelection
from recibo_contracts.ids import compute_min_execution_id, hash_parts
from recibo_contracts.tenants import qualify_key
from recibo_platform.database import queries
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope
from recibo_platform.database.execution_filters import (
    MAX_CLOCK_SKEW_SECONDS,
    build_executions_query,
    build_selection_filters,
    restrict_to_scope,
    split_by_index,
)
from recibo_platform.database.queries.call_search import CallSummaryRow
from recibo_platform.database.queries.common_rows import ExecutionIdRow
from recibo_platform.database.query import Query, Session
from recibo_platform.engine.read_models import MAX_PAGE_BYTES
from recibo_platform.engine.search.call_terms import compute_term, compute_terms, iterate_queued_terms
from recibo_platform.engine.search.partial_receipts import parse_partial_receipt

MAX_CANDIDATES_PER_PAGE = 4000
"""A page ends after about this many candidates, even if it is not full."""
_MIN_BATCH_SIZE = 200
_SCANNED_CALLS_PER_CANDIDATE = 20
"""Skipping this many calls of another kind costs about as much as checking one candidate."""
_TYPICAL_CALLS_PER_EXECUTION = 4
_CALL_ID = re.compile(r"[0-9a-f]{28}-[0-9a-f]{20}")


class _Candidates(NamedTuple):
    call_ids: list[str]
    cursor: str | None
    """Every matching call from this id up to the previous cursor is in `call_ids`. None if that holds for all ids."""


type _Source = Callable[[str, int], Awaitable[_Candidates]]


class CallSearch:
    """One search, whose pages may be fetched over a long time."""

    def __init__(self, session: Session, selection: CallSelection, scope: AccessScope) -> None:
        self._session = session
        self._selection = selection
        self._scope = scope
        self._states: list[str] = [selection.state] if selection.state else list(get_args(CallState))
        self._since = selection.since.timestamp() if selection.since else -math.inf
        self._until = selection.until.timestamp() if selection.until else math.inf
        self._queued_ids: dict[str, set[str]] | None = None
        key = selection.idempotency_key
        self._call_id = key if key and _CALL_ID.fullmatch(key) else None
        """A call without a business key has its id as its idempotency key."""
        values = {
            "idempotency_key": None if self._call_id else key,
            "business_key": selection.business_key
            and qualify_key(selection.tenant or scope.tenant, hash_parts(selection.business_key)),
            "approver": selection.approver,
        }
        self._terms = [compute_term(name, value) for name, value in values.items() if value]

    async def fetch_page(self, cursor: str | None, limit: int) -> tuple[list[CallSummaryRow], str | None]:
        """Return up to `limit` calls after `cursor`, and the next cursor. A page that has a cursor may be empty."""
        # A call is opened after its execution has started.
        before = cursor or compute_min_execution_id(min(self._until + MAX_CLOCK_SKEW_SECONDS, 2**53))
        calls: list[CallSummaryRow] = []
        sources, batch_size = self._list_sources(), max(limit, _MIN_BATCH_SIZE)
        remaining_bytes = MAX_PAGE_BYTES
        for batch_count, source in enumerate(itertools.cycle(sources), 1):
            candidates = await source(before, batch_size)
            row_limit = limit - len(calls)
            rows = await self._load_rows(candidates.call_ids, row_limit, remaining_bytes)
            calls += filter(self._has_terms, rows) if self._terms or self._call_id else rows
            if rows and (len(rows) == row_limit or rows[-1].fills_page):
                is_last = candidates.cursor is None and rows[-1].id == candidates.call_ids[-1]
                return calls, None if is_last else rows[-1].id
            remaining_bytes -= sum(len(row.input) + len(row.output or b"") for row in rows)
            # Only the last source is limited to the scope, so the cursor of another could reveal an execution's id.
            may_end_page = batch_count % len(sources) == 0 and batch_count * batch_size >= MAX_CANDIDATES_PER_PAGE
            if candidates.cursor is None or may_end_page:
                break
            before = candidates.cursor
        return calls, candidates.cursor

    def _list_sources(self) -> list[_Source]:
        selection = self._selection
        if self._call_id:
            return [self._list_by_id]
        sources: list[_Source] = [functools.partial(self._list_by_term, term) for term in self._terms]
        sources += (
            functools.partial(self._list_by_execution, Selection(labels={name: value}), UNRESTRICTED)
            for name, value in selection.labels.items()
        )
        if selection.tenant and selection.tenant != self._scope.tenant:
            sources.append(functools.partial(self._list_by_execution, Selection(tenant=selection.tenant), UNRESTRICTED))
        # The source for a state reads a batch for each name, so a common state is found faster without it.
        if not (sources or selection.name) and self._scope.is_unrestricted:
            kind = selection.kind
            sources.append(functools.partial(self._list_latest_by_kind, kind) if kind else self._list_latest)
        if selection.name or selection.state or selection.since or selection.until:
            sources.append(self._list_by_state)
        if not self._scope.is_unrestricted:
            sources.append(functools.partial(self._list_by_execution, Selection(), self._scope))
        return sources

    def _has_terms(self, row: CallSummaryRow) -> bool:
        """An edit discards earlier votes, so the index can list a call under a term that it no longer has."""
        if (receipt := parse_partial_receipt(row.receipt, row.id)) is None:
            return not self._terms
        has_key = self._call_id in (None, receipt.idempotency_key)
        return has_key and compute_terms(receipt).issuperset(self._terms)

    async def _load_rows(self, call_ids: list[str], limit: int, page_bytes: int) -> list[CallSummaryRow]:
        if not call_ids:
            return []
        return await queries.call_search.list_call_summaries(
            self._session,
            ids=",".join(call_ids),
            states=self._states,
            name=self._selection.name,
            kind=self._selection.kind,
            since=self._since,
            until=self._until,
            labels=to_json(self._selection.labels).decode(),
            tenant=self._selection.tenant,
            scope=self._scope.to_json(),
            limit=limit,
            page_bytes=max(page_bytes, 1),
        )

    async def _list_by_id(self, before: str, limit: int) -> _Candidates:
        return _Candidates([self._call_id] if self._call_id and self._call_id < before else [], None)

    async def _list_latest(self, before: str, limit: int) -> _Candidates:
        rows = await queries.call_search.list_latest_call_ids(self._session, before=before, limit=limit)
        return _build_candidates([row.id for row in rows], limit)

    async def _list_latest_by_kind(self, kind: CallKind, before: str, limit: int) -> _Candidates:
        rows = await queries.call_search.list_latest_call_ids_by_kind(
            self._session, kind=kind, before=before, scan_limit=limit * _SCANNED_CALLS_PER_CANDIDATE, limit=limit
        )
        candidates = _build_candidates([row.id for row in rows], limit)
        return candidates._replace(cursor=rows[-1].id) if rows and rows[-1].is_scan_end else candidates

    async def _list_by_state(self, before: str, limit: int) -> _Candidates:
        rows = await queries.call_search.list_call_ids_by_state(
            self._session,
            states=self._states,
            name=self._selection.name,
            since=self._since,
            until=self._until,
            before=before,
            limit=limit,
        )
        return _build_candidates([row.id for row in rows], limit)

    async def _list_by_term(self, term: str, before: str, limit: int) -> _Candidates:
        # The queue is read before the index, so that a call that moves between them meanwhile is in one of the two.
        if self._queued_ids is None:
            self._queued_ids = {selected_term: set() for selected_term in self._terms}
            async for batch in iterate_queued_terms(self._session):
                for selected_term, queued_ids in self._queued_ids.items():
                    queued_ids.update(row.call_id for row, terms in batch if selected_term in terms)
        rows = await queries.call_search.list_call_ids_by_term(self._session, term=term, before=before, limit=limit)
        call_ids = {row.id for row in rows}.union(call_id for call_id in self._queued_ids[term] if call_id < before)
        return _build_candidates(sorted(call_ids, reverse=True)[:limit], limit)

    async def _list_by_execution(
        self, selection: Selection, scope: AccessScope, before: str, limit: int
    ) -> _Candidates:
        filters = restrict_to_scope(build_selection_filters(selection) | {"cursor": before}, scope)
        execution_limit = limit // _TYPICAL_CALLS_PER_EXECUTION
        found_ids: set[str] = set()
        for part in split_by_index(filters, scope):
            executions = await _build_execution_ids_query(tuple(part))(
                self._session, with_output=False, limit=execution_limit, **part
            )
            found_ids.update(execution.id for execution in executions)
        execution_ids = sorted(found_ids, reverse=True)[:execution_limit]
        rows = await queries.call_search.list_call_ids_by_execution(
            self._session, execution_ids=execution_ids, before=before, limit=limit
        )
        candidates = _build_candidates([row.id for row in rows], limit)
        if candidates.cursor is None and len(execution_ids) == execution_limit:
            return candidates._replace(cursor=execution_ids[-1])
        return candidates


@functools.cache
def _build_execution_ids_query(filters: tuple[str, ...]) -> Query[..., Any]:
    """Select only the ids, so that PostgreSQL doesn't compute each execution's status and other columns."""
    query: Query[..., Any] = build_executions_query(filters)
    ids_query = query.with_source(f"select id from ({query.source.rstrip(';')}) executions")
    return dataclasses.replace(ids_query, row_type=ExecutionIdRow)


def _build_candidates(call_ids: list[str], limit: int) -> _Candidates:
    return _Candidates(call_ids, call_ids[-1] if len(call_ids) == limit else None)
