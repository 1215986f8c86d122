"""Searches and counts the threads that a principal may read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import Field
from pydantic_core import from_json

from recibo_api.agent_server.checkpoints.values import list_thread_values
from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.routing import RequestBody
from recibo_api.agent_server.threads.resolver import build_flow_metadata
from recibo_api.agent_server.threads.views import ThreadField
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import Label
from recibo_contracts.tenants import qualify_conversation_id, split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.queries.threads import MatchedThreadRow

ThreadStatus = Literal["busy", "error", "idle", "interrupted"]

MAX_VALUE_CANDIDATES = 1000
"""State may be encrypted, and no index covers it, so a `values` filter reads the state of each candidate."""
_VALUE_BATCH_SIZE = 50


class ThreadQuery(RequestBody):
    metadata: dict[str, Any] = {}  # noqa: RUF012
    values: dict[str, Any] = {}  # noqa: RUF012
    ids: Annotated[list[Label], Field(max_length=1000)] | None = None
    status: ThreadStatus | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 10
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[ThreadField] | None = None
    extract: Annotated[dict[str, str], Field(max_length=10)] = {}  # noqa: RUF012


@dataclass(frozen=True, slots=True)
class MatchedThread:
    thread_id: str
    conversation_id: str
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class ThreadSearch:
    def __init__(self, dependencies: ApiDependencies, principal: Principal, grant: Grant, query: ThreadQuery) -> None:
        self._dependencies = dependencies
        self._tenant = principal.tenant
        self._grant = grant
        self._query = query

    @classmethod
    async def authorize(cls, dependencies: ApiDependencies, principal: Principal, query: ThreadQuery) -> ThreadSearch:
        value = query.model_dump(include={"metadata", "values", "status", "limit", "offset", "ids"})
        grant = await authorize(principal, "threads", "search", value)
        return cls(dependencies, principal, grant, query.model_copy(update={"metadata": value["metadata"] or {}}))

    async def list_threads(self) -> list[MatchedThread]:
        offset, limit = self._query.offset, self._query.limit
        rows = (
            (await self._filter_by_values(offset + limit))[offset : offset + limit]
            if self._query.values
            else await self._list_rows(offset, limit)
        )
        return [
            MatchedThread(
                split_conversation_id(row.thread_id)[1],
                row.conversation_id,
                from_json(row.metadata) if row.metadata else build_flow_metadata(row.flow or ""),
                row.created_at,
                row.updated_at,
            )
            for row in rows
        ]

    async def count_threads(self) -> int:
        if self._query.values:
            return len(await self._filter_by_values(MAX_VALUE_CANDIDATES + 1))
        rows = await self._fetch_rows(self._query.status, None, 0, 1)
        return (rows[0].match_count or 0) if rows else 0

    async def _list_rows(self, offset: int, limit: int) -> list[MatchedThreadRow]:
        query = self._query
        if query.sort_by != "status" or query.status:
            sort_by = {"state_updated_at": "updated_at", "status": "created_at"}.get(query.sort_by, query.sort_by)
            return await self._fetch_rows(query.status, sort_by, offset, limit)
        rows: list[MatchedThreadRow] = []
        for status in sorted(get_args(ThreadStatus), reverse=query.sort_order == "desc"):
            if len(rows) < offset + limit:
                rows += await self._fetch_rows(status, "created_at", 0, offset + limit - len(rows))
        return rows[offset:]

    async def _filter_by_values(self, match_limit: int) -> list[MatchedThreadRow]:
        candidates = await self._list_rows(0, MAX_VALUE_CANDIDATES + 1)
        matches: list[MatchedThreadRow] = []
        for start in range(0, min(len(candidates), MAX_VALUE_CANDIDATES), _VALUE_BATCH_SIZE):
            batch = candidates[start : start + _VALUE_BATCH_SIZE]
            values = await list_thread_values(self._dependencies, [row.conversation_id for row in batch])
            matches += [row for row in batch if _contains(values.get(row.conversation_id), self._query.values)]
            if len(matches) >= match_limit:
                return matches
        if len(candidates) > MAX_VALUE_CANDIDATES:
            raise InvalidPayload(
                f"A `values` filter reads at most {MAX_VALUE_CANDIDATES:,} threads, and more match the other filters. "
                "Add a `metadata`, `status` or `ids` filter."
            )
        return matches

    async def _fetch_rows(
        self, status: str | None, sort_by: str | None, offset: int, limit: int
    ) -> list[MatchedThreadRow]:
        """Return a page, or with no `sort_by` a row that has the count of all matches."""
        query, grant, tenant, scope = self._query, self._grant, self._tenant, self._grant.scope
        flows = [
            flow
            for flow in self._dependencies.workspace.flows
            if _contains(metadata := build_flow_metadata(flow), query.metadata) and grant.matches(metadata)
        ]
        requester = None if scope.flows else scope.requester
        label_prefix = f"\n{requester}\n" if requester else tenant and f"\t{tenant}\n"
        async with self._dependencies.database.transaction() as session:
            await queries.threads.enable_custom_plans(session)
            candidates = await queries.threads.list_status_candidates(session, status=status) if status else []
            return await queries.threads.search_threads(
                session,
                tenant=tenant,
                ids=None if query.ids is None else [qualify_conversation_id(tenant, id) for id in query.ids],
                metadata=encode_metadata(query.metadata),
                access_filter=grant.filter_json,
                status=status,
                status_candidates=candidates[0].conversation_ids if candidates else None,
                scope=None if scope.includes_flow(tenant) else scope.to_json(),
                requester=requester,
                flows=flows,
                labels=[label_prefix + flow for flow in flows] if label_prefix else None,
                sort_by=sort_by,
                is_descending=query.sort_order == "desc",
                offset=offset,
                limit=limit,
                row_limit=offset + limit if sort_by else None,
            )


def _contains(actual: Any, expected: Any) -> bool:
    """Return what `actual @> expected` returns in PostgreSQL."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and _contains(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(actual, list) and all(any(_contains(item, value) for item in actual) for value in expected)
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)
