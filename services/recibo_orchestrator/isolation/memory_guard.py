"""Kills a child process before its container runs out of memory, because the kernel may then kill every process."""

import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from recibo_orchestrator.isolation.child_process import ChildProcess
from recibo_platform.observability.logging import log

MAX_START_USAGE = 0.7
"""Above this fraction of the memory limit, no additional child process starts."""
MAX_USAGE = 0.9
_CHECK_INTERVAL_SECONDS = 0.01
_RECLAIM_SECONDS = 0.2
_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


class MemoryUsage(NamedTuple):
    used_bytes: int
    limit_bytes: int


def read_container_memory(cgroup_directory: Path = _CGROUP_DIRECTORY) -> MemoryUsage | None:
    """Return the usage without the reclaimable page cache, or None if there is no cgroup v2 memory limit.

    With cgroup v1, the kernel kills only the largest process, so no guard is necessary.
    """
    try:
        limit_bytes = int((cgroup_directory / "memory.max").read_text())
        statistics = dict(line.split() for line in (cgroup_directory / "memory.stat").read_text().splitlines())
        cache_bytes = int(statistics["file"]) - int(statistics["shmem"])
        return MemoryUsage(int((cgroup_directory / "memory.current").read_text()) - cache_bytes, limit_bytes)
    except OSError, ValueError, KeyError:
        return None


class MemoryGuard:
    def __init__(self, read_usage: Callable[[], MemoryUsage | None] = read_container_memory) -> None:
        self._read_usage = read_usage

    @property
    def allows_new_process(self) -> bool:
        usage = self._read_usage()
        return usage is None or usage.used_bytes < usage.limit_bytes * MAX_START_USAGE

    def watch_processes(self, processes: Collection[ChildProcess]) -> None:
        """Enforce the limit until `processes` is empty. A thread does that, because the event loop may be too slow."""

        def enforce_until_empty() -> None:
            while snapshot := list(processes):
                time.sleep(_RECLAIM_SECONDS if self.enforce_limit(snapshot) else _CHECK_INTERVAL_SECONDS)

        if self._read_usage():
            threading.Thread(target=enforce_until_empty, name="recibo-memory-guard", daemon=True).start()

    def enforce_limit(self, processes: Collection[ChildProcess]) -> bool:
        """Kill the largest of `processes` if the usage exceeds `MAX_USAGE`. Return whether one was killed."""
        usage = self._read_usage()
        if usage is None or usage.used_bytes < usage.limit_bytes * MAX_USAGE:
            return False
        process = max(processes, key=lambda process: process.get_resident_bytes())
        resident_bytes = process.get_resident_bytes()
        process.is_out_of_memory = True
        process.kill(is_preempted=False)
        log.warning(
            "killed an isolated process near the memory limit", resident_bytes=resident_bytes, **usage._asdict()
        )
        return True
