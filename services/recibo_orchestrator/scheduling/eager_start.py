"""Receives the executions that the API has inserted with this orchestrator as their owner."""

from recibo_contracts import messages
from recibo_contracts.ids import generate_token
from recibo_contracts.tenants import qualify_conversation_id
from recibo_orchestrator.scheduling.execution_manager import ExecutionManager
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.orchestrator import AcquiredExecutionRow
from recibo_platform.engine.executions.eager_start import release_unstarted_executions
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import spawn_task

MAX_START_DELAY_SECONDS = 0.25
"""An orchestrator that receives an eager start later than this is overloaded. It releases the execution, and so makes
new executions of the flow wait in the database, in the order of their priority."""


class EagerStartReceiver:
    def __init__(
        self, manager: ExecutionManager, pool: RunnerPool, settings: Settings, database: Database, bus: MessageBus
    ) -> None:
        self._manager = manager
        self._pool = pool
        self._settings = settings
        self._database = database
        self._bus = bus
        self._start_token = generate_token()
        """The fencing token of eager starts. One is enough, because an execution has at most one eager start."""

    @property
    def _has_capacity(self) -> bool:
        """Whether to accept eager starts. The remaining capacity is acquired in the order of priority."""
        return not self._manager.is_stopping and len(self._pool.runners) < self._settings.max_resident // 2

    async def renew_lease(self, database: Database, lease: float) -> None:
        """Renew the lease, and offer eager starts if there is capacity. Call this only after subscribing to them.

        This runs on the lease's own thread, also while a node blocks the event loop.
        """
        is_responsive = self._manager.is_responsive
        start_token = self._start_token if self._has_capacity and is_responsive else None
        await self._manager.renew_lease(database, lease, start_token)
        if not is_responsive:  # Another orchestrator can run the starts that are unread.
            rows = await queries.orchestrator.list_owned_executions(database, owner=self._pool.orchestrator_id)
            await self._manager.release_orphans(database, [row for row in rows if row.unstarted_seconds is not None])

    def start_assigned_executions(self, message: messages.EagerStart) -> None:
        """Run the executions of `message`, or release those that this process can't run now."""
        if not messages.is_equal_mac(message.mac, messages.compute_start_mac(self._start_token, message.executions)):
            return
        pool, declined_ids = self._pool, []
        cutoff = pool.dispatcher.clock.estimate_time() - MAX_START_DELAY_SECONDS
        for execution in message.executions:
            flow = pool.flows[execution.fingerprint]
            if execution.id in pool.runners:
                continue
            if not self._has_capacity or execution.created_at < cutoff or pool.limiter.is_limited(flow.name):
                declined_ids.append(execution.id)
                continue
            row = _build_acquired_row(execution, self._start_token)
            pool.start_runner(row, is_eager_start=True, is_output_awaited=execution.is_awaited)
        if declined_ids:
            spawn_task(release_unstarted_executions(self._database, self._bus, declined_ids, self._start_token))


def _build_acquired_row(execution: messages.AssignedExecution, start_token: str) -> AcquiredExecutionRow:
    return AcquiredExecutionRow(
        id=execution.id,
        token=start_token,
        conversation_id=qualify_conversation_id(execution.tenant, execution.conversation_id or execution.id),
        fingerprint=execution.fingerprint,
        is_first_run=True,
        heads="{}",
        takeovers=0,
        traced=0,
        released=None,
        traceparent=execution.traceparent,
        tracestate=execution.tracestate,
        priority=execution.priority,
        has_inherited_calls=False,
        streamed=False,
        run_number=0,
        requested_by=execution.requested_by,
        is_child=False,
        is_restored=False,
        follows_failed_turn=False,
        context=None if execution.context is None else execution.context.encode(),
        incarnation=execution.incarnation,
        input=None if execution.input is None else execution.input.encode(),
    )
