"""The filters of queries across executions."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, TypedDict

from recibo_contracts.errors import UsageError
lazy from recibo_contracts.calls.models import CallKind, CallState


class CallFilters(TypedDict, total=False):
    """The keyword arguments of `search_calls` and `export_calls`. A call must match every filter."""

    name: str | None
    kind: CallKind | None
    state: CallState | None
    since: datetime | None
    """The earliest time at which the call was opened."""
    until: datetime | None
    labels: Mapping[str, str] | None
    """The labels that the call's execution must have."""
    tenant: str | None
    business_key: str | None
    """The `key` that was passed to `perform`."""
    idempotency_key: str | None
    """The key that the handler received as `ctx.idempotency_key`."""
    approver: str | None
    """A principal who approved or rejected the call."""


def build_call_query(filters: CallFilters) -> dict[str, Any]:
    """Raise `UsageError` for an unknown filter, which the API would ignore."""
    if unknown_names := filters.keys() - CallFilters.__optional_keys__:
        raise UsageError(f"Unknown filters: {sorted(unknown_names)}. Known: {sorted(CallFilters.__optional_keys__)}.")
    return build_filter_query(filters)


def build_filter_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    query = {name: value.isoformat() if isinstance(value, date) else value for name, value in filters.items()}
    query.pop("labels", None)
    labels = filters.get("labels") or {}
    return query | {"label": [f"{name}={value}" for name, value in labels.items()]}
