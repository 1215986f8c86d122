"""Reads what became of approvals and questions: one by its id, or all that a person has decided."""

from collections.abc import Iterable
from datetime import UTC

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.thread_access import find_hidden_question_ids
from recibo_api.inbox.summaries import build_summary_fields, get_question_kind, load_previews, load_receipts
from recibo_contracts.calls import approvals
from recibo_contracts.calls.models import Principal, Receipt
from recibo_contracts.http import Page
from recibo_contracts.http.inbox import PastDecision, QuestionOutcome, QuestionStatus
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.read_models import build_decision_record, list_votes

_MAX_DECISION_NUMBER = 2**63 - 1


async def load_outcomes(database: Session, principal: Principal, call_ids: Iterable[str]) -> dict[str, QuestionOutcome]:
    """Omit a call that `principal` may not read, or that is neither an approval nor a question."""
    scope = get_scope(principal)
    calls = [
        (row, receipt)
        for row, receipt in await load_receipts(database, call_ids)
        if receipt.kind == "question" or receipt.needs_approval
        if scope.includes_execution(row) or scope.includes_question(row, approvals.get_allowed_roles(receipt))
    ]
    questions = ((row.id, row, approvals.get_allowed_roles(receipt)) for row, receipt in calls)
    hidden_ids = await find_hidden_question_ids(database, principal, questions)
    previews = await load_previews(database, (row.id for row, _ in calls if row.id not in hidden_ids))
    ((now,),) = await queries.inbox.get_database_time(database)
    return {
        row.id: QuestionOutcome(
            **build_summary_fields(row, get_question_kind(receipt), preview),
            status=_get_status(row, receipt, now),
            decision=receipt.decision and build_decision_record(receipt.decision),
            votes=list_votes(receipt),
            state=receipt.state,
            error=receipt.error,
            is_undone=row.undo_state == "done",
        )
        for row, receipt in calls
        if (preview := previews.get(row.id))
    }


async def list_past_decisions(
    database: Session, principal: Principal, voter: Principal, cursor: str | None, limit: int
) -> Page[PastDecision]:
    """Return the decisions of `voter`, newest first, without those that `principal` may no longer read."""
    rows = await queries.inbox.list_decisions(
        database,
        principals=list(voter.list_names()),
        tenant=voter.tenant,
        before=int(cursor or _MAX_DECISION_NUMBER),
        limit=limit + 1,
    )
    outcomes = await load_outcomes(database, principal, {row.call_id for row in rows[:limit]})
    items = [
        PastDecision(at=row.at.astimezone(UTC), approved=row.approved, comment=row.comment, outcome=outcome)
        for row in rows[:limit]
        if (outcome := outcomes.get(row.call_id))
    ]
    return Page(items=items, next=str(rows[limit - 1].number) if len(rows) > limit else None)


def _get_status(row: queries.inbox.QuestionDetailRow, receipt: Receipt, now: float) -> QuestionStatus:
    """The ledger settles an expired or cancelled question a moment after that stops accepting answers."""
    if decision := receipt.decision:
        return "answered" if decision.approved is None else "approved" if decision.approved else "rejected"
    if error := receipt.error:
        return "expired" if error.category == "expired" else "rejected" if error.category == "rejected" else "cancelled"
    if row.has_execution_ended or receipt.state == "completed":
        return "cancelled"
    is_waiting = receipt.wait_reason in ("approval", "answer")
    expires_at = approvals.get_expiry_time(receipt, row.due_at) if is_waiting else None
    return "expired" if expires_at is not None and expires_at <= now else "open"
