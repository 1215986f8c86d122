"""The stall monitor distinguishes a blocked event loop from a busy one, and names the blocking line."""

import asyncio
import functools
import inspect
import sys
import threading
import time
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from recibo_contracts.serialization.memory_estimates import estimate_parsed_size
from recibo_platform.runtime import stall_monitor
from recibo_platform.runtime.stall_monitor import StallMonitor

THRESHOLD_SECONDS = 0.05


class RecordingLog:
    def __init__(self):
        self.warnings = []
        self.last_event = None
        self.warning_event = threading.Event()

    def warning(self, event, **fields):
        self.last_event = event
        self.warnings.append(fields)
        self.warning_event.set()


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(stall_monitor, "log", recording_log := RecordingLog())
    return recording_log


def create_monitor(name, threshold_seconds=THRESHOLD_SECONDS, on_stall=lambda: None):
    return StallMonitor(Path(__file__).with_name("recibo.yaml"), lambda _task: name, on_stall, threshold_seconds)


def get_block_count(name, location):
    return REGISTRY.get_sample_value("recibo_event_loop_blocks_total", {"name": name, "location": location})


async def test_a_block_is_reported_once_with_its_name_and_line(log):
    stall_samples = threading.Semaphore(0)
    with create_monitor("pay", on_stall=stall_samples.release):
        location = f"test_stall_monitor.py:{inspect.currentframe().f_lineno + 1}"
        assert log.warning_event.wait(30)
        assert all(stall_samples.acquire(timeout=30) for _ in range(20))
    (warning,) = log.warnings
    assert warning.keys() == {"name", "location", "function", "seconds"}
    assert (warning["name"], warning["location"], get_block_count("pay", location)) == ("pay", location, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="The monitor reads a thread's CPU clock only on Linux.")
async def test_a_block_that_holds_the_gil_is_reported(log):
    with create_monitor("sum"):
        await asyncio.sleep(0)
        location = f"test_stall_monitor.py:{inspect.currentframe().f_lineno + 1}"
        sum(range(20_000_000))
        assert log.warning_event.wait(30)
    assert log.warnings[0]["location"] == location


async def test_a_block_in_recibos_code_is_not_attributed_to_its_caller(log):
    class BlockingPayload:
        # No frame of this file is on the stack while Recibo's code calls `len`.
        __len__ = staticmethod(functools.partial(log.warning_event.wait, 30))
        __getitem__ = b"1".__getitem__

    with create_monitor("large"):
        estimate_parsed_size(BlockingPayload())
    assert (log.warnings[0]["location"], get_block_count("large", "recibo")) == ("recibo", 1)
    assert "Recibo's own code" in log.last_event


async def test_a_busy_loop_is_stalled_but_not_blocked(log):
    stall_event = threading.Event()

    async def run_short_step():
        if not stall_event.is_set():
            time.sleep(0.005)

    with create_monitor("busy", 0.5, stall_event.set):
        await asyncio.gather(*[run_short_step() for _ in range(2000)])
    assert stall_event.is_set()
    assert log.warnings == []


async def test_the_metric_has_a_bounded_number_of_series(log, monkeypatch):
    monkeypatch.setattr(stall_monitor, "MAX_SERIES_COUNT", 0)
    with create_monitor("excess"):
        assert log.warning_event.wait(30)
    assert (log.warnings[0]["name"], get_block_count("other", "other")) == ("excess", 1)
