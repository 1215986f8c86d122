"""Services on a PostgreSQL server that is read-only, or at a connection limit."""

import asyncio
import base64
import contextlib
import json
import re
from pathlib import Path

import httpx
import psycopg
import pytest
import structlog

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_contracts.errors import Unavailable
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from tests.support.api.access_table import ROWS
from tests.support.api.targets import Target, build_request
from tests.support.cluster import Cluster, create_test_database
from tests.support.dev_server.helpers import run_recibo
from tests.support.operations.roles import ROLE_PASSWORD, create_role, execute_statements
from tests.support.waiting import wait_until

FLOWS_PATH = Path(__file__).with_name("server_mode_flows.py")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


class SmallPostgres(Postgres):
    def spawn_child(self, command, **options):
        super().spawn_child([*command, "--max_connections=10"], **options)


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    with SmallPostgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(server, nats, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), server.url, nats.url, FLOWS_PATH, ["pay-approved"]) as cluster:
        cluster.env["RECIBO_ENCRYPTION_KEYS"] = base64.b64encode(bytes(range(32))).decode()
        cluster.start()
        yield cluster


def send_request(api, method, path, principal="root", body=None):
    return httpx.request(
        method, f"{api.url}/v1{path}", json=body, headers={"Authorization": f"Bearer token-{principal}"}, timeout=30
    )


def fetch_doctor_failure(cluster, **env):
    result = run_recibo("doctor", "--json", cwd=cluster.workspace_directory, env=cluster.env | env, cold_start=False)
    (check,) = (check for check in json.loads(result.stdout)["checks"] if check["check"] == "postgres")
    assert (result.returncode, check["verdict"]) == (1, "failed")
    return check["detail"]


def check_reads(api, execution_id, call_id):
    for row in ROWS:
        method, path, _ = build_request(row, Target(execution_id, execution_id, call_id, call_id))
        if method == "GET" and path.startswith("/v1/") and not re.search(r"/stream$|/a2a/|/audit/", path):
            response = send_request(api, method, path.removeprefix("/v1").replace("/work", "/pay-approved"))
            assert response.status_code == 200, (path, response.text)
    assert send_request(api, "GET", f"/calls/{call_id}", "ana").status_code == 200


def check_writes(api, execution_id, call_id, cause):
    for path, body in (
        ("/flows/payment/executions", {"input": {"tag": "rejected"}}),
        (f"/executions/{execution_id}/cancel", None),
        (f"/questions/{call_id}/answer", {"answer": {"approved": True}}),
    ):
        response = send_request(api, "POST", path, "ana" if path.endswith("answer") else "root", body)
        assert response.status_code == 503 and cause in response.json()["detail"], (path, response.text)


@contextlib.contextmanager
def make_database_read_only(server, cluster):
    """The setting applies only to new sessions, and its removal too."""
    name = cluster.postgres_url.rpartition("/")[2]
    execute_statements(server.url, f"alter database {name} set default_transaction_read_only = on")
    execute_statements(
        server.url, f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{name}'"
    )
    try:
        yield
    finally:
        execute_statements(server.url, f"alter database {name} reset default_transaction_read_only")


@contextlib.contextmanager
def make_server_read_only(server, cluster):
    """A reload changes the setting of the open sessions too."""
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("alter system set default_transaction_read_only = on")
        connection.execute("select pg_reload_conf()")
        wait_until(lambda: connection.execute("show transaction_read_only").fetchone() == ("on",))
        try:
            yield
        finally:
            connection.execute("alter system reset default_transaction_read_only")
            connection.execute("select pg_reload_conf()")


@contextlib.contextmanager
def make_server_standby(server, cluster):
    """A promotion keeps the standby's sessions open."""
    server.stop_child()
    (server.data_directory / "standby.signal").touch()
    server.start()
    try:
        yield
    finally:
        execute_statements(server.url, "select pg_promote()")


