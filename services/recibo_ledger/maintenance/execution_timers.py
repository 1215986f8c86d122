"""Starts executions whose start delay has elapsed, and cancels those that are past their deadline or orphaned."""

import contextlib

from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Failure
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.execution_service import ExecutionService

_LEDGER_PRINCIPAL = Principal(name="the ledger", roles=())
_PARENT_ENDED = Failure(category="cancelled", message="The parent execution ended.")
_DEADLINE_PASSED = Failure(category="deadline", message="The execution's deadline passed.")


class ExecutionTimers:
    def __init__(self, call_service: CallService, execution_service: ExecutionService) -> None:
        self._database = call_service.database
        self._bus = call_service.bus
        self._execution_service = execution_service

    async def start_or_cancel_executions(self, execution_ids: list[str]) -> None:
        """Process executions that are due, and notify the orchestrators."""
        for row in await queries.executions.start_delayed_executions(self._database, ids=execution_ids):
            if row.orphaned or row.is_past_deadline:
                failure = _PARENT_ENDED if row.orphaned else _DEADLINE_PASSED
                with contextlib.suppress(Conflict):
                    await self._execution_service.cancel_execution(row.id, _LEDGER_PRINCIPAL, failure)
            elif row.turn:
                async with self._database.transaction() as session:
                    await queries.executions.lock_conversation(session, conversation_id=row.conversation_id)
                    await queries.executions.clear_start_delay(session, id=row.id)
                    await queries.executions.promote_next_turn(session, conversation_id=row.conversation_id)
        await self._bus.publish_notification("runnable")
