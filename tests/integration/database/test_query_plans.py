import json

from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import open_connection
from recibo_platform.database.migrate import migrate_database
from tests.support.cluster import create_test_database
from tests.support.queries import ALL_QUERIES

# These read a whole table on purpose, or are templates.
FULL_SCAN_QUERIES = {
    queries.encryption.list_inline_values,
    queries.item_embeddings.delete_plaintext_embeddings,
    queries.health.list_lock_holders,
    queries.views.list_executions,
    queries.threads.erase_unused_objects,
    queries.threads.search_threads,  # It runs with a custom plan.
    queries.views.count_executions_needing_attention,
    queries.restore.detect_restore,
    queries.restore.clear_latest_restore,
}
SMALL_TABLES = {"leases", "graphs", "sinks", "schedules", "releases", "chunks", "incarnation", "dead_letters"}
SMALL_TABLES |= {"legal_holds"}
PARTIAL_INDEXES_SQL = "select relname from pg_index join pg_class on oid = indexrelid where indpred is not null"


def list_scanned_tables(plan, partial_indexes):
    """Return the tables that `plan` scans in full."""
    scans_whole_index = "Index Name" in plan and "Index Cond" not in plan and plan["Index Name"] not in partial_indexes
    tables = {plan["Relation Name"]} if plan["Node Type"] == "Seq Scan" or scans_whole_index else set()
    return tables.union(*(list_scanned_tables(subplan, partial_indexes) for subplan in plan.get("Plans", ())))


async def test_no_statement_scans_an_unbounded_table(postgres):
    settings = Settings(postgres_url=create_test_database(postgres.url))
    await migrate_database(settings)
    errors = []
    async with await open_connection(settings) as connection:
        await connection.execute("set enable_seqscan = off; set enable_bitmapscan = off")
        partial_indexes = {name async for (name,) in await connection.execute(PARTIAL_INDEXES_SQL)}
        for query in set(ALL_QUERIES) - FULL_SCAN_QUERIES:
            result = connection.pgconn.exec_(b"explain (generic_plan, format json) " + query.text)
            if (
                error := result.error_message
                or list_scanned_tables(json.loads(result.get_value(0, 0))[0]["Plan"], partial_indexes) - SMALL_TABLES
            ):
                errors.append(f"{query.name}: {error}")
    assert not errors, "\n".join(errors)
