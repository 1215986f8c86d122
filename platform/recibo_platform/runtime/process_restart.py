"""Restarts this process in place, which is the only way to end a hung thread that needs no supervisor."""

import os
import sys
from pathlib import Path
from typing import NoReturn


class ProcessRestarter:
    """Create it before importing user code, which may change the environment or the working directory."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._working_directory = Path.cwd()

    def restart_process(self) -> NoReturn:
        """Execute the original command again, with the same process id. Any thread may call this.

        Buffered output is not flushed, because a hung thread may hold the lock of a stream.
        """
        try:
            os.chdir(self._working_directory)
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)
        except OSError as error:
            os.write(2, f"Can't restart {sys.executable}: {error}\n".encode())
        os._exit(1)
