"""The API's `ExecutionService`. Its operations wait for a locked row without holding a connection."""

from functools import partial
from typing import override

from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Failure
from recibo_platform.database.queries.executions import InsertedExecutionRow
from recibo_platform.engine.calls.batch_commit import NewCall
from recibo_platform.engine.executions.execution_service import ExecutionRequest, ExecutionService


class LockWaitingExecutionService(ExecutionService):
    """Each operation raises `RowLocked` only before its commit, so it is safe to repeat."""

    @override
    async def start_execution(self, request: ExecutionRequest) -> InsertedExecutionRow | None:
        operation = partial(super().start_execution, request)
        return await self._call_service.row_locks.run_request(request.stored_conversation_id, operation)

    @override
    async def start_call(self, request: ExecutionRequest, call: NewCall) -> bool:
        operation = partial(super().start_call, request, call)
        return await self._call_service.row_locks.run_request(request.stored_conversation_id, operation)

    @override
    async def cancel_execution(
        self, execution_id: str, principal: Principal, cause: Failure | None = None, *, is_rollback: bool = False
    ) -> None:
        operation = partial(super().cancel_execution, execution_id, principal, cause, is_rollback=is_rollback)
        await self._call_service.row_locks.run_request(execution_id, operation)

    @override
    async def retry_execution(
        self, execution_id: str, principal: Principal, release: bool, reuse: bool = False
    ) -> None:
        operation = partial(super().retry_execution, execution_id, principal, release, reuse)
        await self._call_service.row_locks.run_request(execution_id, operation)

    @override
    async def send_signal(
        self, execution_id: str, name: str, payload: bytes, key: str | None, principal: Principal
    ) -> None:
        operation = partial(super().send_signal, execution_id, name, payload, key, principal)
        await self._call_service.row_locks.run_request(execution_id, operation)
