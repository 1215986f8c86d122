"""Each service in isolation: health probes, logs, migrations and startup errors."""

import asyncio
import json
import socket
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER, SERVER_ENV, Nats
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from recibo_platform.config.settings import Settings
from recibo_platform.database import migrate
from tests.e2e.recovery.support import FLOWS, terminate_service
from tests.support.cluster import CORE_SERVICES, create_test_database
from tests.support.fake_external_service import build_scripted_response
from tests.support.forked_process import RECIBO_COMMAND, run_forked
from tests.support.probes import fetch_probe_status
from tests.support.waiting import wait_until

SECRET = "hunter2-secret"


class NatsWithoutJetStream(Nats):
    """A NATS server without JetStream."""

    password = "p@ss/word,1"

    def launch_process(self):
        options = ["--addr", LOOPBACK_HOST, "--port", str(self.port), "--user", ADMIN_USER, "--pass", self.password]
        self.spawn_child([self.ensure_executable(), *options], cwd=self.directory, env=SERVER_ENV)


@pytest.fixture
def mesh(new_cluster):
    with new_cluster(FLOWS) as cluster:
        yield cluster


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind((LOOPBACK_HOST, 0))
        yield reserved.getsockname()[1]


def capture_startup_error(mesh, service, **settings):
    """Run `service`, assert that it exits with a one-line error that contains no secret, and return that line."""
    env = mesh.env | {"RECIBO_PORT": "0"} | {f"RECIBO_{name.upper()}": str(value) for name, value in settings.items()}
    command = [*RECIBO_COMMAND, "serve", *([] if service in CORE_SERVICES else ["worker"]), service]
    process = run_forked(command, cwd=mesh.workspace_directory, env=env, capture_output=True, text=True, timeout=100)
    assert (process.returncode, process.stdout) == (2, ""), process.stderr
    line, *further_lines = process.stderr.splitlines()
    assert not further_lines, process.stderr
    for secret in ("hunter2", "secret", urlsplit(mesh.postgres_url).password, urlsplit(mesh.nats_url).password):
        assert secret not in line
    return line


def replace_password(url, password):
    return url.replace(urlsplit(url).password, password)


@pytest.mark.parametrize("name", CORE_SERVICES)
def test_a_service_runs_alone_on_an_empty_database(mesh, name):
    service = mesh.start(name)
    assert (fetch_probe_status(service, "/healthz"), fetch_probe_status(service, "/readyz")) == (200, 200)
    terminate_service(mesh, service)


def test_a_worker_imports_no_database_or_langgraph_module_and_is_ready_once_a_ledger_runs(mesh):
    worker = mesh.add_replica("work", {"PYTHONPROFILEIMPORTTIME": "1"})
    worker.start(cancelled=lambda: fetch_probe_status(worker, "/healthz") == 200)
    assert fetch_probe_status(worker, "/readyz") == 503
    mesh.start("ledger")
    wait_until(worker.is_ready)
    terminate_service(mesh, worker)
    lines = worker.log.path.read_text().splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    assert "recibo_worker.worker" in imported
    assert not [
        name
        for name in imported
        if name.startswith(("recibo_platform.database", "recibo_platform.engine", "psycopg", "langgraph"))
    ]


def test_logs_are_json_with_correlation_ids_and_no_secrets(mesh, tag):
    mesh.start(*CORE_SERVICES, "work", env={"RECIBO_LOG_LEVEL": "debug"})
    mesh.target.enqueue_responses(
        tag, build_scripted_response("give_up", message=f"Can't reach {mesh.nats_url}\nor {mesh.postgres_url}")
    )
    failed = mesh.wait_for_status(mesh.start_flow("one-call", tag=tag, name="work"), "failed")
    mesh.target.enqueue_responses(f"{tag}-2", build_scripted_response("fail", message=f"Can't reach {mesh.nats_url}"))
    mesh.wait_for_output(mesh.start_flow("one-call", tag=f"{tag}-2", name="work"))
    httpx.get(f"{mesh.get_replica('api').url}/v1/flows", headers={"Authorization": f"Bearer {SECRET}"}, trust_env=False)
    for service in mesh.list_replicas():
        terminate_service(mesh, service)

    entries = [json.loads(line) for line in mesh.read_service_logs().splitlines() if line]
    assert all({"event", "level", "timestamp", "service"} <= entry.keys() for entry in entries)
    entries_by_service = {
        entry["service"]: entry for entry in entries if entry.get("execution_id") == failed.execution_id
    }
    assert (
        entries_by_service["orchestrator"]["conversation_id"]
        == entries_by_service["worker-work"]["conversation_id"]
        == failed.conversation_id
    )
    assert entries_by_service["worker-work"]["delegation_id"] == mesh.target.list_handler_requests(tag)[0].call
    assert entries_by_service["worker-work"]["agent_id"] == "work"
    for secret in (SECRET, "token-root", urlsplit(mesh.postgres_url).password, urlsplit(mesh.nats_url).password):
        assert secret not in mesh.read_service_logs()


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_concurrent_replicas_apply_each_migration_once(postgres, isolation):
    url = create_test_database(postgres.url)
    waiter_count_query = (
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    )
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"alter database {connection.info.dbname} set default_transaction_isolation = '{isolation}'")
        connection.execute("select pg_advisory_lock(%s)", (migrate.ADVISORY_LOCK_ID,))
        replicas = asyncio.gather(*[migrate.migrate_database(Settings(postgres_url=url)) for _ in range(5)])
        await asyncio.to_thread(wait_until, lambda: connection.execute(waiter_count_query).fetchone() == (5,))
    assert sorted(await replicas) == [[], [], [], [], sorted(migrate.MIGRATIONS)]


