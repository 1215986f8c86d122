import os

from recibo_cli.dev_server.infrastructure.postgres import get_postgres_account
from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER, SERVER_ENV, InfrastructureServer
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, read_response_line
from tests.e2e.recovery.support import FLOWS, BackgroundLoad, assert_paid_once
from tests.support.cluster import SHORT_TIMEOUTS_ENV, Cluster
from tests.support.programs import provision_pgbouncer


class PgBouncer(InfrastructureServer):
    """PgBouncer in transaction mode, with a pool so small that all services share each server connection."""

    role = "pgbouncer"

    def __init__(self, directory, postgres):
        super().__init__(directory)
        self._postgres = postgres

    @property
    def url(self):
        return self._postgres.url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def ensure_executable(self):
        return provision_pgbouncer()

    def launch_process(self):
        settings = {
            "listen_addr": LOOPBACK_HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            "pool_mode": "transaction",
            "default_pool_size": 3,
            "server_round_robin": 1,
        }
        lines = ["[databases]", f"* = host={LOOPBACK_HOST} port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.directory / "pgbouncer.ini").write_text("\n".join(lines))
        (self.directory / "users").write_text(f'"{ADMIN_USER}" "{self._postgres.password}"\n')
        if account := get_postgres_account():  # Like PostgreSQL, PgBouncer refuses to run as root.
            for name in (".", "pgbouncer.ini", "users"):
                os.chown(self.directory / name, *account)
        self.spawn_child(
            [self.ensure_executable(), "pgbouncer.ini"], cwd=self.directory, env=SERVER_ENV, account=account
        )

    def is_ready(self):
        return bool(read_response_line(self.port, b"not a startup message"))


def test_executions_complete_through_pgbouncer_in_transaction_mode(tmp_path_factory, postgres, nats, tag):
    workers, make_directory = ("work", "pay", "pay-approved"), tmp_path_factory.mktemp
    with (
        PgBouncer(make_directory("pgbouncer"), postgres) as pooler,
        Cluster(make_directory("mesh"), pooler.url, nats.url, FLOWS, workers, SHORT_TIMEOUTS_ENV) as mesh,
    ):
        mesh.start()
        with BackgroundLoad(mesh) as load:
            tags = [f"{tag}-{turn}" for turn in range(2)]
            inputs = [{"tag": call_tag, "value": call_tag, "name": "pay-approved"} for call_tag in tags]
            turns = [mesh.client.start("work-then-pay", input, conversation_id=tag).execution_id for input in inputs]
            for execution_id, call_tag in zip(turns, tags, strict=True):
                (question,) = mesh.wait_for_questions(execution_id)
                mesh.wait_until_parked(execution_id)
                mesh.get_client_for("ana").approve(question.id)
                assert_paid_once(mesh, execution_id, call_tag)
            load.wait_for_progress()
        assert "Traceback" not in mesh.read_service_logs()
