"""Computes the fields by which a sink routes a notification: who can act on it, and where."""

from recibo_contracts.calls import approvals
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import load_calls

_ATTENTION_EVENT_TYPES = ("execution.needs_attention", "call.in_doubt", "call.alert")


async def load_event_roles(session: Session, row: queries.sinks.DeliveryRow) -> tuple[str, ...]:
    """Return the roles that can act on the event. Those of a question are read at the time of the delivery."""
    if row.type in _ATTENTION_EVENT_TYPES:
        return ("operator",)
    if not (row.type.startswith("question.") and row.call_id):
        return ()
    calls = await load_calls(session, [row.call_id], quarantined_ids=set())
    return approvals.get_allowed_roles(calls[0].receipt) if calls else ()


def build_console_url(public_url: str | None, row: queries.sinks.DeliveryRow) -> str | None:
    if public_url is None:
        return None
    if row.type.startswith("question."):
        path = f"inbox/{row.call_id}"
    else:
        path = f"{'inbox' if row.type in _ATTENTION_EVENT_TYPES else 'executions'}/{row.execution_id}"
    return f"{public_url.rstrip('/')}/#/{path}"
