"""Builds the statement that lists a selection of executions. Filter values are always bound as parameters."""

import functools
from typing import cast

from pydantic_core import to_json

from recibo_contracts.calls.models import ALL_FLOWS
from recibo_contracts.http import Selection
from recibo_contracts.ids import compute_min_execution_id
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.queries.views import ExecutionFilters, ExecutionRow, list_executions
from recibo_platform.database.query import Query

MAX_CLOCK_SKEW_SECONDS = 300
"""The maximum difference between the time in an id, from its host's clock, and `created_at`, from the database's."""

_VERSION_ID_BOUND = """select {0}((
    select {0}(x.id) from recibo.executions x where x.fingerprint = g.fingerprint and x.status || '' = 'completed'))
    from recibo.graphs g where g.version = :version::text"""
_FILTERS = {
    "ids": "id = any(:ids::text[])",
    # An index would get an entry at most updates of an execution, so this scans the primary key.
    "short_id": "id = any(array(select id from recibo.executions where id like '%' || :short_id::text))",
    # The value is a scope. An execution that was started with no conversation has its own id as the conversation's.
    "latest_turn": """case when right(conversation_id, 28) <> id then id = (
        select x.id from recibo.executions x where x.conversation_id = e.conversation_id and x.turn >= 0
            and recibo.is_in_scope(
                :latest_turn::jsonb, x.tenant, x.flow, x.ancestor_flows, x.requested_by, x.requested_via)
        order by x.turn desc limit 1) end""",
    "flow": "flow || '' = any(array[:flow::text])",
    "version": "version = :version::text",
    "version_span": f"id between ({_VERSION_ID_BOUND.format('min')}) and ({_VERSION_ID_BOUND.format('max')})",
    "conversation_id": """id = any(array(
        select id from recibo.executions where conversation_id = :conversation_id::text))""",
    "parent_id": """id = any(array(
        select id from recibo.executions where parent > :parent_id::text and parent < :parent_id::text || '.'))""",
    "label": "true",
    "tenant": "tenant = :tenant::text",
    "scope": "recibo.is_in_scope(:scope::jsonb, tenant, flow, ancestor_flows, requested_by, requested_via)",
    "labels": "label_map @> :labels::jsonb",
    "since": "created_at >= to_timestamp(:since::float8)",
    "since_id": "id >= :since_id::text",
    "until": "created_at < to_timestamp(:until::float8)",
    "until_id": "id < :until_id::text",
    "cursor": "id < :cursor::text",
    "status": "status = :status::text",
    # The redundant condition lets the planner use the partial index of unfinished executions.
    "stored_status": "stored_status = :stored_status::text and stored_status <> 'completed'",
    "unfinished": "stored_status in ('queued', 'running') and stored_status <> 'completed'",
    "not_rejected": "error::json ->> 'category' is distinct from 'rejected'",
    "outdated": "fingerprint <> '' and fingerprint <> (select f.fingerprint from recibo.flows f where f.name = flow)",
    "attention_candidates": """id = any(array(
        select id from recibo.executions where status in ('queued', 'running') and status <> 'completed'
        union all select left(id, 28) from recibo.calls where state = 'in_doubt' or alert))""",
    "needs_attention": """(stored_status in ('queued', 'running') and status = 'needs_attention'
        or attention_receipt is not null)""",
}
_STORED_STATUSES = {
    "queued": "queued",
    "running": "running",
    "waiting": "running",
    "failed": "failed",
    "cancelled": "cancelled",
}
_UNINDEXED_FILTERS = {
    "version",
    "tenant",
    "scope",
    "labels",
    "since",
    "until",
    "status",
    "not_rejected",
    "outdated",
    "latest_turn",
}
_UNORDERED_FILTERS = {"ids", "short_id", "conversation_id", "parent_id", "unfinished", "attention_candidates"}
"""The filters whose index doesn't return executions in id order, so that all of their matches are sorted."""
_SELECTIVE_FILTERS = {"label", "stored_status", *_UNORDERED_FILTERS}
_BY_LABEL = """(select execution_id from recibo.labels where label = :label::text) l
    cross join lateral (select * from recibo.executions where id = l.execution_id offset 0) e"""
# A requester or a tenant has one label for each flow. This skips through those labels, and merges one page of each.
_BY_LABEL_PREFIX = """with recursive matching(label) as (
        select min(label) from recibo.labels where label > :label_prefix::text
        union all
        select (select min(label) from recibo.labels where label > m.label) from matching m
        where m.label ^@ :label_prefix::text)
    select page.* from matching m, lateral ({page}) page
    where m.label ^@ :label_prefix::text order by page.id desc limit :limit::int"""


