"""Posts each ended run to its webhook, at least once."""

import asyncio
import contextlib

import httpx
from pydantic_core import to_json

from recibo_api.agent_server.run_ids import format_run_id
from recibo_api.agent_server.runs.reader import RunReader
from recibo_api.agent_server.runs.webhook_urls import is_allowed_url
from recibo_api.agent_server.runs.wire_format import format_error, format_run
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.errors import NotFound, ReciboError
from recibo_contracts.tenants import split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.queries.runs import WebhookRow
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

MAX_ATTEMPTS = 12
_POLL_INTERVAL_SECONDS = 0.5
_TIMEOUT_SECONDS = 10
_LEASE_SECONDS = 30
_MAX_CONCURRENT_DELIVERIES = 32


class WebhookDispatcher:
    def __init__(self, dependencies: ApiDependencies) -> None:
        self._dependencies = dependencies
        self._active_count = 0

    async def run(self) -> None:
        async with httpx.AsyncClient() as client, asyncio.TaskGroup() as task_group:

            async def claim_webhooks() -> None:
                limit = _MAX_CONCURRENT_DELIVERIES - self._active_count
                database = self._dependencies.database
                for row in await queries.runs.claim_webhooks(database, lease_seconds=_LEASE_SECONDS, limit=limit):
                    self._active_count += 1
                    task_group.create_task(self._deliver_webhook(client, row))

            await PeriodicTask("webhooks", claim_webhooks, _POLL_INTERVAL_SECONDS).run()

    async def _deliver_webhook(self, client: httpx.AsyncClient, row: WebhookRow) -> None:
        failure_count, delay_seconds = row.webhook_failures, None
        try:
            with contextlib.suppress(NotFound):  # The run was deleted, or never started.
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    await self._post_run(client, row)
        except Exception as error:  # The error's message may have the URL, which may contain a secret.
            failure_count += 1
            delay_seconds = 2.0 ** (failure_count - 1) if failure_count < MAX_ATTEMPTS else None
            log.warning(
                "a run's webhook failed",
                execution_id=row.execution_id,
                error_type=type(error).__name__,
                will_retry=delay_seconds is not None,
            )
        finally:
            self._active_count -= 1
        with contextlib.suppress(ReciboError):  # The claim expires, and the webhook is sent again.
            await queries.runs.schedule_webhook(
                self._dependencies.database,
                conversation_id=row.conversation_id,
                execution_id=row.execution_id,
                segment=row.segment,
                delay_seconds=delay_seconds,
                failure_count=failure_count,
            )

    async def _post_run(self, client: httpx.AsyncClient, row: WebhookRow) -> None:
        reader = RunReader(self._dependencies, split_conversation_id(row.thread_id)[1], row.conversation_id)
        run = await reader.get_run(format_run_id(row.execution_id, row.segment))
        if not (run.details.webhook and is_allowed_url(run.details.webhook, self._dependencies.run_webhook_urls)):
            return
        payload = format_run(run) | {"values": await reader.read_values(run), "error": format_error(run)}
        headers = {"Content-Type": "application/json", "webhook-id": run.run_id}
        async with client.stream("POST", run.details.webhook, content=to_json(payload), headers=headers) as response:
            response.raise_for_status()
