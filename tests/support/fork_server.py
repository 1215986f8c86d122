"""A process that imports modules once, and then forks one `python -P -m recibo_cli` process for each request.

`forked_process.py` is the client, and runs this file as a script. The arguments are the file descriptor of the control
socket and the names of the modules to import. This file imports only the standard library, so that a forked process
holds no library that a cold start of the same command would lack.
"""

import gc
import importlib
import os
import random
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, wait


class RecordingEnvironment(type(os.environ)):
    """Records the name of each variable that is read."""

    read_names = set()  # noqa: RUF012

    def __getitem__(self, name):
        self.read_names.add(name)
        return super().__getitem__(name)


def import_modules(module_names):
    """Return the names of the environment variables that the imports read, and the variables that they set."""
    original_variables, original_type = dict(os.environ), type(os.environ)
    sys.modules["httpx._main"] = None  # As `recibo_cli.main.main` does before it imports a command's dependencies.
    importlib.import_module("wsgiref.handlers")  # It copies every variable on import, for CGI, which nothing uses.
    os.environ.__class__ = RecordingEnvironment
    for module_name in module_names:
        importlib.import_module(module_name)
    os.environ.__class__ = original_type
    assert threading.active_count() == 1, f"An import started a thread, which a fork loses: {threading.enumerate()}"
    return RecordingEnvironment.read_names, dict(os.environ.items() - original_variables.items())


def serve_requests(control_socket):
    """Return a request's connection and standard streams in each forked process. The server itself never returns."""
    connections_by_pid = {}

    def report_exit_codes(*_):
        for pid in list(connections_by_pid):
            exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                with suppress(OSError), connections_by_pid.pop(pid) as connection:
                    connection.send(os.waitstatus_to_exitcode(wait_status))

    # The handler does nothing: the wakeup socket makes the loop below reap, so that reaping never interrupts a fork.
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if wakeup_reader in wait([control_socket, wakeup_reader]):
            wakeup_reader.recv(4096)
            report_exit_codes()
            continue
        _, descriptors, _, _ = socket.recv_fds(control_socket, 1, 4)
        if not descriptors:  # The client has exited, or was killed.
            for pid in connections_by_pid:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            os._exit(0)
        connection, stream_descriptors = Connection(descriptors[0]), descriptors[1:]
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for resource in (control_socket, wakeup_reader, wakeup_writer, *connections_by_pid.values()):
                resource.close()
            return connection, stream_descriptors
        connections_by_pid[pid] = connection
        for descriptor in stream_descriptors:
            os.close(descriptor)


def configure_process(connection, stream_descriptors, import_variables):
    """Apply what `subprocess.Popen` would, and then send the client this process's id or the `OSError`."""
    with connection:
        arguments, working_directory, variables, process_group = connection.recv()
        try:
            os.setpgid(0, process_group)
            os.chdir(working_directory)
        except OSError as error:
            connection.send(error)
            os._exit(1)
        for standard_descriptor, descriptor in enumerate(stream_descriptors):
            os.dup2(descriptor, standard_descriptor)
            os.close(descriptor)
        sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
        os.environ.clear()
        os.environ.update(variables | import_variables)
        sys.argv[1:] = arguments
        sys.orig_argv[1:] = ["-P", "-m", "recibo_cli", *arguments]
        connection.send(os.getpid())


def main():
    control_socket = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()
    read_names, import_variables = import_modules(sys.argv[2:])
    # `os.fork` reseeds only the `random` module's own generator.
    generators = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), random.Random)]
    # A collection in a forked process would otherwise copy every memory page that holds an imported object.
    gc.freeze()
    gc.enable()
    with Connection(os.dup(control_socket.fileno())) as connection:
        connection.send(read_names)
    configure_process(*serve_requests(control_socket), import_variables)
    for generator in generators:
        generator.seed()
    runpy.run_module("recibo_cli", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
