"""Finds what blocks work while every service runs: long-held locks, a full backlog and quarantined calls."""

import asyncio

from recibo_api.operations.admission_control import AdmissionController
from recibo_cli.doctor.check_result import CheckResult
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session

MIN_LOCK_SECONDS = 5.0
_MAX_QUARANTINED_CALLS = 1000
_MAX_DISPLAYED_CALLS = 3


async def find_long_lock_holders(session: Session) -> list[queries.health.LockHolderRow]:
    """Return the lock holders whose transactions have been open for at least `MIN_LOCK_SECONDS`."""
    holders = await queries.health.list_lock_holders(session)
    # PostgreSQL hides the age of another role's transaction, so a second sample establishes a lower bound.
    transactions_without_age = {(row.pid, row.transaction_id) for row in holders if row.seconds is None}
    if transactions_without_age:
        await asyncio.sleep(MIN_LOCK_SECONDS)
        holders = await queries.health.list_lock_holders(session)
    return [
        row
        for row in holders
        if (row.pid, row.transaction_id) in transactions_without_age or (row.seconds or 0) >= MIN_LOCK_SECONDS
    ]


def build_lock_result(holder: queries.health.LockHolderRow) -> CheckResult:
    duration = (
        f"at least {MIN_LOCK_SECONDS:.0f} s (the exact duration requires pg_read_all_stats)"
        if holder.seconds is None
        else f"{holder.seconds:.0f} s"
    )
    tables = ", ".join(f"recibo.{table}" for table in holder.tables)
    return CheckResult(
        "locks",
        "failed",
        f"The transaction of pid {holder.pid} (role '{holder.role}', application '{holder.application}') has been open "
        f"for {duration}, and holds locks in {tables}. Work that needs the locked rows waits. "
        f"End the transaction, or run in PostgreSQL: select pg_terminate_backend({holder.pid})",
    )


async def check_backlog(session: Session, workspace: Workspace, max_backlog: int) -> list[CheckResult]:
    controller = AdmissionController(session, max_backlog, len(workspace.flows) + len(workspace.specialists))
    await controller.refresh_backlog_count()
    if not (flows := controller.list_full_flows()):
        return []
    detail = (
        f"The backlog has reached its limit of {max_backlog:,} (RECIBO_MAX_BACKLOG), so starts of "
        f"{', '.join(map(repr, flows))} get 429. Add workers or orchestrators, or raise the limit."
    )
    return [CheckResult("backlog", "warning", detail)]


async def check_quarantine(session: Session) -> list[CheckResult]:
    rows = await queries.quarantine.list_quarantined_calls(session, after="", limit=_MAX_QUARANTINED_CALLS)
    if not rows:
        return []
    execution_ids = tuple(dict.fromkeys(get_execution_id(row.id) for row in rows))
    call_ids = ", ".join(row.id for row in rows[:_MAX_DISPLAYED_CALLS])
    detail = (
        f"Calls whose receipt can't be parsed: {call_ids}{' and others' if len(rows) > _MAX_DISPLAYED_CALLS else ''}. "
        f"The deploy check skips them. For the cause, run: recibo show {execution_ids[0]}"
    )
    return [CheckResult("quarantine", "warning", detail, execution_ids)]
