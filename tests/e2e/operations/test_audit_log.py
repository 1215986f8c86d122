import json
import signal

import psycopg

from tests.support.audit.helpers import AUDIT_KEY, FLOWS, create_cli, run_verification, wait_until_appended
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.waiting import wait_until

EFFECT_COUNT = 5
BLOCKED_APPEND_SQL = "select 1 from pg_locks where relation = 'recibo.audit_head'::regclass and not granted"


def test_each_effect_is_logged_once_if_two_ledgers_are_killed_during_an_append(new_cluster):
    with new_cluster(FLOWS, workers=("pay-again",), env=LONG_LEASE_ENV | {"RECIBO_AUDIT_KEYS": AUDIT_KEY}) as mesh:
        mesh.start("api", "orchestrator", "ledger", "ledger", "pay-again")
        first_head = wait_until(lambda: mesh.client.get_audit_log().tree_head)
        with psycopg.connect(mesh.postgres_url) as connection:
            connection.execute("lock table recibo.audit_head in share mode")  # An append can read, but not write.
            execution_ids = [mesh.start_flow("direct", tag=str(number)) for number in range(EFFECT_COUNT)]
            for execution_id in execution_ids:
                mesh.wait_for_output(execution_id)
            wait_until(lambda: mesh.execute_sql(BLOCKED_APPEND_SQL))
            for ledger in mesh.services["ledger"]:
                mesh.signal_replica(ledger, signal.SIGKILL)
        mesh.start("ledger")
        wait_until_appended(mesh)
        logged_ids = mesh.execute_sql("select left(subject, 28) from recibo.audit_entries order by 1")
        assert [execution_id for (execution_id,) in logged_ids] == sorted(execution_ids)
        (mesh.workspace_directory / "heads.jsonl").write_text(json.dumps(first_head))
        assert run_verification(create_cli(mesh), "--heads", "heads.jsonl") == []
