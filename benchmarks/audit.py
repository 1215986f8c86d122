"""`make bench-audit`: measure the audit log's appends, verification and export, on effects with 1 KB in and out."""

import argparse
import asyncio
import base64
import os
import resource
import tempfile
import time
from pathlib import Path

import psycopg

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_contracts.calls.models import Attempt, CallPolicy, Receipt
from recibo_platform.audit.appender import append_batch
from recibo_platform.audit.export import list_evidence
from recibo_platform.audit.verification import DatabaseVerifier
from recibo_platform.config.settings import Settings
from recibo_platform.database.access_scope import UNRESTRICTED
from recibo_platform.database.migrate import open_database
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.engine.calls.call_service import serialize_receipt

LOAD_SQL = b"""
with executions as (
    insert into recibo.executions (id, conversation_id, flow, status, runnable, labels, requested_by, traceparent)
    select id, id, 'pay', 'completed', false, '{"vendor": "42"}', 'sam', ''
    from generate_series(1, %(count)s::int) n, lpad(to_hex(n), 28, '0') id returning id
), calls as (
    insert into recibo.calls (id, number, name, receipt, state, settled_at, input, output)
    select id || '-' || repeat('0', 20), 1, 'pay', replace(%(receipt)s, 'EXECUTION', id)::json, 'completed', now(),
        %(payload)s, %(payload)s
    from executions returning id
)
insert into recibo.audit_queue (subject) select id from calls
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-audit ARGS=", description=__doc__)
    parser.add_argument("--effects", type=int, default=200_000)
    options = parser.parse_args()
    if options.effects <= 0:
        parser.error("--effects must be greater than zero")
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory)) as postgres:
        asyncio.run(_measure_log(postgres.url, options.effects))


async def _measure_log(postgres_url: str, effect_count: int) -> None:
    settings = Settings(postgres_url=postgres_url, audit_keys=base64.b64encode(os.urandom(32)).decode())

    def print_duration(operation: str, started_at: tuple[float, float]) -> None:
        seconds, cpu_seconds = time.perf_counter() - started_at[0], time.process_time() - started_at[1]
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{operation}: {seconds:.1f} s. For each effect, {seconds / effect_count * 1e6:.0f} µs, of which "
            f"{cpu_seconds / effect_count * 1e6:.0f} µs are Python's CPU time. Peak RSS: {peak_mib:.0f} MiB."
        )

    async with open_database(settings) as database:
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            connection.execute(LOAD_SQL, _build_load_parameters(effect_count))
            started_at, has_more = (time.perf_counter(), time.process_time()), True
            while has_more:
                _, has_more = await append_batch(database)
            print_duration("Append", started_at)
            ((byte_count,),) = connection.execute("select pg_total_relation_size('recibo.audit_entries')")
            print(f"Storage: {byte_count / effect_count:.0f} bytes for each effect.")
        started_at = time.perf_counter(), time.process_time()
        async for finding in DatabaseVerifier(settings, audit_keyring.public_keys).verify_database():
            raise RuntimeError(f"The verification failed: {finding}")
        print_duration("Verification", started_at)
        for label, subject in (("500 entries", None), ("one execution", f"{effect_count // 2 + 1:028x}")):
            page_started_at = time.perf_counter()
            await list_evidence(database, UNRESTRICTED, subject, (None, None), None, 500)
            print(f"Export of {label}: {(time.perf_counter() - page_started_at) * 1000:.0f} ms.")


def _build_load_parameters(effect_count: int) -> dict[str, object]:
    attempt = Attempt("0" * 24, "worker", 1.5, 61.5, ended=2.5, outcome="succeeded")
    receipt = Receipt(
        f"EXECUTION-{'0' * 20}",
        "effect",
        "pay",
        "EXECUTION",
        "0" * 55,
        CallPolicy(),
        state="completed",
        attempts=[attempt],
    )
    payload = b'"%b"' % os.urandom(512).hex().encode()
    return {"count": effect_count, "receipt": serialize_receipt(receipt).decode(), "payload": payload}


if __name__ == "__main__":
    main()
