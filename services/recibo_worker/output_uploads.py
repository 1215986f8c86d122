"""Runs the uploads of large outputs in the background, so that an upload that has to wait occupies no slot."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from recibo_platform.runtime.memory_budget import ByteSemaphore
from recibo_platform.runtime.periodic_task import spawn_task


class OutputUploads:
    """The background uploads retain at most `budget_bytes`. Any further upload blocks its caller, as backpressure."""

    def __init__(self, budget_bytes: int) -> None:
        self.tasks_by_token: dict[str, asyncio.Task[None]] = {}
        """The unfinished background uploads, by attempt token."""
        self._semaphore = ByteSemaphore(budget_bytes)

    async def start_upload(self, token: str, output_size: int, upload: Coroutine[Any, Any, None]) -> None:
        """Run `upload` in the background if `output_size` bytes fit the budget, and otherwise wait for it."""
        if not (reservation := self._semaphore.try_reserve(output_size)):
            return await upload

        async def run_upload() -> None:
            try:
                await upload
            finally:
                reservation.release()
                del self.tasks_by_token[token]

        self.tasks_by_token[token] = spawn_task(run_upload())
        return None
