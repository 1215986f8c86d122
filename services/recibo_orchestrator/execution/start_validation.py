"""Rejects the unknown fields that the API can't check: in a child's input, and in a context that it didn't validate."""

from pydantic_core import from_json

from recibo_contracts.errors import InvalidPayload
from recibo_orchestrator.failures import InvalidInput
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.loading.context_schema import parse_caller_context
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls import call_service


async def validate_start(
    database: Database,
    checkpointer: BufferedCheckpointer,
    flow: LoadedFlow,
    row: queries.orchestrator.AcquiredExecutionRow,
    input_row: queries.orchestrator.ExecutionInputRow,
) -> None:
    """Raise `InvalidInput` for a field that the graph would drop, also when a failed start is retried.

    An execution that has a checkpoint continues, because a later version of its types may lack a field. What
    format 1 accepted also runs.
    """
    try:
        if row.is_child:
            flow.input_codec.reject_unknown_fields(from_json(input_row.input))
        elif (caller_context := parse_caller_context(input_row.context)).format and caller_context.fields:
            flow.context_schema.build_context(row.requested_by, caller_context, strict=True)
            flow.context_schema.reject_unknown_fields(caller_context)
    except (InvalidPayload, InvalidInput) as error:
        if await _has_checkpoint(checkpointer, row):
            return
        if not (row.is_child and await _is_format_1_child(database, row.id)):
            raise InvalidInput(str(error)) from None


async def _has_checkpoint(checkpointer: BufferedCheckpointer, row: queries.orchestrator.AcquiredExecutionRow) -> bool:
    """The head checkpoint may belong to an earlier execution of the conversation."""
    if not (head := checkpointer.heads.get("")):
        return False
    location = {"thread_id": row.conversation_id, "checkpoint_ns": "", "checkpoint_id": head}
    checkpoint = await checkpointer.aget_tuple({"configurable": location})
    return checkpoint is not None and checkpoint.metadata.get("run_id") == row.id


async def _is_format_1_child(database: Database, execution_id: str) -> bool:
    (execution,) = await queries.executions.get_execution_links(database, id=execution_id)
    parent_calls = await call_service.load_calls(database, [execution.parent]) if execution.parent else []
    return any(call.receipt.format is None for call in parent_calls)
