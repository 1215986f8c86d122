"""The guard that kills an isolated process before its container reaches the memory limit."""

from unittest.mock import create_autospec

import pytest

from recibo_orchestrator.isolation.child_process import ChildProcess
from recibo_orchestrator.isolation.memory_guard import MemoryGuard, MemoryUsage, read_container_memory


def build_process(resident_bytes):
    process = create_autospec(ChildProcess, instance=True)
    process.get_resident_bytes.return_value = resident_bytes
    return process


@pytest.mark.parametrize(("limit", "expected"), [("1000", MemoryUsage(450, 1000)), ("max", None)])
def test_the_usage_excludes_the_reclaimable_page_cache(tmp_path, limit, expected):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.current").write_text("900\n")
    (tmp_path / "memory.stat").write_text("anon 400\nfile 500\nshmem 50\n")
    assert read_container_memory(tmp_path) == expected


@pytest.mark.parametrize(("used_bytes", "allows_new_process"), [(600, True), (800, False)])
def test_no_process_is_killed_below_the_threshold(used_bytes, allows_new_process):
    guard, process = MemoryGuard(lambda: MemoryUsage(used_bytes, 1000)), build_process(500)
    assert (guard.enforce_limit([process]), guard.allows_new_process) == (False, allows_new_process)
    process.kill.assert_not_called()


def test_only_the_largest_process_is_killed():
    small_process, large_process = build_process(100), build_process(300)
    assert MemoryGuard(lambda: MemoryUsage(950, 1000)).enforce_limit([small_process, large_process])
    assert large_process.is_out_of_memory
    large_process.kill.assert_called_once()
    small_process.kill.assert_not_called()
