"""The interface through which any part of the orchestrator observes or stops the execution that it serves."""

import asyncio
from typing import NoReturn, Protocol

from recibo_contracts.http import Attention


class ExecutionControl(Protocol):
    """The identity and lifecycle of one execution in memory. `ExecutionRunner` implements it."""

    @property
    def id(self) -> str: ...

    @property
    def conversation_id(self) -> str: ...

    @property
    def token(self) -> str:
        """The fencing token under which this process acquired the execution."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    @property
    def is_closed(self) -> bool:
        """Whether the execution is leaving memory. Nothing more is buffered, whatever the graph's tasks still do."""

    def record_activity(self) -> None:
        """Reset the idle time after which the execution is evicted."""

    async def wait_for_commit(self) -> None:
        """Wait until everything that is buffered is committed."""

    async def wait_for_result_commit(self) -> None:
        """Wait until every result that the graph has received is committed. Call this before an output leaves."""

    def stop_for_attention(self, attention: Attention) -> None:
        """Commit what is buffered, and stop the execution until an operator acts."""

    def fail(self, error: BaseException) -> None:
        """Commit what is buffered, and fail the execution with `error`."""

    def abandon(self) -> None:
        """Drop the execution from memory without a commit, so that it is recovered from the database."""

    async def halt(self) -> NoReturn:
        """End the calling coroutine with `CancelledError`, because its execution is closed or its attempt is stale."""
