import json
import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.doctor import blocked_work
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import Transaction, open_connection
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV
from tests.support.dev_server.helpers import run_recibo
from tests.support.waiting import wait_until

FLOWS_PATH = Path(__file__).with_name("doctor_flows.py")


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(FLOWS_PATH, env=LONG_LEASE_ENV) as cluster:
        cluster.start(*CORE_SERVICES, "work")
        yield cluster


def run_doctor(cluster, *options, **env):
    result = run_recibo(
        "doctor", "--json", *options, cwd=cluster.workspace_directory, env=cluster.env | env, cold_start=False
    )
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    assert "Traceback" not in result.stderr
    return {check["check"]: (check["verdict"], check["detail"]) for check in report["checks"]}


def get_checks_with_verdict(report, verdict):
    return {check for check, (actual_verdict, _) in report.items() if actual_verdict == verdict}


def test_a_capability_with_no_worker_is_a_warning_until_calls_wait_for_it(cluster, tag):
    report = run_doctor(cluster)
    assert get_checks_with_verdict(report, "warning") == {"pay"}
    assert get_checks_with_verdict(report, "ok") >= {
        "workspace",
        "code",
        "postgres",
        "durability",
        "migrations",
        "nats",
        "payment",
        "work",
    }
    execution_id = cluster.start_flow("payment", tag=tag)
    wait_until(lambda: cluster.fetch_calls(execution_id))
    report = run_doctor(cluster, "--no-imports")
    assert get_checks_with_verdict(report, "failed") == {"pay"}
    assert "recibo serve worker pay" in report["pay"][1]


def test_doctor_reports_a_full_backlog_a_quarantined_call_and_hung_handlers(cluster, tag):
    execution_id = cluster.start_flow("payment", tag=tag)
    (call,) = wait_until(lambda: cluster.fetch_calls(execution_id))
    cluster.execute_sql(
        "insert into recibo.leases (id, serves, lease_until, overdue_count) "
        "values ('pay/stopped', '{pay}', now(), 2), ('work/draining', '{work}', now() + interval '1 hour', 3)"
    )
    report = run_doctor(cluster, "--no-imports", RECIBO_MAX_BACKLOG="1")
    cluster.execute_sql("delete from recibo.leases where overdue_count > 0")
    assert get_checks_with_verdict(report, "warning") == {"backlog", "pay", "work"}
    assert "starts of 'payment' get 429" in report["backlog"][1]
    assert "stopped with hung handlers" in report["pay"][1]
    assert "Handlers past their deadline: 3" in report["work"][1]

    cluster.execute_sql(
        """update recibo.calls set receipt = '{"kind": 1}', alert = true, quarantine = '{"cause": "invalid"}', """
        "queued_at = null, admission_queued_at = null where id = %s",
        call.id,
    )
    report = run_doctor(cluster, "--no-imports")
    assert (report["postgres"][0], report["deploy"][0], "backlog" in report) == ("ok", "ok", False)
    assert call.id in report["quarantine"][1]


def test_doctor_reports_no_missing_service_for_a_read_only_database(cluster):
    report = run_doctor(cluster, "--no-imports", PGOPTIONS="-c default_transaction_read_only=on")
    assert (report["postgres"][0], report["services"][0]) == ("failed", "warning")
    assert "Start one" not in str(report)


@pytest.mark.parametrize("can_read_statistics", [True, False])
async def test_doctor_names_the_holder_of_a_lock(cluster, monkeypatch, can_read_statistics):
    monkeypatch.setattr(blocked_work, "MIN_LOCK_SECONDS", 0)
    async with await open_connection(Settings(postgres_url=cluster.postgres_url)) as connection:
        if not can_read_statistics:
            await connection.execute("set role pg_read_all_data")

        async def list_lock_details(pid):
            holders = await blocked_work.find_long_lock_holders(Transaction(connection))
            return [blocked_work.build_lock_result(holder).detail for holder in holders if holder.pid == pid]

        with psycopg.connect(cluster.postgres_url) as holder_connection:
            pid = holder_connection.info.backend_pid
            holder_connection.execute("select from recibo.graphs")
            assert await list_lock_details(pid) == []
            holder_connection.execute("select from recibo.graphs for key share")
            (detail,) = await list_lock_details(pid)
    duration_pattern = r"\d+ s" if can_read_statistics else "at least 0 s"
    assert re.search(rf"pid {pid} .* open for {duration_pattern}.* recibo.graphs", detail)


def test_doctor_reports_missing_migrations_missing_queues_and_an_invalid_handler(new_cluster):
    with new_cluster(FLOWS_PATH) as unstarted_cluster:
        unstarted_cluster.workspace["effects"]["pay"]["handler"] = "kit:handle_pey"
        unstarted_cluster.save_workspace()
        report = run_doctor(unstarted_cluster)
        assert get_checks_with_verdict(report, "failed") == {"code", "migrations", "nats"}
        assert "handle_pay" in report["code"][1]
        assert unstarted_cluster.execute_sql("select to_regnamespace('recibo')") == [(None,)]


def test_doctor_reports_each_unreachable_server_without_its_password(cluster, tmp_path):
    with Postgres(tmp_path) as server:
        password_and_address = f"hunter2@127.0.0.1:{server.port}"
        server.stop_child()
        urls = {
            "POSTGRES": f"postgresql://u:{password_and_address}/d",
            "NATS": f"nats://u:{password_and_address}",
            "REDIS": f"redis://:{password_and_address}",
        }
        report = run_doctor(cluster, "--no-imports", **{f"RECIBO_{name}_URL": url for name, url in urls.items()})
    assert (get_checks_with_verdict(report, "failed"), get_checks_with_verdict(report, "warning")) == (
        {"postgres", "nats"},
        {"redis"},
    )
    assert "hunter2" not in str(report)


def test_doctor_reports_settings_that_can_lose_commits(cluster, tmp_path):
    with Postgres(tmp_path / "postgres") as server, psycopg.connect(server.url, autocommit=True) as connection:
        for statement in (
            "alter system set fsync = off",
            "alter system set synchronous_commit = off",
            "select pg_reload_conf()",
        ):
            connection.execute(statement)
        receive_wal_command = [
            server.ensure_executable().with_name("pg_receivewal"),
            "--dbname",
            server.url,
            "--directory",
            tmp_path,
        ]
        with subprocess.Popen(receive_wal_command, stderr=subprocess.DEVNULL) as standby:
            try:
                wait_until(lambda: connection.execute("select from pg_stat_replication").rowcount)
                report = run_doctor(cluster, "--no-imports", RECIBO_POSTGRES_URL=server.url)
            finally:
                standby.kill()
    assert report["durability"][0] == "failed"
    assert "fsync and synchronous_commit" in report["durability"][1]
    assert report["standbys"][0] == "warning"
