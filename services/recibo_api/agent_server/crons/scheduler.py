"""Creates the runs of the crons that are due. Every replica of the API does so.

A replica claims a firing, creates its run, and then advances the cron. If it fails in between, another one repeats
the firing when the claim expires, and the run's idempotency key makes that repeat create nothing.
"""

import asyncio

from pydantic_core import from_json

from recibo_api.agent_server.crons.models import CronIdentity, get_next_firing
from recibo_api.agent_server.runs.models import RunRequest
from recibo_api.agent_server.runs.service import RunService
from recibo_api.agent_server.threads.resolver import find_thread
from recibo_api.auth.project_user import HandlerRunner
from recibo_api.dependencies import ApiDependencies
from recibo_api.error_handlers import HandlerDenial
from recibo_contracts.errors import Conflict, Forbidden, InvalidPayload, LimitExceeded, NotFound, Unavailable
from recibo_contracts.serialization.exact_json import parse_json
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.queries.crons import DueCronRow
from recibo_platform.engine.executions.execution_service import Overloaded
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

_POLL_INTERVAL_SECONDS = 1
_CLAIM_SECONDS = 30
_BATCH_SIZE = 8


class CronScheduler:
    def __init__(self, dependencies: ApiDependencies, run_handler: HandlerRunner | None, settings: Settings) -> None:
        self._settings = settings
        self._dependencies = dependencies
        self._database = dependencies.database
        self._run_handler = run_handler
        self.loop = PeriodicTask("crons", self._fire_due_crons, _POLL_INTERVAL_SECONDS)

    async def _fire_due_crons(self) -> None:
        rows = await queries.crons.list_due_crons(self._database, limit=_BATCH_SIZE)
        are_claimed = await asyncio.gather(*(self._fire_cron(row.cron_id) for row in rows))
        if len(rows) == _BATCH_SIZE and any(are_claimed):
            self.loop.trigger()

    async def _fire_cron(self, cron_id: str) -> bool:
        """Return whether this call claimed the cron. One run replaces all the firings that were missed."""
        rows = await queries.crons.claim_due_cron(self._database, cron_id=cron_id, claim_seconds=_CLAIM_SECONDS)
        for due in rows:
            try:
                await self._create_run(cron_id, due)
                next_at = get_next_firing(due.schedule, due.timezone, due.end_time, due.now)
                await queries.crons.advance_cron(self._database, cron_id=cron_id, due_at=due.due_at, next_at=next_at)
            except (Unavailable, Overloaded, HandlerDenial) as error:
                log.warning("cron firing postponed", cron_id=cron_id, reason=str(error))
            except Exception:
                log.exception("cron firing failed, and will be retried", cron_id=cron_id)
        return bool(rows)

    async def _create_run(self, cron_id: str, due: DueCronRow) -> None:
        """Create the run, or log why this firing has none. Raise an error for which the firing should be retried."""
        if due.is_before_restore:
            log.info("cron firing skipped", cron_id=cron_id, reason="restore")
            return
        identity = CronIdentity.model_validate_json(due.identity)
        if due.thread_id is not None:
            thread = await find_thread(self._dependencies, identity.principal.tenant, due.thread_id)
            if thread is None or thread.conversation_id != due.conversation_id:
                await queries.crons.delete_cron(self._database, cron_id=cron_id)
                log.info("cron deleted with its thread", cron_id=cron_id)
                return
        payload = parse_json(due.payload)
        payload["metadata"] = from_json(due.metadata) | {"cron_id": cron_id}
        payload["on_completion"] = payload.get("on_run_completed")
        try:
            await RunService(self._dependencies).create_run(
                identity.to_principal(self._run_handler, self._settings),
                due.thread_id,
                RunRequest.model_validate(payload),
                f"cron:{cron_id}:{due.due_at.timestamp()}",
            )
        except (Conflict, Forbidden, InvalidPayload, LimitExceeded, NotFound) as error:
            if isinstance(error, HandlerDenial) and error.status >= 500:
                raise
            # The error's message is omitted, because it may quote the input.
            log.warning("cron firing skipped", cron_id=cron_id, reason=type(error).__name__)
