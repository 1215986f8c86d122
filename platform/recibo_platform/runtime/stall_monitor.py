"""Detects, from a separate thread, that an event loop is stalled, and reports the code that blocks it.

The thread schedules a probe callback on the loop. The loop is *stalled* while a probe has waited for the threshold, and
*blocked* if one task has run for all of that time. Many short callbacks can stall a loop, but they don't block it.
"""

import asyncio
import contextlib
import functools
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, Self

lazy from prometheus_client import Counter

from recibo_platform.config.user_imports import is_recibo_module, is_user_module
from recibo_platform.observability.logging import log

STALL_THRESHOLD_SECONDS = 1.0
MAX_SERIES_COUNT = 50
"""The limit for distinct pairs of a name and a location in the metric. Further pairs have the labels `other`."""
_MAX_LABEL_CHARS = 200
_SAMPLES_PER_THRESHOLD = 5
_SUPPORT_PACKAGES = sys.stdlib_module_names | {
    *("cryptography", "langchain_core", "langgraph", "nats", "psycopg", "pydantic", "pydantic_core")
}
"""Both Recibo and user code call these packages, so their time is attributed to the caller."""
_BLOCKING_SDK_MODULES = ("recibo.client", "recibo._internal.sync_bridge")
"""These modules have synchronous functions, which user code must not call on the event loop."""

type NameResolver = Callable[[asyncio.Task[Any] | None], str | None]
"""Returns the name of the handler or node that a task runs, or None. The task is None for a plain callback."""


class StallMonitor:
    """A context manager that monitors the running event loop. Create it on that loop's thread.

    Args:
        workspace_file: The path of `recibo.yaml`. The files in its directory are user code.
        resolve_name: Names the blocking task. It runs on the monitor's thread, where `task.get_context()` is readable.
        on_stall: Runs on the monitor's thread, at each sample for which the loop is stalled.
        threshold_seconds: The duration from which the loop is stalled or blocked.
    """

    def __init__(
        self,
        workspace_file: Path,
        resolve_name: NameResolver,
        on_stall: Callable[[], None] = lambda: None,
        threshold_seconds: float = STALL_THRESHOLD_SECONDS,
    ) -> None:
        self._root = workspace_file.resolve().parent
        self._resolve_name = resolve_name
        self._on_stall = on_stall
        self._threshold_seconds = threshold_seconds
        self._loop = asyncio.get_running_loop()
        self._loop_thread_id = threading.get_ident()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_sampler, name="recibo-stall-monitor", daemon=True)
        self._probe_sent_at: float | None = None
        self._running_code: asyncio.Task[Any] | FrameType | None = None
        """The task, or a plain callback's outermost user frame, that the latest sample found on the loop."""
        self._running_since = 0.0
        self._is_reported = False
        self._label_pairs: set[tuple[str, str]] = set()
        self._loop_cpu_seconds = self._read_loop_cpu_seconds()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_event.set()
        self._thread.join(1)

    @property
    def lag_seconds(self) -> float:
        """How long the current probe has waited for the loop. Any thread may read this."""
        sent_at = self._probe_sent_at
        return 0 if sent_at is None else time.monotonic() - sent_at

    @property
    def is_stalled(self) -> bool:
        return self.lag_seconds >= self._threshold_seconds

    def _run_sampler(self) -> None:
        while not self._stop_event.wait(self._threshold_seconds / _SAMPLES_PER_THRESHOLD):
            try:
                self._take_sample()
            except Exception:
                log.exception("the stall monitor failed to take a sample")
            self._loop_cpu_seconds = self._read_loop_cpu_seconds()

    def _take_sample(self) -> None:
        # Any later call can release the GIL, after which the loop's thread may have left the blocking line.
        task, frame = asyncio.current_task(self._loop), sys._current_frames().get(self._loop_thread_id)
        line_number, now = frame and frame.f_lineno, time.monotonic()
        # A C function that holds the GIL also stops this thread, so only the loop's CPU time shows its duration.
        gil_seconds = self._read_loop_cpu_seconds() - self._loop_cpu_seconds
        has_held_gil = gil_seconds >= self._threshold_seconds
        if self._probe_sent_at is None and not has_held_gil:
            self._running_code, self._probe_sent_at = None, now
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._receive_probe)
            return
        user_frames = self._list_user_frames(frame, line_number)
        is_internal = self._is_running_recibo_code(frame)
        running_code = task or (user_frames[-1][0] if user_frames else None)
        if running_code is not self._running_code:
            self._running_code, self._is_reported = running_code, False
            self._running_since = now - gil_seconds if has_held_gil else now
        if has_held_gil or self.is_stalled:
            self._on_stall()
        blocked_seconds = now - self._running_since
        if running_code and not self._is_reported and blocked_seconds >= self._threshold_seconds:
            self._is_reported = True
            self._report_block(task, user_frames, blocked_seconds, is_internal)

    def _receive_probe(self) -> None:
        self._probe_sent_at = None

    def _read_loop_cpu_seconds(self) -> float:
        if sys.platform != "linux":
            return 0
        return time.clock_gettime(time.pthread_getcpuclockid(self._loop_thread_id))

    def _list_user_frames(self, innermost: FrameType | None, line_number: int | None) -> list[tuple[FrameType, int]]:
        """Return the frames of user code with their line numbers, innermost first."""
        return [
            (frame, line_number if frame is innermost and line_number else current_line_number)
            for frame, current_line_number in (traceback.walk_stack(innermost) if innermost else ())
            if is_user_module(str(frame.f_globals.get("__name__")), frame.f_code.co_filename, self._root)
        ]

    def _is_running_recibo_code(self, innermost: FrameType | None) -> bool:
        """Return whether the innermost frame outside `_SUPPORT_PACKAGES` is Recibo's, or there is no such frame."""
        for frame, _ in traceback.walk_stack(innermost) if innermost else ():
            module_name = str(frame.f_globals.get("__name__"))
            if is_user_module(module_name, frame.f_code.co_filename, self._root):
                return False
            if module_name.partition(".")[0] not in _SUPPORT_PACKAGES:
                return is_recibo_module(module_name) and not module_name.startswith(_BLOCKING_SDK_MODULES)
        return True

    def _report_block(
        self,
        task: asyncio.Task[Any] | None,
        user_frames: list[tuple[FrameType, int]],
        blocked_seconds: float,
        is_internal: bool,
    ) -> None:
        """Log and count one block. Neither output contains source text or the values of variables."""
        name, location, function = self._resolve_name(task) or "unknown", "unknown", None
        message = "the event loop is blocked; move the blocking call to a plain `def` or `asyncio.to_thread`"
        if is_internal:
            location = "recibo"
            message = "the event loop is blocked in Recibo's own code, usually by the serialization of a large payload"
        elif user_frames:
            frame, line_number = user_frames[0]
            location = f"{Path(frame.f_code.co_filename).relative_to(self._root)}:{line_number}"
            function = frame.f_code.co_qualname
        labels = name[:_MAX_LABEL_CHARS], location[-_MAX_LABEL_CHARS:]
        if len(self._label_pairs) < MAX_SERIES_COUNT:
            self._label_pairs.add(labels)
        _get_block_counter().labels(*(labels if labels in self._label_pairs else ("other", "other"))).inc()
        log.warning(message, name=name, location=location, function=function, seconds=round(blocked_seconds, 1))


@functools.cache
def _get_block_counter() -> Counter:
    """Create the counter at its first use, so that a service starts without importing `prometheus_client`."""
    return Counter(
        "recibo_event_loop_blocks", "Times that one handler or node blocked the event loop.", ["name", "location"]
    )
