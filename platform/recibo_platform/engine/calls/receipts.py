"""Parses stored receipts, and quarantines the calls whose receipt can't be parsed."""

import contextlib
import re

from pydantic import TypeAdapter, ValidationError

from recibo_contracts.calls.models import Receipt
from recibo_contracts.errors import Conflict, Unavailable, describe_error
from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.unknown_fields import attach_unknown_fields
from recibo_platform.observability.logging import log

RECEIPT_ADAPTER = TypeAdapter(Receipt)
QUARANTINE_CHECK_INTERVAL_SECONDS = 2.0
_PAGE_SIZE = 500
_JSON_NUL_PATTERN = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


class UnparsableReceipt(Conflict):
    """The stored receipt `data` of the call `call_id` is invalid. Nothing is known about the call's outcome."""

    def __init__(self, call_id: str | None, data: str | bytes, cause: str) -> None:
        super().__init__(describe_unparsable_receipt(call_id, cause))
        self.call_id = call_id
        self.data = data if isinstance(data, str) else data.decode()
        self.cause = cause


def describe_unparsable_receipt(call_id: str | None, cause: str) -> str:
    return f"The receipt of {f'call {call_id}' if call_id else 'a call'} can't be parsed: {cause.rstrip('.')}."


def escape_nul_characters(data: bytes) -> bytes:
    """Spell each NUL in the JSON `data` as `sanitize_text` does. PostgreSQL reads no field of JSON that has a NUL."""
    return _JSON_NUL_PATTERN.sub(rb"\1\\\\x00", data) if b"\\u0000" in data else data


def parse_receipt(data: str | bytes, call_id: str | None = None) -> Receipt:
    """Parse the stored receipt of `call_id`, or raise `UnparsableReceipt`.

    `serialize_receipt` preserves any fields in `data` that this release does not declare.
    """
    try:
        receipt = RECEIPT_ADAPTER.validate_json(data, extra="forbid")
    except ValidationError as strict_error:
        try:
            receipt = attach_unknown_fields(RECEIPT_ADAPTER.validate_json(data, extra="ignore"), strict_error.errors())
        except ValidationError as error:
            raise UnparsableReceipt(call_id, data, describe_error(error)) from None
    if call_id and receipt.id != call_id:
        raise UnparsableReceipt(call_id, data, "id: It differs from the id of the row")
    return receipt


async def parse_or_quarantine(session: Session, data: str, call_id: str) -> Receipt | None:
    """Return the receipt `data`. If it can't be parsed, quarantine the call `call_id` and return None."""
    try:
        return parse_receipt(data, call_id)
    except UnparsableReceipt as error:
        await quarantine_call(session, error)
        return None


async def quarantine_call(session: Session, error: UnparsableReceipt) -> None:
    """Quarantine the call of `error`. If it is locked or PostgreSQL is unavailable, its next reader does that."""
    if error.call_id:
        with contextlib.suppress(Unavailable):
            if await queries.quarantine.quarantine_call(
                session, id=error.call_id, receipt=error.data, cause=error.cause, message=str(error)
            ):
                execution_id = get_execution_id(error.call_id)
                log.error("call quarantined", execution_id=execution_id, call_id=error.call_id, reason=error.cause)


async def release_repaired_calls(session: Session) -> None:
    """Release each quarantined call whose receipt can now be parsed, after a repair or an upgrade."""
    cursor = ""
    while rows := await queries.quarantine.list_quarantined_calls(session, after=cursor, limit=_PAGE_SIZE):
        for row in rows:
            with contextlib.suppress(UnparsableReceipt):
                parse_receipt(row.receipt, row.id)
                if await queries.quarantine.release_quarantined_call(session, id=row.id):
                    log.info("call released from quarantine", execution_id=get_execution_id(row.id), call_id=row.id)
        cursor = rows[-1].id


def build_quarantine_attention(execution_id: str, call_id: str | None, cause: str, *, is_stopped: bool) -> Attention:
    """`is_stopped` is whether an orchestrator has stopped the execution, which then needs a retry after the repair."""
    repair = "Repair the column `receipt` of the call's row in recibo.calls"
    return Attention.from_actions(
        reason="quarantined",
        message=f"{describe_unparsable_receipt(call_id, cause)} It is unchanged, and no outcome is assumed.",
        actions=[
            Action(description=f"{repair}, then run", command=f"recibo retry {execution_id}")
            if is_stopped
            else Action(description=repair, consequence="The call then continues automatically"),
            Action(description="To end the execution", command=f"recibo cancel {execution_id}"),
        ],
        calls=(call_id,) if call_id else (),
    )
