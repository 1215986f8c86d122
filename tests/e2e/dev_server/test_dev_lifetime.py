"""Start-up and shutdown of a dev mesh."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.installer import get_cache_directory
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Jaeger, Nats, Redis
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.state_files import read_status
from tests.support.dev_server.helpers import (
    assert_processes_exit,
    build_isolated_environment,
    list_processes_in_directory,
    run_dev_server,
    run_recibo,
)


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "recibo.yaml").write_text("name: empty\n")
    return tmp_path


@pytest.mark.slow
def test_each_signal_stops_all_processes_and_preserves_data_ports_and_token(workspace):
    addresses = set()
    for run_count, signal_number in enumerate((signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP), 1):
        with run_dev_server(workspace, "--no-reload") as dev_server:
            status = dev_server.wait_until_dev_ready()
            addresses.add((status.api_url, status.token, status.postgres_url, status.nats_url, status.jaeger_url))
            with psycopg.connect(status.postgres_url) as connection:
                connection.execute(
                    "create table if not exists server_starts (); insert into server_starts default values"
                )
                assert connection.execute("select count(*) from server_starts").fetchone() == (run_count,)
            descendants = dev_server.list_descendants()
            dev_server.process.send_signal(signal_number)
            assert dev_server.process.wait() == (-signal_number if signal_number == signal.SIGKILL else 0)
            assert_processes_exit(descendants)
            assert read_status(workspace) is None
            assert "Traceback" not in dev_server.output
    assert len(addresses) == 1


def test_handler_import_error_prints_one_message_and_stops_all_processes(workspace):
    (workspace / "recibo.yaml").write_text("name: bad\nspecialists:\n  review: {handler: 'reviewer:review'}\n")
    (workspace / "reviewer.py").write_text("import no_such_module\n")
    result = run_recibo("dev", cwd=workspace)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert "no_such_module" in result.stderr
    assert list_processes_in_directory(workspace) == []


def test_dev_mesh_uses_external_servers(workspace, monkeypatch):
    monkeypatch.setattr(os, "environ", build_isolated_environment())
    with Nats(workspace / "nats") as nats, Redis(workspace / "redis") as redis:
        env = {"RECIBO_NATS_URL": nats.url, "RECIBO_REDIS_URL": redis.url}
        with DevMesh(workspace, env=env, tracing=False) as mesh:
            before = mesh.status
            assert [entry.role for entry in before.processes] == [
                "postgres",
                "gateway",
                "api",
                "orchestrator",
                "ledger",
            ]
            assert (before.nats_url, before.nats_store, before.jaeger_url) == (nats.url, None, None)
            with mesh.keep_stopped("postgres", kill=True):
                assert mesh.status.problems == {"postgres": "not running"}
            mesh.kill_process("ledger")
            assert mesh.wait_until_ready().get_pid("ledger") != before.get_pid("ledger")
        assert {process.pid for process in list_processes_in_directory(workspace)} == {nats.pid, redis.pid}


@pytest.mark.skipif(os.geteuid() != 0, reason="The other tests already run without root.")
def test_dev_server_runs_as_a_non_root_user(tmp_path):
    nobody = pwd.getpwnam("nobody").pw_uid
    for server in (Postgres, Nats, Redis, Jaeger):
        server(tmp_path).ensure_executable()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "recibo.yaml").write_text("name: empty\n")
        shutil.chown(directory, nobody)
        env = {"HOME": name, "RECIBO_CACHE_DIR": str(get_cache_directory()), "PYTHONPATH": os.pathsep.join(sys.path)}
        with run_dev_server(
            directory, env=env, command=[find_python_for_user(nobody, env), "-m", "recibo_cli"], user=nobody
        ) as dev_server:
            dev_server.wait_until_dev_ready()
            descendants = dev_server.list_descendants()
            assert {process.uids().real for process in descendants} == {nobody}
        assert_processes_exit(descendants)


def find_python_for_user(user, env):
    """Return an interpreter that `user` can run. Root's is often in its home directory, which others cannot read."""
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            subprocess.run([python, "-c", "import recibo_cli.main"], env=env, user=user, cwd="/", check=True)
        except OSError, subprocess.CalledProcessError:
            continue
        return python
    pytest.skip("No Python that another user can run has the project.")
