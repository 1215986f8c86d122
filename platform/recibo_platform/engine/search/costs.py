"""Sums the tokens and the money of model requests."""

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.http import Page
from recibo_contracts.http.search import Cost, CostGroup, CostSelection
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.query import Session

_CURSOR_PREFIX = "k"
"""The key of the group without a tenant is empty, and a cursor must not be."""


async def list_cost_groups(
    session: Session, selection: CostSelection, scope: AccessScope, cursor: str | None, limit: int
) -> Page[CostGroup]:
    """Return a page of groups in the order of their keys. `scope.requester` is unused: a total has none."""
    dimension, _, grouping_label = selection.by.partition(":")
    if len(selection.labels) + bool(grouping_label) > 1:
        raise InvalidPayload("Costs are summed for each label separately. Pass one label, as a filter or in `by`.")
    label_name, label_value = next(iter(selection.labels.items()), (grouping_label, ""))
    rows = await queries.costs.list_cost_groups(
        session,
        by=dimension,
        label_name=label_name,
        label_value=label_value,
        flow=selection.flow,
        tenant=selection.tenant,
        since=str(selection.since or "-infinity"),
        until=str(selection.until or "infinity"),
        scope=scope.to_json(),
        after=cursor and cursor.removeprefix(_CURSOR_PREFIX),
        limit=limit + 1,
    )
    items = [CostGroup(**row._asdict() | {"key": row.key or None}) for row in rows[:limit]]
    return Page(items=items, next=_CURSOR_PREFIX + rows[limit - 1].key if len(rows) > limit else None)


async def get_execution_cost(session: Session, execution_id: str) -> Cost:
    (row,) = await queries.costs.get_execution_cost(session, id=execution_id)
    return Cost.model_validate(row._asdict())
