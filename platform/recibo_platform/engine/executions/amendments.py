"""Stores an amendment: a state update that the orchestrator applies whenever it starts or replays one step."""

import uuid
from typing import Any

import ormsgpack

from recibo_contracts.turn_options import STEP_RECORD_CHANNEL, STEP_RECORD_INDEX, Amendment, format_amendment_prefix
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def insert_amendment(
    session: Session,
    amendment: Amendment | None,
    *,
    execution_id: str,
    conversation_id: str,
    checkpoint_id: str,
    segment: int,
) -> None:
    """Store `amendment` for the step after `checkpoint_id`. None withdraws the amendment of the run `segment`."""
    if amendment:
        update = tuple((name, _add_message_ids(value)) for name, value in amendment.command.update)
        amendment = amendment.model_copy(update={"command": amendment.command.model_copy(update={"update": update})})
    await queries.branches.insert_step_record(
        session,
        conversation_id=conversation_id,
        checkpoint_id=checkpoint_id,
        key=f"{format_amendment_prefix(execution_id)}{segment:08d}",
        index=STEP_RECORD_INDEX,
        channel=STEP_RECORD_CHANNEL,
        value=ormsgpack.packb(amendment and amendment.model_dump_json()),
    )


def _add_message_ids(value: Any) -> Any:
    """Each replay applies the update again, and LangGraph would give a message without an id another one each time."""
    if isinstance(value, list):
        return list(map(_add_message_ids, value))
    is_message = isinstance(value, dict) and "content" in value and ("role" in value or "type" in value)
    return value | {"id": str(uuid.uuid4())} if is_message and not value.get("id") else value
