"""Child processes that cannot outlive their parent, even if the parent receives SIGKILL."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

# The watchdog leads the child's process group and reads a pipe that only the parent holds, so it reads EOF when the
# parent exits. It then sends the stop signal to the group, waits up to 5 seconds for the child, and kills the whole
# group, including itself.
WATCHDOG_SCRIPT = """
trap '' INT TERM HUP
read child; read end
kill -s "$1" 0
tries=50
while [ $((tries -= 1)) -gt 0 ] && kill -0 "$child"; do sleep 0.1; done
kill -s KILL 0
"""


type ProcessFactory = Callable[..., subprocess.Popen[bytes]]


class SystemAccount(NamedTuple):
    uid: int
    gid: int


class ChildProcess:
    """A command in its own process group, so that Ctrl-C reaches only the parent and descendants exit with it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        stdout: IO[bytes],
        stderr: IO[bytes] | None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        account: SystemAccount | None = None,
        umask: int = -1,
        pass_fds: Sequence[int] = (),
        stop_signal: signal.Signals = signal.SIGTERM,
        process_factory: ProcessFactory = subprocess.Popen,
    ) -> None:
        self._stop_signal = stop_signal
        self._kill_lock = threading.Lock()
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG_SCRIPT, "watchdog", stop_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            process_group=0,
        )
        try:
            self._process = process_factory(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=env,
                user=account.uid if account else None,
                group=account.gid if account else None,
                extra_groups=[] if account else None,
                umask=umask,
                pass_fds=pass_fds,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self._kill_process_group()
            raise
        assert self._watchdog.stdin is not None
        os.write(self._watchdog.stdin.fileno(), b"%d\n" % self.pid)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def wait(self) -> int:
        try:
            return self._process.wait()
        finally:
            self.kill()

    def stop(self, timeout_seconds: float) -> None:
        """Send the stop signal, wait up to `timeout_seconds` for the exit, then kill the process group."""
        self._process.send_signal(self._stop_signal)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        self._kill_process_group()
        self._process.kill()
        self._process.wait()

    def _kill_process_group(self) -> None:
        # The watchdog's pid cannot be reused until it is reaped, so the group id cannot refer to another group.
        with self._kill_lock:
            if self._watchdog.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._watchdog.pid, signal.SIGKILL)
                self._watchdog.communicate()
