"""Lists the open approvals and questions for one caller. PostgreSQL filters, counts, sorts and pages them."""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic_core import to_json

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.thread_access import find_hidden_question_ids
from recibo_api.inbox import text_search
from recibo_api.inbox.summaries import build_summary_fields, get_question_kind, load_previews, load_receipts
from recibo_contracts.calls import approvals
from recibo_contracts.calls.models import ALL_ROLES, Principal, Receipt, WaitReason, normalize_name
from recibo_contracts.http.inbox import CallPreview, Inbox, InboxItem, InboxOrder, QuestionKind, WaitingFor
from recibo_platform.database import queries
from recibo_platform.database.queries.inbox import InboxRow, QuestionDetailRow
from recibo_platform.database.query import Session

CURSOR_PATTERN = r"^(-?[0-9]{1,12}\.[0-9]{1,17}|inf)_[0-9a-f-]{49}$"
"""A cursor is the sort key of the previous page's last item, so it stays valid when that item closes."""
_WAIT_REASONS: dict[QuestionKind, WaitReason] = {"approval": "approval", "question": "answer"}


@dataclass(frozen=True, slots=True)
class InboxFilter:
    search: str | None
    flow: str | None
    name: str | None
    kind: QuestionKind | None
    labels: dict[str, str]
    waiting_for: WaitingFor | None

    def serialize_labels(self) -> str | None:
        return to_json(self.labels).decode() if self.labels else None


class InboxReader:
    def __init__(self, database: Session) -> None:
        self._database = database

    async def list_items(
        self,
        principal: Principal,
        voter: Principal,
        inbox_filter: InboxFilter,
        order: InboxOrder,
        cursor: str | None,
        limit: int,
    ) -> Inbox:
        """`voter` is the principal under whose name the votes of `principal` are recorded."""
        scope, hidden_ids = get_scope(principal).to_json(), await self._find_hidden_ids(principal)
        search = await self._search_questions(scope, inbox_filter)
        cursor_key, _, cursor_id = (cursor or "-inf_").partition("_")
        query_inbox = functools.partial(
            queries.inbox.query_inbox,
            self._database,
            scope=scope,
            hidden_ids=",".join(hidden_ids) or None,
            matching_ids=",".join(search.matching_ids) if search else None,
            flow=inbox_filter.flow,
            name=inbox_filter.name,
            wait_reason=_WAIT_REASONS[inbox_filter.kind] if inbox_filter.kind else None,
            labels=inbox_filter.serialize_labels(),
            grants=None if ALL_ROLES in principal.roles else list(principal.roles),
            waiting_for=inbox_filter.waiting_for,
            order=order,
            cursor_key=float(cursor_key),
            cursor_id=cursor_id,
            limit=limit + 1,
        )
        voter_names = set(map(normalize_name, voter.list_names()))
        (row,) = await query_inbox(voter_names=list(voter_names))
        # SQL can't normalize a name that is not ASCII, so it returns those names, and they are compared here.
        if other_spellings := {name for name in row.non_ascii_names if voter.has_name(name)} - voter_names:
            (row,) = await query_inbox(voter_names=list(voter_names | other_spellings))
        counts: dict[WaitingFor, int] = {"me": row.my_count, "others": row.match_count - row.my_count}
        return Inbox(
            items=await self._load_items(row, limit),
            next=f"{row.sort_keys[limit - 1]}_{row.ids[limit - 1]}" if len(row.ids) > limit else None,
            total=counts[inbox_filter.waiting_for] if inbox_filter.waiting_for else row.match_count,
            unsearched_count=len(search.unsearched_ids - hidden_ids) if search else 0,
            counts=counts,
            flows=tuple(sorted(row.flows)),
            names=tuple(sorted(row.names)),
        )

    async def _find_hidden_ids(self, principal: Principal) -> set[str]:
        if not isinstance(principal, ProjectUser):
            return set()
        rows = await queries.inbox.list_questions_of_executions(self._database, scope=get_scope(principal).to_json())
        return await find_hidden_question_ids(
            self._database, principal, ((row.id, row, tuple(row.grants)) for row in rows)
        )

    async def _search_questions(self, scope: str | None, inbox_filter: InboxFilter) -> text_search.TextSearch | None:
        """Read the questions that pass the other filters in batches, and retain only the ids of the matches."""
        if not inbox_filter.search:
            return None
        search = text_search.TextSearch(self._database, inbox_filter.search)
        for kind in (inbox_filter.kind,) if inbox_filter.kind else _WAIT_REASONS:
            cursor: str | None = ""
            while cursor is not None:
                rows = await queries.inbox.list_searched_questions(
                    search.session,
                    scope=scope,
                    flow=inbox_filter.flow,
                    name=inbox_filter.name,
                    wait_reason=_WAIT_REASONS[kind],
                    labels=inbox_filter.serialize_labels(),
                    patterns=search.list_like_patterns(),
                    after=cursor,
                    limit=text_search.BATCH_SIZE,
                    max_bytes=text_search.MAX_BATCHED_PAYLOAD_BYTES,
                )
                await search.search_batch(rows)
                cursor = rows[-1].id if len(rows) == text_search.BATCH_SIZE else None
        return search

    async def _load_items(self, row: InboxRow, limit: int) -> list[InboxItem]:
        """Omit a question that has closed since `row` was read."""
        groups = dict(zip(row.ids[:limit], row.waiting_for, strict=False))
        previews = await load_previews(self._database, groups)
        items = {
            detail.id: _build_item(detail, receipt, preview, groups[detail.id])
            for detail, receipt in await load_receipts(self._database, groups)
            if receipt.wait_reason in _WAIT_REASONS.values() and (preview := previews.get(detail.id))
        }
        return [items[id] for id in groups if id in items]


def _build_item(row: QuestionDetailRow, receipt: Receipt, preview: CallPreview, waiting_for: WaitingFor) -> InboxItem:
    expires_at = approvals.get_expiry_time(receipt, row.due_at)
    return InboxItem(
        **build_summary_fields(row, get_question_kind(receipt), preview),
        roles=approvals.get_allowed_roles(receipt),
        vote_count=len(receipt.approval_state.votes) if receipt.approval_state else 0,
        needed=approvals.get_rule(approvals.get_active_policy(receipt)).count,
        expires_at=None if expires_at is None else datetime.fromtimestamp(expires_at, UTC),
        waiting_for=waiting_for,
    )
