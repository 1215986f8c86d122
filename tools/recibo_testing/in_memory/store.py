"""In-memory replacements for PostgreSQL and NATS."""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from types import SimpleNamespace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from recibo_contracts import messages
from recibo_contracts.calls.models import Receipt
from recibo_contracts.errors import UsageError
from recibo_contracts.ids import get_execution_id
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.private_api import ExtensibleSaver
from recibo_platform.database.connection import Database
from recibo_platform.database.query import Query, Session
from recibo_platform.engine.calls.call_service import parse_receipt
from recibo_platform.messaging.message_bus import EMPTY_NOTIFICATION, MessageBus
from recibo_testing.in_memory import (  # noqa: F401  Importing a module registers its statements.
    access,
    admission,
    audit,
    business_keys,
    calls,
    child_executions,
    circuit_breakers,
    executions,
    inbox,
    leases,
    nested_calls,
    orchestrator,
    registry,
    removal,
    reuse,
    signals,
    undo,
    views,
)
from recibo_testing.in_memory.implementations import IMPLEMENTATIONS
from recibo_testing.in_memory.tables import Tables


class InMemoryDatabase(Database):
    """An in-memory `Database`. No statement yields to the event loop, so transactions never interleave."""

    def __init__(self) -> None:
        self._tables = Tables(now=float(int(time.time())))

    @property
    def now(self) -> float:
        return self._tables.now

    def get_call_output(self, call_id: str) -> bytes | None:
        return row.output if (row := self._tables.calls.get(call_id)) else None

    def has_call(self, call_id: str) -> bool:
        return call_id in self._tables.calls

    def get_call_name_and_flow(self, call_id: str) -> tuple[str, str]:
        return parse_receipt(self._tables.calls[call_id].receipt).name, self._tables.get_execution(call_id).flow

    def get_receipt(self, call_id: str) -> Receipt:
        return parse_receipt(self._tables.calls[call_id].receipt)

    def list_pinning_tokens(self, call_id: str) -> tuple[str, ...]:
        """Return the attempt token of each request for a nested call of the delegation `call_id`, in order."""
        return self._tables.pinning_tokens.get(call_id, ())

    def count_retries(self, call_id: str) -> int:
        """Return how often the execution of `call_id` has been retried."""
        return sum(event.type == "execution.retried" for event in self._tables.events[get_execution_id(call_id)])

    def has_later_durable_call(self, call_id: str) -> bool:
        """Return whether the task of `call_id` opened a later call that is not a `record`."""
        snapshot = dict(self._tables.calls)  # A provider calls this from its own thread.
        return any(
            call.id.startswith(get_execution_id(call_id))
            and call.task == snapshot[call_id].task
            and call.number > snapshot[call_id].number
            and parse_receipt(call.receipt).kind != "record"
            for call in snapshot.values()
        )

    def move_clock(self, to: float) -> None:
        self._tables.now = to

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        if query.name not in IMPLEMENTATIONS:
            raise NotImplementedError(f"The test kit's store does not implement the statement {query.name!r}.")
        return IMPLEMENTATIONS[query.name](self._tables, **values) or []

    async def is_reachable(self) -> bool:
        return True

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Session]:
        snapshot = {name: dict(table) for name, table in vars(self._tables).items() if isinstance(table, dict)}
        try:
            yield self
        except BaseException:
            vars(self._tables).update(snapshot)
            raise

    def get_checkpoint_row(self, thread: str, ns: str, id: str | None) -> dict[str, Any] | None:
        return orchestrator.get_checkpoint_row(self._tables, thread, ns, id)


class _CheckpointReader(ExtensibleSaver):
    """Follows `BufferedCheckpointer` in the MRO, so it receives the reads that would go to PostgreSQL."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saver, configurable = cast(InMemoryCheckpointer, self), config["configurable"]
        await saver.flush()
        store = cast(InMemoryDatabase, saver._database)
        row = store.get_checkpoint_row(
            configurable["thread_id"], configurable.get("checkpoint_ns", ""), configurable.get("checkpoint_id")
        )
        return await self.decode_checkpoint_row(row) if row else None


class InMemoryCheckpointer(BufferedCheckpointer, _CheckpointReader):
    aget_delta_channel_history = BaseCheckpointSaver.aget_delta_channel_history

    def wrap_cursor(self, cursor_context: contextlib.AbstractAsyncContextManager[Any]) -> Any:
        raise UsageError("The test kit can't list or delete checkpoints. Test this flow under `recibo dev`.")


class InMemoryMessageBus(MessageBus):
    def __init__(self) -> None:
        super().__init__(cast(Any, SimpleNamespace(is_connected=True)), messages.Subjects("test"))
        self.queue: deque[Receipt] = deque()
        self._result_handler: Callable[[messages.Notification], None] = lambda notification: None

    def set_result_handler(self, handler: Callable[[messages.Notification], None]) -> None:
        """Call `handler` with each published notification that contains call results."""
        self._result_handler = handler

    async def publish(self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None) -> None:
        """Discard the message. Only a flow's stream uses this method, and the test kit has no subscriber for it."""

    async def publish_delegation(self, receipt: Receipt, queued_at: float) -> None:
        self.queue.append(receipt)

    async def publish_notification(self, topic: str, notification: messages.Notification = EMPTY_NOTIFICATION) -> None:
        if notification.result_notifications:
            self._result_handler(notification)
