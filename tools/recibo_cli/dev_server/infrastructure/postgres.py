"""Runs a local PostgreSQL server."""

import os
import pwd
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from recibo_cli.dev_server.infrastructure.installer import ensure_server_binaries
from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER, SERVER_ENV, InfrastructureServer
from recibo_cli.dev_server.runtime.child_process import ChildProcess, SystemAccount
from recibo_cli.dev_server.runtime.managed_process import kill_processes
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from recibo_contracts.errors import SetupError


class Postgres(InfrastructureServer):
    """PostgreSQL with default durability (`fsync` and `synchronous_commit` on). `url` connects as a superuser."""

    role = "postgres"
    # SIGTERM would wait for every client to disconnect.
    stop_signal = signal.SIGINT
    stop_timeout_seconds = 30

    @property
    def url(self) -> str:
        return f"postgresql://{ADMIN_USER}:{self.password}@{LOOPBACK_HOST}:{self.port}/postgres"

    @property
    def data_directory(self) -> Path:
        return self.directory / "data"

    def ensure_executable(self) -> Path:
        return ensure_server_binaries("postgres") / "postgres"

    def launch_process(self) -> None:
        if not self.data_directory.exists():
            self._create_cluster()
        self._kill_orphaned_backends()
        settings = {
            "listen_addresses": LOOPBACK_HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [str(self.ensure_executable()), "-D", get_accessible_path(self.data_directory), *options]
        self.spawn_child(command, cwd=self.data_directory, env=SERVER_ENV, account=get_postgres_account())

    def is_ready(self) -> bool:
        # Like `pg_ctl`, read the status from postmaster.pid, because the port opens before recovery ends.
        try:
            lines = (self.data_directory / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def stop_child(self) -> None:
        if self._child:
            super().stop_child()
            self._kill_orphaned_backends()

    def _kill_orphaned_backends(self) -> None:
        """Kill the backends of a dead postmaster.

        A busy backend has its own session, so it outlives a killed postmaster and blocks the next start.
        """
        try:
            postmaster_pid = int((self.data_directory / "postmaster.pid").read_text().split()[0])
        except FileNotFoundError, IndexError:
            return
        cluster_processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == "postgres" and process.cwd() == str(self.data_directory):
                    cluster_processes.append(process)
        # A live postmaster means that another process uses this data directory. PostgreSQL reports that conflict
        # itself.
        if all(process.pid != postmaster_pid for process in cluster_processes):
            kill_processes(cluster_processes)

    def _create_cluster(self) -> None:
        account, password, initdb = get_postgres_account(), self.password, self.ensure_executable().with_name("initdb")
        # Initialize a staging directory and rename it, so that an interrupted first start leaves no partial cluster.
        staging_directory = self.directory / "data.new"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(mode=0o700)
        with tempfile.TemporaryFile(buffering=0) as password_file, self.log.open() as log:
            password_file.write(password.encode())
            password_file.seek(0)
            if account:
                os.chown(staging_directory, *account)
                os.chown(password_file.fileno(), *account)
            options = [
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
                f"--pwfile=/dev/fd/{password_file.fileno()}",
            ]
            command = [str(initdb), "-D", get_accessible_path(staging_directory), "-U", ADMIN_USER, *options]
            try:
                child = ChildProcess(
                    command,
                    stdout=log,
                    stderr=log,
                    cwd=staging_directory,
                    env=SERVER_ENV,
                    account=account,
                    pass_fds=[password_file.fileno()],
                )
            except PermissionError:
                raise SetupError(
                    f"PostgreSQL's user can't run {initdb}. Set RECIBO_CACHE_DIR to a world-readable directory."
                ) from None
            if child.wait() != 0:
                output = "\n".join(self.log.read_new_lines()[-5:])
                raise SetupError(f"Could not create a PostgreSQL cluster in {self.directory}:\n{output}")
        staging_directory.rename(self.data_directory)


def get_postgres_account() -> SystemAccount | None:
    """Return the `nobody` account under root, because PostgreSQL does not run as root. Otherwise return None."""
    if os.geteuid() != 0:
        try:
            pwd.getpwuid(os.geteuid())
        except KeyError:
            raise SetupError(
                f"PostgreSQL needs its user to have a name, and the uid {os.geteuid()} has none. "
                "Run as a user in /etc/passwd, or set RECIBO_POSTGRES_URL."
            ) from None
        return None
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise SetupError("PostgreSQL can't run as root, and there is no user `nobody`. Run as another user.") from None
    return SystemAccount(nobody.pw_uid, nobody.pw_gid)


def get_accessible_path(working_directory: Path) -> str:
    """Return a path through which PostgreSQL can access its own working directory.

    `nobody` owns the directory but may lack permission to traverse its parents, such as root's home. Linux's
    `/proc/self/cwd` needs no such permission, so the data stays in the workspace and the parents stay private.
    """
    link = Path("/proc/self/cwd")
    return str(link if get_postgres_account() and link.exists() else working_directory)
