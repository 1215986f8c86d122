"""Applies the `update`, the `goto` and the breakpoints of a resuming run to the execution that it resumes."""

import contextlib
from collections.abc import AsyncIterator

from pydantic_core import from_json, to_json

from recibo_api.agent_server.runs.turns import Resumption
from recibo_api.agent_server.state.edits import WaitingExecution
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, ReciboError, Unavailable
from recibo_contracts.turn_options import Amendment
from recibo_platform.audit.actions import record_execution_action
from recibo_platform.database import queries
from recibo_platform.engine.executions.amendments import insert_amendment
from recibo_platform.engine.executions.timeline import lock_with_version


@contextlib.asynccontextmanager
async def amend_execution(
    dependencies: ApiDependencies, principal: Principal, resumption: Resumption, segment: int
) -> AsyncIterator[None]:
    """Store the amendment of the run `segment`, and withdraw it if the block, which records an answer, is refused.

    The step keeps its calls, so a node that now requests another effect than an approved or applied one is stopped.
    """
    waiting, amendment = resumption.waiting, resumption.amendment
    if amendment is None:
        yield
        return
    if waiting is None:
        raise Conflict("The thread has no interrupt of its own graph, so `command.resume` can't carry other changes.")
    await _store_amendment(dependencies, principal, waiting, amendment, segment)
    try:
        yield
    except ReciboError as error:
        if not isinstance(error, Unavailable):  # After an outage, the answer may be committed.
            with contextlib.suppress(Conflict):
                await _store_amendment(dependencies, principal, waiting, None, segment)
        raise


async def _store_amendment(
    dependencies: ApiDependencies,
    principal: Principal,
    waiting: WaitingExecution,
    amendment: Amendment | None,
    segment: int,
) -> None:
    """Write a step record of the execution's head, and make its orchestrator replay the step from there."""

    async def write_record() -> str | None:
        async with dependencies.database.transaction() as session:
            execution = await lock_with_version(session, waiting.id)
            if execution.status != "running" or from_json(execution.heads).get("") != waiting.checkpoint_id:
                raise Conflict(f"Execution {waiting.id} no longer waits at checkpoint {waiting.checkpoint_id}.")
            await insert_amendment(
                session,
                amendment,
                execution_id=waiting.id,
                conversation_id=execution.conversation_id,
                checkpoint_id=waiting.checkpoint_id,
                segment=segment,
            )
            # Keeping the version still revokes the fencing token, so the graph in memory can commit nothing more.
            await queries.versions.set_execution_version(session, id=waiting.id, fingerprint=execution.fingerprint)
            if amendment and (amendment.command.update or amendment.command.goto):
                payloads = {"update": to_json(amendment.command)}
                await record_execution_action(session, "update_state", principal, waiting.id, payloads=payloads)
            return execution.owner

    if owner := await dependencies.row_locks.run_request(waiting.id, write_record):
        await dependencies.execution_service.evict_execution(waiting.id, owner)
        await dependencies.call_service.bus.publish_notification("runnable")
