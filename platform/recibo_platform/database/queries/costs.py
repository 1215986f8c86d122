"""The tokens and the money of model requests, and their daily totals."""

# mypy: disable-error-code="empty-body"

from decimal import Decimal
from typing import NamedTuple

from recibo_platform.database.queries.common_rows import AdvisoryLockRow
from recibo_platform.database.query import query


class CostRow(NamedTuple):
    key: str
    request_count: int
    unpriced_count: int
    input_tokens: int
    output_tokens: int
    usd: Decimal


class AddedCostsRow(NamedTuple):
    request_count: int


@query
def list_cost_groups(
    *,
    by: str,
    label_name: str,
    label_value: str,
    flow: str | None,
    tenant: str | None,
    since: str,
    until: str,
    scope: str | None,
    after: str | None,
    limit: int,
) -> list[CostRow]:
    """Return the sums for each value of `by` above `after`, including the requests that are still queued.

    If `by` is `label`, the values are those of the label `label_name`. Otherwise `label_name` and `label_value` are a
    filter, or both empty. `since` and `until` are dates.
    """


@query
def get_execution_cost(*, id: str) -> list[CostRow]:
    """Return one row with the sums of an execution and its descendants."""


@query
def add_queued_costs(*, limit: int) -> list[AddedCostsRow]:
    """Move up to `limit` finished requests from the queue to the totals, unless another writer has the lock."""


@query
def lock_cost_totals(*, execution_ids: list[str]) -> list[AdvisoryLockRow]:
    """Lock the totals until the transaction ends. Return no row, and take no lock, if the executions used no model."""


@query
def subtract_execution_costs(*, execution_ids: list[str]) -> None:
    """Remove the executions' requests from the queue and from the totals. Run `lock_cost_totals` first."""
