"""Finds the child flow whose result a model's tool call must reuse, because a second child would repeat an effect."""

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.errors import Unavailable
from recibo_contracts.messages import CallResult
from recibo_orchestrator.concurrency.withdrawals import WithdrawalTracker
from recibo_orchestrator.deduplication.result_reuse import compute_input_identity
from recibo_orchestrator.deduplication.retry_loop_guard import RetryLoopGuard
from recibo_orchestrator.deduplication.reuse_notices import format_child_reuse_notice
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.state.request_history import list_preceding_entries
from recibo_orchestrator.state.tool_runs import add_reused_failure, get_tool_run
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.calls.receipts import UnparsableReceipt


class DuplicateChildFinder:
    def __init__(self, database: Database, withdrawals: WithdrawalTracker, retry_loop_guard: RetryLoopGuard) -> None:
        self._database = database
        self._withdrawals = withdrawals
        self._retry_loop_guard = retry_loop_guard

    async def find_duplicate(self, graph_task: GraphTask, request: CallRequest) -> str | CallResult | None:
        """Return the id of the call that `request` must reuse, the failure that it must raise, or None to open it.

        After None, the caller must open `request` without suspending, so that a parallel duplicate finds it.
        """
        if request.kind != "child" or not (tool_run := get_tool_run()):
            return None
        if any(entry in tool_run.entries for entry in list_preceding_entries(graph_task, request)):
            return None  # The tool has a retry loop, which `RetryLoopGuard` checks.
        try:
            return await self._find_applied_child(graph_task, request, {entry.id for entry in tool_run.entries})
        except UnparsableReceipt as error:
            graph_task.execution.fail(error)
            await graph_task.execution.halt()
        except Unavailable:  # The tool would catch this error.
            graph_task.execution.abandon()
            await graph_task.execution.halt()

    async def _find_applied_child(
        self, graph_task: GraphTask, request: CallRequest, tool_call_entry_ids: set[str]
    ) -> str | CallResult | None:
        execution, identity = graph_task.execution, compute_input_identity(request, request.input)
        rows = await queries.reuse.list_reusable_calls(self._database, id=execution.id, kind="child", name=request.name)
        stored_ids: list[str] = [
            row.id for row in rows if row.input and compute_input_identity(request, row.input) == identity
        ]
        visited_ids = set(tool_call_entry_ids)
        # The call history is scanned again after each wait, because another duplicate may have started a child.
        while call_id := next(
            (id for id in stored_ids + _list_step_ids(graph_task, request) if id not in visited_ids), None
        ):
            visited_ids.add(call_id)
            while (entry := execution.call_history.entries.get(call_id)) and not entry.result:
                await self._withdrawals.wait_until_settled(graph_task, entry)
            if not await self._retry_loop_guard.get_child_effect(call_id):
                continue
            receipt = (await call_service.load_calls(self._database, [call_id]))[0].receipt
            if receipt.reused_call_id in tool_call_entry_ids:
                continue
            if not receipt.error:
                return call_id
            # The ledger reuses only successes, so a failure is not recorded again, and each replay derives it.
            add_reused_failure(request.name)
            message = f"{receipt.error.message} {format_child_reuse_notice(request.name)}"
            result = call_service.build_result(receipt, 0, (0, 0), None)
            return result.model_copy(update={"error": receipt.error.model_copy(update={"message": message})})
        return None


def _list_step_ids(graph_task: GraphTask, request: CallRequest) -> list[str]:
    """Return the ids of the current step's calls that are identical to `request`, including uncommitted ones."""
    key, entries = (request.kind, request.name, request.identity), graph_task.execution.call_history.entries.values()
    return [entry.id for entry in entries if (entry.kind, entry.name, entry.identity) == key]
