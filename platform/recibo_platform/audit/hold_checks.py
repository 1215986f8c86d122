"""Checks the table of legal holds against the signed actions that placed and released them."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from pydantic_core import from_json

from recibo_platform.audit.actions import HOLD_SUBJECT_PREFIX, PLACE_HOLD_ACTION
from recibo_platform.audit.documents import Entry
from recibo_platform.audit.findings import Finding, describe_entry
from recibo_platform.database import queries
from recibo_platform.database.queries.legal_holds import HoldRow
from recibo_platform.database.query import Session


def describe_hold(row: HoldRow) -> dict[str, Any]:
    """Return the `detail` of a hold's actions. It omits label values, which may identify a person."""
    label_names = sorted(labels) if isinstance(labels := from_json(row.labels or "{}"), dict) else None
    detail = {"tenant": row.tenant, "label_names": label_names, "execution_id": row.execution_id}
    return {name: value for name, value in detail.items() if value}


async def check_holds(session: Session, subject: str, actions: Iterable[Entry]) -> AsyncIterator[Finding]:
    """Report each hold that `actions` placed and did not release, and whose row is missing or different."""
    latest_actions = {entry.detail.get("tenant", ""): entry for entry in sorted(actions, key=lambda entry: entry.at)}
    for tenant, entry in latest_actions.items():
        if entry.name != PLACE_HOLD_ACTION:
            continue
        name = subject.removeprefix(HOLD_SUBJECT_PREFIX)
        rows = await queries.legal_holds.list_holds(session, tenant=tenant, name=name)
        if not rows:
            yield Finding("removed", subject, f"The hold was deleted, not released, after the {describe_entry(entry)}.")
        elif describe_hold(rows[0]) != entry.detail:
            yield Finding("altered", subject, f"The hold's selector was changed after the {describe_entry(entry)}.")
