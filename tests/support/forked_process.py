"""Real `recibo` processes that skip their imports, because they are forked from a server that has done them.

A forked process has its own pid, process group, standard streams, environment, working directory, random state and
exit code. It differs from a cold start in these ways, so a test that depends on one of them uses `subprocess`:

- Its parent is the fork server, whose command line and environment `psutil` reports instead of the process's own.
- It shares its string hash seed with the other processes of the same `pool_index`.
- What its imports print is discarded.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

RECIBO_COMMAND = (sys.executable, "-P", "-m", "recibo_cli")
# By the command's first arguments. Each entry has its own server, which holds only the libraries that it uses.
PRELOADED_MODULES = {
    ("serve", "api"): ("recibo_api.main",),
    ("serve", "gateway"): ("recibo_gateway.main",),
    ("serve", "ledger"): ("recibo_ledger.main",),
    ("serve", "orchestrator"): ("recibo_orchestrator.main",),
    ("serve", "worker"): ("recibo_worker.main",),
    ("doctor",): ("recibo_orchestrator.main", "recibo_worker.main", "redis", "rich.table"),
    (): ("recibo.client", "httpcore", "rich.console", "rich.table", "yaml"),
}
# The interpreter and the C library read these at start-up, and not through `os.environ`.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "MALLOC_", "OPENSSL_")


class ForkServer:
    """The client of one `fork_server.py` process, which kills its forked processes when this process exits."""

    def __init__(self, module_names, env):
        self._env = dict(env)
        self._control_socket, server_socket = socket.socketpair()
        script = Path(__file__).with_name("fork_server.py")
        with server_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, str(server_socket.fileno()), "recibo_cli.main", *module_names],
                # Forked processes inherit Python's stream objects, which must not assume a seekable file.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env=env,
                pass_fds=[server_socket.fileno()],
                process_group=0,
            )
        try:
            with Connection(os.dup(self._control_socket.fileno())) as connection:
                self._read_names = connection.recv()
        except EOFError:
            raise RuntimeError(f"The fork server could not import {module_names}:\n{self.stop()}") from None
        atexit.register(self.stop)

    def supports_environment(self, env):
        """Whether `env` equals the server's environment in every variable that was read before the fork."""
        different_names = {name for name, _ in env.items() ^ self._env.items()}
        return not any(
            name in self._read_names or name.startswith(STARTUP_VARIABLE_PREFIXES) for name in different_names
        )

    def fork_process(self, stream_descriptors):
        """Return the connection to a new process, which waits for its configuration."""
        connection, process_connection = Pipe()
        with process_connection:
            socket.send_fds(self._control_socket, [b"\0"], [process_connection.fileno(), *stream_descriptors])
        return connection

    def stop(self):
        """Return the server's output."""
        self._control_socket.close()
        return self._process.communicate()[0].decode()


_pools = defaultdict(lambda: (threading.Lock(), []))
_pools_lock = threading.Lock()


def get_fork_server(module_names, env, pool_index):
    """Return a server that supports `env`, and start one if there is none."""
    with _pools_lock:
        lock, servers = _pools[module_names, pool_index]
    with lock:
        if not (server := next((server for server in servers if server.supports_environment(env)), None)):
            servers.append(server := ForkServer(module_names, env))
        return server


class ForkedProcess(subprocess.Popen):
    """A `subprocess.Popen` for a command that starts with `RECIBO_COMMAND`."""

    def __init__(self, command, *, pool_index=0, cwd=None, env=None, process_group=None, **options):
        assert tuple(command[: len(RECIBO_COMMAND)]) == RECIBO_COMMAND, f"{command} is not a recibo command."
        for name in ("user", "group", "pass_fds", "preexec_fn", "shell", "start_new_session"):
            assert not options.get(name), f"ForkedProcess does not support {name}. Use subprocess.Popen."
        arguments = [os.fspath(argument) for argument in command[len(RECIBO_COMMAND) :]]
        env = dict(os.environ if env is None else env)
        module_names = next(
            names for prefix, names in PRELOADED_MODULES.items() if tuple(arguments[: len(prefix)]) == prefix
        )
        self._server = get_fork_server(module_names, env, pool_index)
        process_group = os.getpgrp() if process_group is None else process_group
        self._configuration = (arguments, str(Path(cwd or ".").absolute()), env, process_group)
        self._exit_code_lock = threading.Lock()
        super().__init__(command, **options)

    def _execute_child(self, *parameters):
        """Replace `Popen`'s fork and exec. `Popen` still creates the pipes, and reads and writes them."""
        pipe_descriptors = parameters[10:16]
        stdin, _, _, stdout, _, stderr = pipe_descriptors
        streams = [index if stream == -1 else stream for index, stream in enumerate((stdin, stdout, stderr))]
        self._connection = self._server.fork_process(streams)
        self._close_pipe_fds(*pipe_descriptors)
        self._connection.send(self._configuration)
        response = self._connection.recv()
        if isinstance(response, OSError):
            raise response
        self.pid = response

    def poll(self):
        with self._exit_code_lock:
            if self.returncode is None and self._connection.poll():
                with self._connection:
                    self.returncode = self._connection.recv()
        return self.returncode

    def wait(self, timeout=None):
        with self._exit_code_lock:
            if self.returncode is not None:
                return self.returncode
            # A duplicate stays valid when another thread's `poll` closes the connection.
            connection = Connection(os.dup(self._connection.fileno()))
        with connection:
            if not connection.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()


def run_forked(command, *, input=None, capture_output=False, timeout=None, **options):
    """`subprocess.run` for a command that starts with `RECIBO_COMMAND`."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    if capture_output:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with ForkedProcess(command, **options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