@pytest.mark.parametrize(
    ("make_read_only", "cause"),
    [
        (make_database_read_only, "default_transaction_read_only is on"),
        (make_server_read_only, "default_transaction_read_only is on"),
        (make_server_standby, "is a standby"),
    ],
    ids=["database", "server", "standby"],
)
def test_a_read_only_database_serves_reads_names_the_cause_and_resumes(server, cluster, tag, make_read_only, cause):
    execution_id = cluster.start_flow("payment", tag=tag)
    (question,) = cluster.wait_for_questions(execution_id)
    # Only the new API declares this sink, so only it can register the sink.
    workspace_file = cluster.workspace_directory / f"{tag}.yaml"
    workspace_file.write_text(json.dumps(cluster.workspace | {"sinks": {f"sink-{tag}": {"log": True}}}))
    with make_read_only(server, cluster):
        new_ledger = cluster.add_replica("ledger")
        new_ledger.launch_process()
        running_api, new_api = (
            cluster.get_replica("api"),
            cluster.start("api", env={"RECIBO_WORKSPACE": str(workspace_file)}),
        )
        for api in (running_api, new_api):
            check_reads(api, execution_id, question.id)
            check_writes(api, execution_id, question.id, cause)
        assert cause in fetch_doctor_failure(cluster)
        wait_until(lambda: cause in new_ledger.log.path.read_text())
    wait_until(new_ledger.is_ready)
    wait_until(lambda: cluster.execute_sql("select name from recibo.sinks where name = %s", f"sink-{tag}"))
    answer = {"answer": {"approved": True}}
    wait_until(lambda: send_request(new_api, "POST", f"/questions/{question.id}/answer", "ana", answer).is_success)
    wait_until(
        lambda: (
            send_request(running_api, "POST", "/flows/payment/executions", body={"input": {"tag": "new"}}).is_success
        )
    )
    # A promotion without a synchronous standby counts as a restore, after which an operator resolves the effect.
    cluster.wait_for_status(execution_id, "needs_attention" if make_read_only is make_server_standby else "completed")
    new_api.stop()
    new_ledger.stop()


@contextlib.contextmanager
def occupy_connection_slots(url):
    with contextlib.ExitStack() as connections:
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                connections.enter_context(psycopg.connect(url))
        yield


@pytest.mark.parametrize(
    ("statement", "limit"),
    [
        (None, "the server's max_connections"),
        ("alter database {database} connection limit 4", "the database's CONNECTION LIMIT"),
        ("alter role {role} connection limit 4", "the role's CONNECTION LIMIT"),
    ],
    ids=["server", "database", "role"],
)
async def test_a_connection_limit_is_named_and_open_connections_keep_working(
    small_server, cluster, tag, statement, limit
):
    admin_url, role = create_test_database(small_server.url), f"role_{tag}"
    role_url, name = create_role(admin_url, role), admin_url.rpartition("/")[2]
    execute_statements(admin_url, f"alter database {name} owner to {role}")
    if statement:
        execute_statements(admin_url, statement.format(database=name, role=role))
    async with open_database(Settings(postgres_url=role_url)) as database:
        await database.pool.wait()
        database.pool.timeout = 0.5
        with occupy_connection_slots(role_url), structlog.testing.capture_logs() as logs:
            async with database.transaction() as first, database.transaction() as second:
                with pytest.raises(Unavailable, match=limit) as failure:
                    await queries.health.ping_server(database)
                for session in (first, second):
                    await queries.health.ping_server(session)
            await asyncio.gather(*(queries.health.ping_server(database) for _ in range(20)))
            (entry,) = logs
            messages = [
                str(failure.value),
                entry["reason"],
                fetch_doctor_failure(cluster, RECIBO_POSTGRES_URL=role_url, RECIBO_CONNECT_TIMEOUT="0.1"),
            ]
        assert all(limit in message and ROLE_PASSWORD not in message for message in messages)
        database.pool.timeout = 30
        async with database.transaction(), database.transaction():
            await queries.health.ping_server(database)
