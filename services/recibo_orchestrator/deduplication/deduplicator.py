"""Applies the duplicate checks, in order, to each new effect or child flow of one execution."""

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.http import Attention
from recibo_contracts.messages import CallResult
from recibo_contracts.tenants import get_tenant
from recibo_orchestrator.concurrency.withdrawals import WithdrawalTracker
from recibo_orchestrator.conversations.effect_notices import find_reported_call_ids
from recibo_orchestrator.deduplication.duplicate_children import DuplicateChildFinder
from recibo_orchestrator.deduplication.fork_history import ForkHistory
from recibo_orchestrator.deduplication.result_reuse import ResultReuse
from recibo_orchestrator.deduplication.retry_loop_guard import RetryLoopGuard
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_platform.database.connection import Database


class Deduplicator:
    def __init__(
        self,
        execution: ReplayedExecution,
        withdrawals: WithdrawalTracker,
        database: Database,
        *,
        has_stored_calls: bool,
    ) -> None:
        self._retry_loop_guard = RetryLoopGuard(execution, withdrawals, database, execution.released_call_ids)
        self.duplicate_children = DuplicateChildFinder(database, withdrawals, self._retry_loop_guard)
        self.result_reuse = ResultReuse(execution, database, has_stored_calls=has_stored_calls)
        self.fork_history = ForkHistory(
            execution.id, get_tenant(execution.conversation_id), execution.released_call_ids
        )
        self.trusts_informed_models = False
        """Whether a branch has a new input, for which a model that was told of an effect may request another one."""

    async def find_earlier_call(
        self, task: GraphTask, call_id: str, request: CallRequest
    ) -> str | CallResult | Attention | None:
        """Return the id or the result of the call that `request` reuses, a reason to stop, or None if it is new.

        The caller must open the call without suspending, so that a parallel duplicate finds it.
        """
        if duplicate := await self.duplicate_children.find_duplicate(task, request):
            return duplicate
        if reused_id := self.result_reuse.find_reusable_call_id(task, request):
            self.fork_history.discard_call(reused_id)
            return reused_id
        known_ids = find_reported_call_ids() if self.trusts_informed_models else ()
        inherited_call = self.fork_history.claim_matching_call(request, known_ids)
        return inherited_call or await self._retry_loop_guard.check_request(task, call_id, request)