@functools.cache
def build_executions_query(filters: tuple[str, ...]) -> Query[..., ExecutionRow]:
    """Return `list_executions` with the conditions named in `filters`, which are keys of `ExecutionFilters`."""
    if "label_prefix" in filters:
        page = build_executions_query(tuple("label" if name == "label_prefix" else name for name in filters)).source
        return list_executions.with_source(
            _BY_LABEL_PREFIX.replace("{page}", page.rstrip(";").replace(":label::text", "m.label"))
        )
    id_column, source = ("l.execution_id", _BY_LABEL) if "label" in filters else ("e.id", "recibo.executions e")
    text = list_executions.source.replace("{id}", id_column).replace("{source}", source)
    # If most executions belong to one flow, the planner would scan them all to list another flow's. Ordering by the
    # expression of the flow index prevents that.
    by_flow = "flow" in filters and not _SELECTIVE_FILTERS.intersection(filters)
    text = text.replace("{order}", "flow || '' desc, id desc" if by_flow else "id desc")
    return list_executions.with_source(text.replace("{filters}", _build_condition(filters)))


def _build_condition(filters: tuple[str, ...]) -> str:
    """Return the conjunction of `filters`, in a form whose plan stops reading when the page is full.

    The planner multiplies its default selectivities for the unindexed filters, and so expects a single row. The limit
    then seems to save nothing, and a plan that sorts every match can win. It expects `<> 0` to keep nearly every row.
    """
    hidden_filters = () if _UNORDERED_FILTERS.intersection(filters) else _UNINDEXED_FILTERS
    conditions = (f"({_FILTERS[name]})::int <> 0" if name in hidden_filters else _FILTERS[name] for name in filters)
    return " and ".join(conditions) or "true"


def build_label_filters(labels: dict[str, str]) -> ExecutionFilters:
    """Return the filters that look up the first of `labels` in the index, and then check all of them."""
    return {"label": "\n".join(next(iter(labels.items()))), "labels": to_json(labels).decode()}


def restrict_to_scope(filters: ExecutionFilters, scope: AccessScope) -> ExecutionFilters:
    """Add the scope's filter, and qualify `conversation_id` with the tenant of the filters or else of the scope.

    Unless another filter has a narrow index, the label rows of the requester or of the tenant drive the scan.
    """
    tenant = scope.tenant or filters.get("tenant")
    if "conversation_id" in filters:
        filters = filters | {"conversation_id": qualify_conversation_id(tenant, filters["conversation_id"])}
    if not scope.is_unrestricted:
        filters = filters | {"scope": scope.to_json()}
    if _SELECTIVE_FILTERS.intersection(filters) or (scope.flows and not tenant):
        return filters
    prefix = f"\t{tenant}\n" if scope.flows else _get_requester_prefix(scope)
    if "flow" in filters:
        return filters | {"label": prefix + filters["flow"]}
    return filters | {"label_prefix": prefix}


def split_by_index(filters: ExecutionFilters, scope: AccessScope) -> list[ExecutionFilters]:
    """Return filters that each have an index, and whose union is the result of `restrict_to_scope`, `filters`.

    A scope that is limited only by flows has no single index, so a scan could read every other flow's executions.
    """
    if ALL_FLOWS in scope.flows or (_SELECTIVE_FILTERS | {"flow", "label_prefix"}).intersection(filters):
        return [filters]
    parts: list[ExecutionFilters] = [{"label_prefix": _get_requester_prefix(scope)}] if scope.requester else []
    for flow in sorted(scope.flows):
        parts += ({"flow": flow}, {"label": f"\r{flow}"})
    return [filters | part for part in parts]


def _get_requester_prefix(scope: AccessScope) -> str:
    return f"\n{scope.requester or ''}\n"


def build_selection_filters(selection: Selection) -> ExecutionFilters:
    """Return the filters for `selection`, except its `waiting_for`, which `ReadModels` applies.

    The status `needs_attention` includes ended executions with an effect in doubt.
    """
    filters = cast(
        ExecutionFilters, selection.model_dump(exclude={"labels", "status", "waiting_for"}, exclude_none=True)
    )
    if selection.labels:
        filters |= build_label_filters(selection.labels)
    if selection.since:
        filters |= {
            "since": (since := selection.since.timestamp()),
            "since_id": compute_min_execution_id(since - MAX_CLOCK_SKEW_SECONDS),
        }
    if selection.until:
        filters |= {
            "until": (until := selection.until.timestamp()),
            "until_id": compute_min_execution_id(until + MAX_CLOCK_SKEW_SECONDS),
        }
    if selection.status == "needs_attention":
        filters |= {"attention_candidates": True, "needs_attention": True}
    elif selection.status:
        filters |= {"status": selection.status}
        if stored_status := _STORED_STATUSES.get(selection.status):
            filters["stored_status"] = stored_status
    elif selection.version:
        filters["unfinished"] = True
    if selection.version and selection.status == "completed":
        filters["version_span"] = True
    return filters