def test_a_database_from_a_later_release_is_rejected(mesh):
    asyncio.run(migrate.migrate_database(Settings(postgres_url=mesh.postgres_url)))
    mesh.execute_sql("insert into recibo.migrations (version) values (9999)")
    assert "version 9999, from a later release" in capture_startup_error(mesh, "ledger")


def test_the_startup_error_names_an_unreachable_postgres(mesh, closed_port):
    url = f"postgresql://user:{SECRET}@{LOOPBACK_HOST}:{closed_port}/name"
    error_line = capture_startup_error(mesh, "orchestrator", postgres_url=url, connect_timeout=0.3)
    assert (
        f"Can't reach PostgreSQL at {LOOPBACK_HOST}:{closed_port} (RECIBO_POSTGRES_URL): Connection refused"
        in error_line
    )


def test_the_startup_error_names_an_unreachable_nats(mesh, closed_port):
    error_line = capture_startup_error(
        mesh, "work", nats_url=f"nats://user:{SECRET}@{LOOPBACK_HOST}:{closed_port}", connect_timeout=0.3
    )
    assert f"Can't reach NATS at {LOOPBACK_HOST}:{closed_port} (RECIBO_NATS_URL)" in error_line


def test_the_startup_error_reports_a_wrong_postgres_password(mesh):
    error_line = capture_startup_error(
        mesh, "api", postgres_url=replace_password(mesh.postgres_url, SECRET), connect_timeout=0.3
    )
    assert "password authentication failed" in error_line


def test_the_startup_error_reports_both_a_wrong_nats_password_and_an_unreachable_server(mesh, closed_port):
    servers = f"{replace_password(mesh.nats_url, SECRET)},nats://user:{SECRET}@{LOOPBACK_HOST}:{closed_port}"
    error_line = capture_startup_error(mesh, "work", nats_url=servers, connect_timeout=3)
    assert "Authorization Violation" in error_line and "Connection refused" in error_line


@pytest.mark.parametrize(("server", "password"), [("postgres", "hunter2@secret"), ("nats", "12/hunter2")])
def test_a_password_that_needs_escaping_is_not_shown_as_part_of_the_address(mesh, server, password):
    url = replace_password(getattr(mesh, f"{server}_url"), password)
    assert "%40" in capture_startup_error(mesh, "ledger", **{f"{server}_url": url})


def test_the_startup_error_reports_that_jetstream_is_disabled(mesh, tmp_path):
    with NatsWithoutJetStream(tmp_path) as server:
        url = f"nats://{ADMIN_USER}:p%40ss%2Fword%2C1@{LOOPBACK_HOST}:{server.port}"
        assert "with JetStream (-js)" in capture_startup_error(mesh, "ledger", nats_url=url, connect_timeout=2)


def test_the_startup_error_names_a_port_in_use(mesh):
    with socket.create_server((LOOPBACK_HOST, 0)) as listener:
        port = listener.getsockname()[1]
        assert capture_startup_error(mesh, "work", port=port).endswith(
            f"{LOOPBACK_HOST}:{port}: Address already in use. Set RECIBO_PORT."
        )


def test_the_startup_error_names_the_line_of_a_handler_import_error(mesh):
    (mesh.workspace_directory / "kit.py").write_text("\nimport no_such_library\n")
    error_line = capture_startup_error(mesh, "work")
    assert all(part in error_line for part in ("kit:handle_work", "no_such_library", "kit.py, line 2"))
