"""Finds the effects whose result the handler has continued without.

Such a handler's next effect may be a fallback, and its output may deny an effect that was applied.
"""

import asyncio
from dataclasses import dataclass

from recibo._internal.wait_scopes import WaitScope
from recibo_contracts.messages import CallResult


@dataclass(slots=True)
class RequestedEffect:
    task: asyncio.Task[CallResult]
    scopes: frozenset[WaitScope]
    is_received: bool = False
    """Whether `perform` returned the result before any of `scopes` had ended."""

    @property
    def is_abandoned(self) -> bool:
        return any(scope.is_abandoned or (scope.has_ended and not self.is_received) for scope in self.scopes)


def is_caller_waiting(scopes: frozenset[WaitScope]) -> bool:
    return not any(scope.has_ended or scope.is_abandoned for scope in scopes)


async def wait_for_abandoned_effects(effects: list[RequestedEffect]) -> list[asyncio.Task[CallResult]]:
    """Wait until every abandoned effect among `effects` has settled, and return their tasks."""
    if effects:
        await asyncio.sleep(0)  # Let a cancellation that the handler has just requested reach its task or its job.
    while True:
        tasks = [effect.task for effect in effects if effect.is_abandoned]
        if all(task.done() for task in tasks):
            return tasks
        await asyncio.wait(tasks)
