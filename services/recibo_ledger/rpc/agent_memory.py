"""Loads and saves the conversation memory of declared agents.

A worker identifies only its attempt. The call's receipt determines the conversation and the agent.
"""

import json
from collections.abc import Iterable

from recibo_contracts import limits, messages
from recibo_contracts.calls.models import Receipt
from recibo_contracts.ids import compute_acceptance_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def handle_memory_request(
    session: Session, receipt: Receipt, request: messages.MemoryRequest
) -> messages.MemoryResponse:
    """Save `request.save` and load up to `request.turns` entries. Do neither unless the attempt is active."""
    if receipt.active_attempt is None or receipt.active_attempt.token != request.token:
        return messages.MemoryResponse(v=messages.SCHEMA_VERSION)
    if request.save:
        turn, acceptance_id = serialize_memory_entry(receipt, request.save)
        await queries.agent_memory.insert_memory_entry(
            session,
            conversation_id=receipt.conversation_id,
            agent=receipt.name,
            call_id=receipt.id,
            token=request.token,
            turn=turn,
            acceptance=acceptance_id,
        )
    rows = (
        await queries.agent_memory.list_memory_entries(
            session,
            conversation_id=receipt.conversation_id,
            agent=receipt.name,
            call_id=receipt.id,
            limit=request.turns,
        )
        if request.turns
        else []
    )
    return build_memory_response((row.turn, row.accepted_output) for row in rows)


def serialize_memory_entry(receipt: Receipt, entry: messages.Remembered) -> tuple[bytes, str | None]:
    """Return the serialized entry and, if the graph validates the output, the id of the acceptance record.

    In that case the entry is stored without its answer, because the acceptance record will contain the answer.
    """
    if receipt.has_output_validation:
        return entry.model_copy(update={"answer": ""}).model_dump_json().encode(), compute_acceptance_id(receipt.id)
    return entry.model_dump_json().encode(), None


def build_memory_response(rows_newest_first: Iterable[tuple[bytes, bytes | None]]) -> messages.MemoryResponse:
    """Return the newest entries that fit in one message, oldest first.

    Each row has a serialized entry and, if the graph validated the output, the accepted answer.
    """
    turns, total_bytes = [], 0
    for turn, accepted_output in rows_newest_first:
        if (total_bytes := total_bytes + len(turn) + len(accepted_output or b"")) > limits.MAX_INLINE_BYTES:
            break
        entry = messages.Remembered.model_validate_json(turn)
        turns.append(entry.model_copy(update={"answer": json.loads(accepted_output)}) if accepted_output else entry)
    return messages.MemoryResponse(v=messages.SCHEMA_VERSION, turns=tuple(reversed(turns)))
