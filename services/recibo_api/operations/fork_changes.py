"""Validates the input or the state update of a fork against its source execution."""

from dataclasses import replace

from pydantic_core import from_json

from recibo_api.operations.input_validation import INPUT_CODEC, FlowInputValidator
from recibo_contracts import http
from recibo_contracts.errors import Conflict, InvalidPayload
from recibo_contracts.graph_compatibility import is_state_channel
from recibo_contracts.ids import suggest_name
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.execution_service import ExecutionRequest


async def validate_fork_input(
    session: Session, validator: FlowInputValidator, source: http.Execution, body: http.Fork, request: ExecutionRequest
) -> bytes:
    """Return the fork's input in its stored form, or raise `InvalidPayload` as a start would."""
    if source.version is None:
        raise Conflict(f"Execution {source.execution_id} has not run a graph, so it can't be forked.")
    (stored,) = await queries.orchestrator.get_execution_input(session, id=source.execution_id)
    request = replace(
        request,
        flow=source.flow,
        input=INPUT_CODEC.encode(body.input),
        context=stored.context,
        requested_by=source.requested_by,
    )
    return (await validator.validate_request(request, http.Start(input=body.input))).input


async def validate_state_fields(
    session: Session, validator: FlowInputValidator, source: http.Execution, body: http.Fork
) -> None:
    """Raise `InvalidPayload` for a field that the source never had, because LangGraph ignores an unknown one."""
    known_fields = set(await validator.list_input_fields(source.flow))
    for progress in await queries.debugging.get_execution_progress(session, id=source.execution_id):
        for head in await queries.branches.list_thread_checkpoints(
            session,
            conversation_id=progress.conversation_id,
            namespace="",
            checkpoint_id=progress.head,
            before=None,
            metadata="{}",
            limit=1,
        ):
            known_fields |= set(filter(is_state_channel, from_json(head.checkpoint)["channel_versions"]))
    if unknown_fields := [name for name in body.state if name not in known_fields]:
        raise InvalidPayload(
            f"`state` has the field {unknown_fields[0]!r}, which is neither in the flow's input nor in the state of "
            f"execution {source.execution_id}. {suggest_name(unknown_fields[0], sorted(known_fields))}"
        ).with_problem_members(fields=unknown_fields)
