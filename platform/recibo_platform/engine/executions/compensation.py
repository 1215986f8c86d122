"""Opens the undo calls of an ended execution one at a time, in the reverse order of their effects."""

from recibo_contracts import limits
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.attempts import estimate_input_memory
from recibo_contracts.calls.models import Receipt, build_undo_input
from recibo_contracts.ids import compute_undo_id, hash_parts
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.executions.timeline import record_event


async def open_next_undo(
    session: Session, execution_id: str, execution: queries.executions.LockedExecutionRow
) -> list[call_service.StoredCall]:
    """Open the next undo unless it must wait, and return the opened call, if any.

    The transaction must hold the execution's lock. Finalization runs this again whenever one of the execution's calls
    settles.
    """
    if (await queries.undo.check_undo_blocked(session, id=execution_id, undoing=execution.undoing))[0].is_blocked:
        return []
    while rows := await queries.undo.take_next_undo(session, id=execution_id):
        applied = call_service.parse_receipt(rows[0].receipt, rows[0].id)
        if not applied.reused_call_id:  # A reused effect is undone by the execution that applied it.
            return await _open_undo(session, execution_id, applied, rows[0].input, rows[0].output)
    if execution.undoing and not await queries.undo.find_undone_event(session, id=execution_id):
        await record_event(session, execution_id, "execution.undone", {})
    return []


async def _open_undo(
    session: Session, execution_id: str, applied: Receipt, input: bytes, output: bytes
) -> list[call_service.StoredCall]:
    undo = applied.undo
    assert undo is not None
    undo_input = build_undo_input(undo.takes, input, output)
    undo_id = compute_undo_id(applied.id)
    receipt = Receipt(
        undo_id,
        "effect",
        undo.name,
        applied.conversation_id,
        applied.traceparent,
        undo.policy,
        applied.tracestate,
        node=applied.node,
        schema=undo.output_schema,
        input_digest=hash_parts(undo_input),
        input_memory_bytes=estimate_input_memory(undo_input),
        undoes=applied.id,
    )
    await queries.undo.insert_undo_call(
        session,
        id=execution_id,
        call_id=undo_id,
        name=undo.name,
        receipt=call_service.serialize_receipt(receipt).decode(),
        input=undo_input,
        undoes=applied.id,
        effect=applied.name,
        key=applied.key,
    )

    def initialize_undo(call: call_service.StoredCall) -> None:
        state_machine.initialize_call(call, undo.input_schema)
        if len(undo_input) > limits.MAX_PAYLOAD_BYTES:
            state_machine.fail_call(call, "limit", "The effect's input and output together are too large for its undo.")

    return await call_service.apply_transition(session, [undo_id], initialize_undo, with_input=[undo_id])
