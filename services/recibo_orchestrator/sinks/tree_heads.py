"""Sends the audit log's latest tree head to a sink. A head covers all earlier ones, so it needs no outbox."""

import asyncio

from pydantic_core import from_json

from recibo_orchestrator.sinks.sender import SinkSender
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

_POLL_INTERVAL_SECONDS = 1.0
_FAILURE_COOLDOWN_SECONDS = 4.0


class TreeHeadPublisher:
    def __init__(self, database: Database, sink: str, sender: SinkSender) -> None:
        self.polling_loop = PeriodicTask("tree heads", self._send_latest_head, _POLL_INTERVAL_SECONDS)
        self._database = database
        self._sink = sink
        self._sender = sender
        self._delivered_head: str | None = None

    async def _send_latest_head(self) -> None:
        if self._sender.pause_seconds:
            return
        (stored,) = await queries.audit.get_audit_head(self._database)
        if stored.head is None or stored.head == self._delivered_head:
            return
        head = from_json(stored.head)
        fields = {"id": f"audit-{head['size']}-{head['signature'][:16]}", "number": head["size"], "at": head["at"]}
        fields |= {"type": "audit.tree_head", "detail": head}
        fields |= {"execution_id": "", "conversation_id": "", "flow": "", "labels": {}}
        if error_message := await self._sender.send_event(fields):
            log.warning("tree head not delivered", sink=self._sink, reason=error_message)
            await asyncio.sleep(_FAILURE_COOLDOWN_SECONDS)
        else:
            self._delivered_head = stored.head
