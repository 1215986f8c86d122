import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import httpx
import nats
import psutil
import psycopg
import pytest
import redis

from recibo_cli.dev_server.infrastructure import installer
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Jaeger, Nats, Redis
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess, terminate_orphans
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, PortAllocator
from recibo_cli.dev_server.supervisor import (
    MAX_RESTART_DELAY_SECONDS,
    MeshListener,
    ProcessSupervisor,
    compute_restart_delay,
)
from recibo_contracts.errors import SetupError
from tests.support.dev_server.helpers import assert_processes_exit
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("a directory with spaces")) as server:
        yield server


def test_postgres_is_durable_and_requires_a_password(postgres):
    with psycopg.connect(postgres.url) as connection:
        for setting in ("fsync", "synchronous_commit"):
            assert connection.execute(f"show {setting}").fetchone() == ("on",)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.url, password="wrong")


def test_postgres_restarts_after_sigkill_orphans_a_busy_backend(postgres):
    url = postgres.url
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("create table persisted as select 7 as n")
        busy_connection = psycopg.connect(url, autocommit=True)
        backend = psutil.Process(busy_connection.info.backend_pid)

        def run_infinite_query():
            with suppress(psycopg.OperationalError), busy_connection:
                busy_connection.execute("do $$ begin loop end loop; end $$")

        threading.Thread(target=run_infinite_query, daemon=True).start()
        activity_query = "select 1 from pg_stat_activity where pid = %s and state = 'active'"
        wait_until(lambda: connection.execute(activity_query, (backend.pid,)).fetchone())
    postgres.kill()
    postgres.start()
    assert_processes_exit([backend])
    with psycopg.connect(url) as connection:
        assert connection.execute("select n from persisted").fetchone() == (7,)


async def test_nats_enables_jetstream_and_requires_a_password(tmp_path):
    with Nats(tmp_path) as server:
        client = await nats.connect(server.url)
        await client.jetstream().add_stream(name="persisted", subjects=["persisted"])
        await client.close()
        assert list(server.store_directory.rglob("persisted"))
        with (
            socket.create_connection((LOOPBACK_HOST, server.port)) as anonymous_socket,
            anonymous_socket.makefile("rb") as response,
        ):
            anonymous_socket.sendall(b"CONNECT {}\r\nPING\r\n")
            assert b"Authorization Violation" in response.read()


def test_redis_requires_a_password_and_has_a_stable_url(tmp_path):
    with Redis(tmp_path) as server, redis.from_url(server.url) as client:
        assert client.ping()
        # The readiness check passes only if the server rejects an unauthenticated client.
        assert server.is_ready()
    assert Redis(tmp_path).url == server.url


def test_jaeger_retains_traces_after_sigkill(tmp_path):
    trace_id = "ab" * 16
    span = {
        "traceId": trace_id,
        "id": "cd" * 8,
        "name": "step",
        "localEndpoint": {"serviceName": "test"},
        "duration": 1,
    }
    with Jaeger(tmp_path) as server, httpx.Client(trust_env=False) as http:
        http.post(server.zipkin_url, json=[span | {"timestamp": 1_700_000_000_000_000}]).raise_for_status()
        wait_until(lambda: http.get(f"{server.url}/api/traces/{trace_id}").is_success)
        server.kill()
        server.start()
        assert httpx.get(f"{server.url}/api/traces/{trace_id}", trust_env=False).is_success


def test_port_bound_by_another_process_between_runs_is_replaced(tmp_path):
    first, second = PortAllocator(tmp_path / "ports.json"), PortAllocator(tmp_path / "ports.json")
    port = first["main"]
    first.release()
    with socket.create_server((LOOPBACK_HOST, port)):
        assert second["main"] != port
    second.release()


def test_copied_workspace_does_not_allocate_a_reserved_port(tmp_path):
    first, second = PortAllocator(tmp_path / "first.json"), PortAllocator(tmp_path / "second.json")
    port = first["main"]
    shutil.copy(tmp_path / "first.json", tmp_path / "second.json")
    assert second["main"] != port
    first.release()
    second.release()


class ShellScriptProcess(ManagedProcess):
    role = "script"
    stop_timeout_seconds = 0.1

    def __init__(self, directory, script):
        super().__init__(directory)
        self.script = script

    def launch_process(self):
        self.spawn_child(["sh", "-c", self.script], cwd=self.directory, env=os.environ)

    def is_ready(self):
        return (self.directory / "ready").exists()


def test_stop_kills_a_process_tree_that_ignores_sigterm(tmp_path):
    with ShellScriptProcess(tmp_path, "trap '' TERM; sleep 600 & : > ready; wait") as script:
        process_tree = [psutil.Process(script.pid), *psutil.Process(script.pid).children()]
    assert len(process_tree) == 2
    assert_processes_exit(process_tree)


def test_start_error_includes_the_process_output(tmp_path):
    with pytest.raises(SetupError, match=r"(?s)exited with code 3.*no such disk"):
        ShellScriptProcess(tmp_path, "echo no such disk; exit 3").start()


def test_crash_loop_restarts_immediately_and_then_with_backoff(tmp_path):
    assert [compute_restart_delay(crash_count) for crash_count in (1, 2, 3, 10_000)] == [
        0,
        0.25,
        0.5,
        MAX_RESTART_DELAY_SECONDS,
    ]
    script = ShellScriptProcess(tmp_path, "echo >> runs; [ $(wc -l < runs) -ge 3 ] && : > ready && exec sleep 600")
    supervisor = ProcessSupervisor(script, MeshListener(), lambda: None)
    supervisor.start()
    wait_until(lambda: supervisor.is_ready)
    supervisor.stop()
    supervisor.join()
    assert (script.pid, supervisor.start_error) == (None, None)


def test_terminate_orphans_skips_an_unrelated_process_with_a_reused_pid(tmp_path):
    with ExitStack() as stack:
        orphan = stack.enter_context(ShellScriptProcess(tmp_path, ": > ready; exec sleep 600"))
        unrelated_process = stack.enter_context(subprocess.Popen(["sleep", "600"]))
        stack.callback(unrelated_process.kill)
        (tmp_path / "stale.json").write_text(f"[{unrelated_process.pid}, 1.0, {signal.SIGTERM:d}]")
        terminate_orphans([tmp_path / "process.json", tmp_path / "stale.json"])
        assert (orphan.pid, unrelated_process.poll()) == (None, None)


def test_interrupted_install_is_repeated_and_completed_install_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIBO_CACHE_DIR", str(tmp_path))

    def interrupt_install(prefix):
        (prefix / "partial").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        installer.ensure_installed("server", interrupt_install)
    prefix = installer.ensure_installed("server", lambda prefix: prefix.mkdir())
    assert not (prefix / "partial").exists()
    assert installer.ensure_installed("server", interrupt_install) == prefix


@pytest.mark.skipif(sys.platform != "linux" or shutil.which("/usr/sbin/nats-server") is not None, reason="has NATS")
def test_nats_install_error_names_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "brew").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("RECIBO_CACHE_DIR", str(tmp_path))
    with pytest.raises(SetupError, match=r"brew install nats-server.*RECIBO_NATS_URL"):
        installer.ensure_nats_executable()
