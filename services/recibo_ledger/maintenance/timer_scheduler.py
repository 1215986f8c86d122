"""Polls PostgreSQL for work that is due, and passes each kind to its job. All of the jobs share this one query."""

from recibo_contracts.config.workspace import Workspace
from recibo_ledger.dispatch.admission import AdmissionController
from recibo_ledger.maintenance.call_timers import CallTimers
from recibo_ledger.maintenance.child_executions import ChildExecutions
from recibo_ledger.maintenance.execution_finalizer import ExecutionFinalizer
from recibo_ledger.maintenance.execution_timers import ExecutionTimers
from recibo_ledger.maintenance.lease_reaper import LeaseReaper
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import TIMER_POLL_INTERVAL_SECONDS, CallService
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.runtime.periodic_task import PeriodicTask

_MIN_POLL_INTERVAL_SECONDS = 0.05
_BATCH_SIZE = 500


class TimerScheduler:
    """Runs the jobs for due executions, due calls and ended executions, and waits until the next due time."""

    def __init__(
        self,
        call_service: CallService,
        workspace: Workspace,
        admission_controller: AdmissionController,
        lease_seconds: float,
    ) -> None:
        self.loop = PeriodicTask("timers", self.process_due_work, self._compute_poll_interval)
        self.lease_reaper = LeaseReaper(call_service.database, call_service.bus, lease_seconds)
        """Runs in its own loop. Its grace period also applies to the worker leases that `CallTimers` checks."""
        execution_service = ExecutionService(call_service, workspace)
        self._database = call_service.database
        self._row_locks = call_service.row_locks
        self._capability_names = list(workspace.workers)
        self._admission_controller = admission_controller
        self._execution_timers = ExecutionTimers(call_service, execution_service)
        self._call_timers = CallTimers(
            call_service, ChildExecutions(call_service, execution_service), self.lease_reaper.check_grace_period
        )
        self._finalizer = ExecutionFinalizer(execution_service)
        self._seconds_until_next: float | None = None

    async def process_due_work(self) -> None:
        """Process one batch of due work, and trigger another run if more may be due."""
        # Deferred work stays due, so the limit is raised to reach the work behind it.
        deferred_count, run_batch = self._row_locks.count_deferred_ids(), self._row_locks.run_batch
        (due,) = await queries.calls.get_due_work(
            self._database, limit=_BATCH_SIZE + deferred_count, capabilities=self._capability_names
        )
        self._seconds_until_next = due.seconds_until_next
        self._admission_controller.mark_backlogged(due.backlogged_capabilities)
        await run_batch("execution timers", due.execution_ids, self._execution_timers.start_or_cancel_executions)
        calls = await run_batch("call timers", due.call_ids, self._call_timers.process_due_calls) or []
        has_more_to_finalize = await run_batch("finalization", due.unfinalized_ids, self._finalizer.finalize_batch)
        saved_count = sum(call.saved_row is not None for call in calls)
        is_batch_full = len(due.execution_ids) == _BATCH_SIZE + deferred_count or saved_count >= _BATCH_SIZE
        if has_more_to_finalize or is_batch_full or 0 < saved_count < len(calls):
            self.loop.trigger()

    def _compute_poll_interval(self) -> float:
        if self._seconds_until_next is None:
            return TIMER_POLL_INTERVAL_SECONDS
        return min(max(self._seconds_until_next, _MIN_POLL_INTERVAL_SECONDS), TIMER_POLL_INTERVAL_SECONDS)
