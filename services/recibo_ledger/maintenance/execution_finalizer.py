"""Finalizes executions that have ended with work outstanding, such as open calls or an undo."""

import time

from recibo_platform.encryption.keyring import Damaged, MissingKey
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.observability.logging import log

_BATCH_SIZE = 20
"""The batch is small, so that timers are not delayed when many executions end at the same time."""
_DECRYPTION_RETRY_DELAY_SECONDS = 5.0


class ExecutionFinalizer:
    def __init__(self, execution_service: ExecutionService) -> None:
        self._execution_service = execution_service
        self._decryption_failed_at: dict[str, float] = {}
        """The monotonic time of each recent failure, by execution id."""

    async def finalize_batch(self, execution_ids: list[str]) -> bool:
        """Finalize the first `_BATCH_SIZE` eligible executions. Return whether more eligible executions remain."""
        now = time.monotonic()
        self._decryption_failed_at = {
            execution_id: failed_at
            for execution_id, failed_at in self._decryption_failed_at.items()
            if now - failed_at < _DECRYPTION_RETRY_DELAY_SECONDS
        }
        eligible_ids = [
            execution_id for execution_id in execution_ids if execution_id not in self._decryption_failed_at
        ]
        for execution_id in eligible_ids[:_BATCH_SIZE]:
            try:
                await self._execution_service.finalize_execution(execution_id)
            except (Damaged, MissingKey) as error:  # One unreadable execution must not block the others.
                self._decryption_failed_at[execution_id] = now
                log.warning("cannot decrypt the data for an undo", execution_id=execution_id, reason=str(error))
        return len(eligible_ids) > _BATCH_SIZE
