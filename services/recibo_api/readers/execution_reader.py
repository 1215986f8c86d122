"""Reads executions and calls, optionally waiting until they end."""

from recibo_api.readers.budgeted_session import PayloadReadLimitExceeded, limit_payload_reads
from recibo_api.readers.long_poll import LongPollRegistry
from recibo_contracts import http
from recibo_contracts.calls.models import SETTLED_STATES
from recibo_contracts.errors import NotFound, Unavailable
from recibo_contracts.events import Event
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.runtime.periodic_task import Batcher
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_RESPONSE_BYTES, request_memory

_MAX_BATCH_OUTPUT_BYTES = 2 * MAX_UNBUDGETED_RESPONSE_BYTES


class ExecutionReader:
    def __init__(self, read_models: ReadModels, long_polls: LongPollRegistry) -> None:
        self._read_models = read_models
        self._long_polls = long_polls
        self._read_batcher = Batcher(self._read_executions, max_batch_size=64)

    async def get_execution(
        self, execution_id: str, wait_seconds: float = 0, scope: AccessScope = UNRESTRICTED
    ) -> http.Execution:
        """Return the execution when it ends or `wait_seconds` elapse. Raise `NotFound` if `scope` excludes it."""
        with self._long_polls.register_waiter(execution_id, wait_seconds) as wakeup_event:
            executions = await self._read_batcher.submit(execution_id)
            if executions is None:
                executions = await self._read_models.get_executions([execution_id])
            execution = executions.get(execution_id)
            if execution is None or not scope.includes_execution(execution):
                raise NotFound(f"There is no execution {execution_id}.")
            if not wait_seconds or execution.status in http.ENDED:
                return execution
            await wakeup_event.wait()
        return await self.get_execution(execution_id)

    async def wait_for_end(self, execution: http.Execution, wait_seconds: float) -> http.Execution:
        """Like `get_execution`, but return `execution` in an outage, because its starter must get its id."""
        try:
            return await self.get_execution(execution.execution_id, wait_seconds)
        except Unavailable:
            return execution

    async def check_execution_exists(self, execution_id: str) -> None:
        """Raise `NotFound` if there is no such execution."""
        await self.get_execution(execution_id)

    async def get_call(self, call_id: str, wait_seconds: float = 0) -> http.CallRecord:
        """Return the call when it settles or `wait_seconds` elapse."""
        with self._long_polls.register_waiter(call_id, wait_seconds) as wakeup_event:
            call = await self._read_models.get_call(call_id)
            if not wait_seconds or call.state in SETTLED_STATES:
                return call
            del call  # Its input may be large.
            if memory := request_memory.get():
                memory.release_response()
            await wakeup_event.wait()
        return await self._read_models.get_call(call_id)

    async def list_events(self, execution_id: str, after_number: int, limit: int) -> tuple[list[Event], bool]:
        """Return the events after `after_number`, and whether the execution can still record more events."""
        return await self._read_models.list_events(execution_id, after_number, limit)

    async def _read_executions(self, execution_ids: list[str]) -> list[dict[str, http.Execution] | None]:
        """Return None for each id if the outputs are large. Each request then reserves memory and reads its own."""
        try:
            with limit_payload_reads(_MAX_BATCH_OUTPUT_BYTES):
                executions = await self._read_models.get_executions(execution_ids)
        except PayloadReadLimitExceeded:
            return [None] * len(execution_ids)
        return [{id: executions[id]} if id in executions else {} for id in execution_ids]
