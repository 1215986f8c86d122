"""A process's log file. The process writes to it directly, so it never blocks on the supervisor that tails it."""

import os
import shutil
from pathlib import Path
from typing import IO

MAX_LOG_BYTES = 20_000_000


class LogFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._read_offset = 0

    def open(self) -> IO[bytes]:
        """Open the file for a new run of the process, and move the read offset to its end."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab")
        self._read_offset = file.tell()
        return file

    def read_new_lines(self) -> list[str]:
        """Return the complete lines that were appended since the last call. Rotate the file if it is too large."""
        try:
            size = self.path.stat().st_size
            if size == self._read_offset:
                return []
            if size < self._read_offset:
                self._read_offset = 0
            with self.path.open("rb") as file:
                file.seek(self._read_offset)
                complete_lines, newline, _ = file.read().rpartition(b"\n")
                self._read_offset += len(complete_lines) + len(newline)
                if size > MAX_LOG_BYTES:
                    self._rotate()
        except OSError:
            return []
        return complete_lines.decode(errors="replace").splitlines()

    def _rotate(self) -> None:
        # The process holds the file open, so it is copied and truncated instead of renamed.
        shutil.copy(self.path, self.path.with_suffix(".log.1"))
        os.truncate(self.path, 0)
        self._read_offset = 0
