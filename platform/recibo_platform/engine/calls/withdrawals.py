"""Stores the withdrawal of calls whose `await` was cancelled."""

from collections.abc import Mapping, Sequence

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import WithdrawalState
from recibo_contracts.http import Attention
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, commit_batch
from recibo_platform.engine.calls.call_service import CallService, StoredCall, apply_transition


async def withdraw_calls(session: Session, withdrawals: Mapping[str, WithdrawalState]) -> list[StoredCall]:
    """Apply `withdrawals`, keyed by call id. The transaction of `session` must hold their executions' locks."""
    calls = await apply_transition(
        session, withdrawals, lambda call: state_machine.withdraw_call(call, withdrawals[call.receipt.id])
    )
    for call in calls:
        if call.receipt.kind == "signal":
            await queries.signals.release_signal(session, call_id=call.receipt.id, name=call.receipt.name)
    return calls


async def overrule_withdrawals(session: Session, attention_json: str | None, release: bool) -> list[StoredCall]:
    """Let the node await its withdrawn calls again, if a withdrawal stopped the execution and `release` is false."""
    attention = Attention.model_validate_json(attention_json) if attention_json else None
    if release or attention is None or attention.reason != "withdrawn":
        return []
    return await withdraw_calls(session, dict.fromkeys(attention.calls, "overruled"))


async def commit_with_withdrawals(
    service: CallService, commits: Sequence[ExecutionCommit]
) -> list[queries.orchestrator.CommittedExecutionRow]:
    """Run `commit_batch`, and apply the withdrawals of each written commit in the same transaction.

    A withdrawal is therefore fenced by the execution's token, and durable together with the calls that follow it.
    """
    if not any(commit.withdrawals for commit in commits):
        return await commit_batch(service.database, commits)
    async with service.database.transaction() as session:
        rows = await commit_batch(session, commits)
        written_ids = {row.id for row in rows}
        withdrawals = {
            call_id: withdrawal
            for commit in commits
            if commit.execution_id in written_ids
            for call_id, withdrawal in commit.withdrawals.items()
        }
        calls = await withdraw_calls(session, withdrawals)
    await service.publish_notifications(calls)
    if any(call.receipt.kind == "signal" for call in calls):
        await service.bus.publish_notification("due")
    return rows
