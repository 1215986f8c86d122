"""Fills a database with copies of one execution, which is much faster than running that many flows."""

from typing import Any

import psycopg
from psycopg import sql

# For each table, the columns that hold an execution's id or start with it.
_EXECUTION_ID_COLUMNS = {
    ("recibo", "executions"): ("id", "conversation_id"),
    ("recibo", "inputs"): ("execution_id",),
    ("recibo", "calls"): ("id",),
    ("recibo", "events"): ("execution_id", "call_id"),
    ("public", "checkpoints"): ("thread_id",),
    ("public", "checkpoint_blobs"): ("thread_id",),
    ("public", "checkpoint_writes"): ("thread_id",),
}
_COPIED_ID = sql.SQL("lpad(to_hex(n), 28, '0') || substr({}, 29)")
# A call whose receipt has the id of another row would be quarantined.
_COPIED_VALUES = {"receipt": sql.SQL("replace({}::text, %(id)s, lpad(to_hex(n), 28, '0'))::json")}


def copy_execution(database: psycopg.Connection[Any], execution_id: str, numbers: range) -> None:
    """Insert one copy of an execution's rows for each of `numbers`, with an id derived from the number."""
    for table, id_columns in _EXECUTION_ID_COLUMNS.items():
        name = sql.Identifier(*table)
        columns = database.execute(sql.SQL("select * from {} limit 0").format(name)).description or ()
        values = [
            (_COPIED_ID if column.name in id_columns else _COPIED_VALUES.get(column.name, sql.SQL("{}"))).format(
                sql.Identifier("t", column.name)
            )
            for column in columns
        ]
        copy_statement = sql.SQL(
            "with t as materialized (select * from {name} where {key} >= %(id)s and {key} < %(id)s || '.') "
            "insert into {name} select {values} from generate_series(%(first)s::int, %(last)s::int) n, "
            "lateral (select * from t where n = n offset 0) t"
        ).format(name=name, key=sql.Identifier(id_columns[0]), values=sql.SQL(", ").join(values))
        database.execute(copy_statement, {"id": execution_id, "first": numbers[0], "last": numbers[-1]})
