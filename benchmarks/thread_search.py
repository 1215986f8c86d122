"""`python -m benchmarks.thread_search`: time the Agent Server API's thread searches, without HTTP and thread values."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psycopg

from recibo_api.agent_server.threads.search import ThreadQuery, ThreadSearch
from recibo_api.agent_server.threads.views import load_thread_views
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_contracts.calls.models import Principal
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import open_database

SEARCH_COUNT = 5
# Every tenth conversation was started through /v1, and has no row in `threads`. One in 100 has failed.
LOAD_SQL = """
with conversations as (
    select n, md5(n::text) as conversation_id, now() - n * interval '1 second' as at, 'user' || n %% 997 as requester
    from generate_series(1, %s::int) as n
), executions as (
    insert into recibo.executions (
        id, conversation_id, turn, flow, status, runnable, labels, requested_by, traceparent, created_at, ended_at)
    select recibo.get_min_id(at) || left(conversation_id, 15), conversation_id, 0, 'chat',
        case when n %% 100 = 1 then 'failed' else 'completed' end, false, '{}', requester, '', at, at
    from conversations returning id, requested_by
), labels as (
    insert into recibo.labels select E'\\n' || requested_by || E'\\nchat', id from executions
)
insert into recibo.threads (conversation_id, thread_id, created_by, metadata, created_at, updated_at)
select conversation_id, conversation_id, requester, jsonb_build_object('graph_id', 'chat', 'owner', requester), at, at
from conversations where n %% 10 <> 0
"""
VIEWER = Principal(name="viewer", roles=("viewer",))
STARTER = Principal(name="user7", roles=("starter",))
SEARCHES: dict[str, tuple[Principal, dict[str, Any]]] = {
    "newest": (VIEWER, {}),
    "oldest": (VIEWER, {"sort_order": "asc"}),
    "by updated_at": (VIEWER, {"sort_by": "updated_at"}),
    "by thread_id": (VIEWER, {"sort_by": "thread_id"}),
    "by status": (VIEWER, {"sort_by": "status"}),
    "offset 5,000": (VIEWER, {"offset": 5000}),
    "common metadata": (VIEWER, {"metadata": {"graph_id": "chat"}}),
    "rare metadata": (VIEWER, {"metadata": {"owner": "user7"}}),
    "absent metadata": (VIEWER, {"metadata": {"graph_id": "other"}}),
    "status error": (VIEWER, {"status": "error"}),
    "status idle": (VIEWER, {"status": "idle"}),
    "status busy": (VIEWER, {"status": "busy"}),
    "a starter's own": (STARTER, {"metadata": {"graph_id": "chat"}}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000, help="number of threads")
    thread_count = parser.parse_args().threads
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory) / "postgres") as postgres:
        asyncio.run(_measure_searches(postgres.url, thread_count))


async def _measure_searches(url: str, thread_count: int) -> None:
    async with open_database(Settings(postgres_url=url)) as database:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(LOAD_SQL, (thread_count,))
            connection.execute("vacuum analyze")
        dependencies: Any = SimpleNamespace(database=database, workspace=SimpleNamespace(flows=("chat", "other")))
        for name, (principal, fields) in SEARCHES.items():
            search = await ThreadSearch.authorize(dependencies, principal, ThreadQuery(limit=100, **fields))
            durations = []
            for _ in range(SEARCH_COUNT):
                started_at = time.perf_counter()
                views = await load_thread_views(dependencies, await search.list_threads(), ("status",))
                durations.append(time.perf_counter() - started_at)
            started_at = time.perf_counter()
            match_count = await search.count_threads()
            print(
                f"{name:<16} page of {len(views):>3}: median {statistics.median(durations) * 1000:6.1f} ms; "
                f"count of {match_count:>7,}: {(time.perf_counter() - started_at) * 1000:6.1f} ms"
            )


if __name__ == "__main__":
    main()
