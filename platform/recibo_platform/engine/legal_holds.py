"""Places, lists and releases legal holds. A hold belongs to the tenant of the principal that places it."""

from pydantic_core import from_json, to_json

from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, NotFound
from recibo_platform.audit.actions import HOLD_SUBJECT_PREFIX, PLACE_HOLD_ACTION, RELEASE_HOLD_ACTION, record_action
from recibo_platform.audit.hold_checks import describe_hold
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.legal_holds import HoldRow
from recibo_platform.database.query import Session


async def place_hold(database: Database, body: http.PlaceHold, principal: Principal) -> tuple[http.Hold, bool]:
    """Return the hold, and whether this request created it. No later commit removes what it covers.

    Raises:
        NotFound: The principal's tenant has no execution `body.execution_id`.
        Conflict: A hold with this name selects other executions.
    """
    tenant = principal.tenant or ""
    async with database.transaction() as session:
        await queries.legal_holds.lock_holds(session, is_exclusive=True)
        if body.execution_id:
            rows = await queries.access.get_execution_ownership(session, id=body.execution_id)
            if not rows or principal.tenant not in (None, rows[0].tenant):
                raise NotFound(f"There is no execution {body.execution_id}.")
        for row in await queries.legal_holds.list_holds(session, tenant=tenant, name=body.name):
            hold = _build_hold(row)
            if (hold.labels, hold.execution_id) != (body.labels, body.execution_id):
                raise Conflict(f"The hold '{body.name}' exists, and selects other executions. Choose another name.")
            return hold, False
        (row,) = await queries.legal_holds.insert_hold(
            session,
            tenant=tenant,
            name=body.name,
            labels=to_json(body.labels).decode() if body.labels else None,
            execution_id=body.execution_id,
            placed_by=principal.name,
        )
        await record_action(session, PLACE_HOLD_ACTION, principal, HOLD_SUBJECT_PREFIX + row.name, describe_hold(row))
    return _build_hold(row), True


async def list_holds(database: Session, principal: Principal) -> list[http.Hold]:
    """Return the holds of the principal's tenant, or all holds if it has none."""
    return list(map(_build_hold, await queries.legal_holds.list_holds(database, tenant=principal.tenant, name=None)))


async def release_hold(database: Database, name: str, principal: Principal) -> http.Hold:
    """Delete a hold and return it. Raise `NotFound` if the principal's tenant has no hold `name`."""
    async with database.transaction() as session:
        rows = await queries.legal_holds.delete_hold(session, tenant=principal.tenant or "", name=name)
        if not rows:
            raise NotFound(f"There is no hold '{name}'. `recibo holds list` lists them.")
        await record_action(session, RELEASE_HOLD_ACTION, principal, HOLD_SUBJECT_PREFIX + name, describe_hold(rows[0]))
    return _build_hold(rows[0])


async def find_hold_blockers(session: Session, conversation_ids: list[str], eraser: Principal | None) -> dict[str, str]:
    """Return why each held conversation can't be removed. The transaction must have called `lock_holds`."""
    blockers = {}
    for row in await queries.legal_holds.list_held_conversations(
        session, conversation_ids=conversation_ids, is_erasure=eraser is not None
    ):
        is_visible = eraser is None or eraser.tenant in (None, row.tenant)
        description = f"The legal hold '{row.name}'" if is_visible else "A legal hold of the whole workspace"
        blockers[row.conversation_id] = f"{description} covers this execution."
    return blockers


def _build_hold(row: HoldRow) -> http.Hold:
    return http.Hold(**row._asdict() | {"tenant": row.tenant or None, "labels": from_json(row.labels or "{}")})
