"""Every SQL statement, as a typed function: `await queries.calls.get_due_work(session, limit=10, capabilities=[])`.

Each module declares the statements of the `.sql` file of the same name. To add a statement, write it under a
`-- name:` line with its parameters as `:name::type`, and declare a function of that name with `@query`. A `json` or
`jsonb` parameter is passed as text, and a time in a `float` is in Unix seconds.

A call's id starts with the 28 characters of its execution's id, and `calls` has no `execution_id` column. Two idioms
rely on that:

- `left(id, 28)` is the id of the execution that a call belongs to.
- `id > x and id < x || '.'` selects the calls of the execution `x` with a range scan of the primary key. Ids use the
  "C" collation, in which `.` sorts directly after the `-` that follows the execution's id.

Two more idioms fix the query plan, which is made once, possibly while the tables are empty. `lateral (... offset 0)`
forces one index lookup for each outer row, and `id = any(array(select ...))` forces an index scan instead of a join.
"""

from recibo_platform.database.queries import (
    access,
    admission,
    agent_memory,
    assistants,
    audit,
    branches,
    business_keys,
    call_search,
    calls,
    child_executions,
    circuit_breakers,
    costs,
    crons,
    deploy_checks,
    encryption,
    execution_tree,
    executions,
    health,
    isolation,
    item_embeddings,
    leases,
    legal_holds,
    locks,
    model_requests,
    nested_calls,
    orchestrator,
    overviews,
    payloads,
    quarantine,
    registry,
    releases,
    removal,
    restore,
    reuse,
    runs,
    schedules,
    server_mode,
    signals,
    sinks,
    store_items,
    thread_access,
    thread_ttls,
    threads,
    undo,
    versions,
    views,
)

__all__ = [
    "access",
    "admission",
    "agent_memory",
    "assistants",
    "audit",
    "branches",
    "business_keys",
    "call_search",
    "calls",
    "child_executions",
    "circuit_breakers",
    "costs",
    "crons",
    "deploy_checks",
    "encryption",
    "execution_tree",
    "executions",
    "health",
    "isolation",
    "item_embeddings",
    "leases",
    "legal_holds",
    "locks",
    "model_requests",
    "nested_calls",
    "orchestrator",
    "overviews",
    "payloads",
    "quarantine",
    "registry",
    "releases",
    "removal",
    "restore",
    "reuse",
    "runs",
    "schedules",
    "server_mode",
    "signals",
    "sinks",
    "store_items",
    "thread_access",
    "thread_ttls",
    "threads",
    "undo",
    "versions",
    "views",
]
