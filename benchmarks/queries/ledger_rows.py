"""Fills a database with 90 days of executions that have four effects each, and with their model requests.

Most values are common. Each column also has a value that only the oldest execution has, which is the worst case for a
search that starts at the newest.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

CALLS_PER_EXECUTION = 4
AMOUNT_COUNT = 1000
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
DURATION = timedelta(days=90)

_EXECUTIONS_SQL = """
insert into recibo.executions (
    id, conversation_id, turn, flow, status, runnable, labels, requested_by, traceparent, created_at, ended_at, tenant)
select id, id, 0, case when n = 0 then 'rare' else 'flow-' || mod(n, 3) end, 'completed', false,
    jsonb_build_object('team', 'team-' || mod(n, 5), 'invoice', 'invoice-' || n),
    case when n = 0 then 'rare' else 'ana' end, repeat('0', 55), at, at,
    case when n = 0 then 'rare' else 'tenant-' || mod(n, 20) end
from generate_series(0, %(count)s::int - 1) n,
lateral (select %(start)s::timestamptz + %(duration)s::interval * n / %(count)s::int as at) t,
lateral (select lpad(to_hex((extract(epoch from at) * 1e6)::bigint), 13, '0') || lpad(n::text, 15, '0') as id) i
"""
_LABELS_SQL = r"""
insert into recibo.labels
select label, id from recibo.executions, lateral (
    select key || E'\n' || value from jsonb_each_text(labels)
    union all select E'\n' || requested_by || E'\n' || flow
    union all select recibo.list_scope_labels(tenant, flow, ancestor_flows)) l(label)
order by label collate "C", id
"""
# One effect in 500 has a business key and an approval.
_CALLS_SQL = """
insert into recibo.calls (id, number, name, done, receipt, state, opened_at, settled_at, input, output)
select c.id, step, c.name, true, format(
    '{"id":"%%s","kind":"effect","name":"%%s","conversation_id":"%%s","traceparent":"%%s","policy":{"timeout":30.0},'
    '"node":"pay","schema":"0123456789abcdef0123","input_identity":"%%s","state":"%%s",%%8$s"attempts":[{"token":'
    '"0123456789abcdef01234567","worker":"pay-0123456789ab","started":%%7$s,"deadline":%%7$s,"ended":%%7$s,'
    '"outcome":"succeeded"}],"format":2}',
    c.id, c.name, e.id, e.traceparent, c.id, c.state, extract(epoch from e.created_at),
    case when step = 1 and mod(n, 125) = 0 then format(
        '"key":"%%s","ballot":{"votes":[{"by":{"name":"%%s","roles":[]},"at":0,"approved":true}]},',
        case when n = 0 then %(rare_key)s else md5(e.id) end, e.requested_by) end)::json,
    c.state, e.created_at, e.created_at, p.input, %(output)s
from recibo.executions e, lateral (select right(e.id, 15)::int as n) numbered, generate_series(1, 4) step,
lateral (
    select e.id || '-' || lpad(step::text, 20, '0') as id, case when n = 0 then 'rare' else 'pay' end as name,
        case when n = 0 then 'failed' else 'completed' end as state) c,
lateral (select input from inputs where number = mod(n, %(amount_count)s::int) + 1 offset 0) p
"""
_REQUESTS_SQL = """
insert into recibo.model_requests (call_id, id, attempt, digest, record)
select id || '-' || lpad('1', 20, '0'), id, '', '', json_build_object(
    'at', created_at, 'attempt', 1, 'operation', 'chat', 'engine', 'engine-' || mod(right(id, 15)::int, 7),
    'source', 'provider', 'input_tokens', 1000, 'output_tokens', 100, 'usd', '0.0011', 'seconds', 1)
from recibo.executions
"""


def format_amount(execution_number: int) -> str:
    return f"{1000 + execution_number % AMOUNT_COUNT}.25"


def insert_calls(
    database: psycopg.Connection[Any], call_count: int, rare_key: str, encrypt: Callable[[bytes], bytes] = bytes
) -> None:
    """Insert `call_count` calls. `rare_key` is the stored business key of the oldest one."""
    values = {"count": call_count // CALLS_PER_EXECUTION, "start": START_TIME, "duration": DURATION}
    database.execute(_EXECUTIONS_SQL, values)
    database.execute(_LABELS_SQL)
    inputs = [
        encrypt(b'{"vendor":"Acme Ltd","currency":"EUR","amount":"%b"}' % format_amount(number).encode())
        for number in range(AMOUNT_COUNT)
    ]
    database.execute("create temporary table inputs (number int primary key, input bytea)")
    database.execute("insert into inputs select n, i from unnest(%s::bytea[]) with ordinality u(i, n)", [inputs])
    database.execute(
        _CALLS_SQL.encode(),
        {"rare_key": rare_key, "amount_count": AMOUNT_COUNT, "output": encrypt(b'{"transfer":"tr_0123456789"}')},
    )
    database.execute(
        "insert into recibo.call_term_queue (call_id) "
        "select id from recibo.calls where strpos(receipt::text, 'ballot') > 0"
    )


def insert_model_requests(database: psycopg.Connection[Any]) -> None:
    """Insert one model request for each execution."""
    database.execute(_REQUESTS_SQL)
