"""The detection of the memory limit, and the order in which a `ByteSemaphore` admits work."""

import asyncio

import pytest

from recibo_contracts.limits import MIB
from recibo_platform.config.settings import load_settings
from recibo_platform.runtime.memory_budget import ByteSemaphore, compute_memory_budget, read_cgroup_limit

CAPACITY = 1280
"""Items of up to 10 bytes are small, and 160 bytes are reserved for them."""


async def start_waiting(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    assert not task.done()
    return task


@pytest.mark.parametrize("limit", ["1GiB", "1073741824"])
def test_the_setting_determines_the_budget(monkeypatch, limit):
    monkeypatch.setenv("RECIBO_MEMORY_LIMIT", limit)
    assert compute_memory_budget(load_settings()) == 432 * MIB


@pytest.mark.parametrize(
    ("membership", "files", "expected_limit"),
    [
        ("0::/pod/container", {"pod/container/memory.max": "max\n", "pod/memory.max": "500\n"}, 500),
        ("0::/", {"memory.max": "max\n"}, None),
        ("5:cpu:/other\n4:memory:/unmounted\n0::/", {"memory/memory.limit_in_bytes": "700\n"}, 700),
    ],
)
def test_the_lowest_limit_of_a_cgroup_and_its_ancestors_applies(tmp_path, membership, files, expected_limit):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cgroup_limit(tmp_path) == expected_limit


async def test_an_oversized_item_proceeds_alone_and_is_not_overtaken():
    semaphore = ByteSemaphore(CAPACITY)
    first = await semaphore.reserve(100)
    oversized = await start_waiting(semaphore.reserve(5000))
    later = await start_waiting(semaphore.reserve(100))
    first.release()
    with await oversized:
        assert semaphore.used_bytes == 5000
    (await later).release()
    assert semaphore.used_bytes == 0


async def test_small_items_use_their_share_while_large_items_wait():
    semaphore = ByteSemaphore(CAPACITY)
    await semaphore.reserve(5000)
    waiter = await start_waiting(semaphore.reserve(100))
    assert [semaphore.try_reserve(10) is not None for _ in range(17)] == [True] * 16 + [False]
    waiter.cancel()


async def test_small_items_borrow_free_capacity_until_a_large_item_waits():
    semaphore = ByteSemaphore(CAPACITY)
    reservations = [semaphore.try_reserve(10) for _ in range(100)]
    waiter = await start_waiting(semaphore.reserve(500))
    assert semaphore.try_reserve(10) is None and reservations[0].is_blocking_others
    for reservation in reservations[:22]:
        reservation.release()
    assert (await waiter).byte_count == 500


async def test_reservations_that_all_wait_to_grow_proceed_one_at_a_time():
    semaphore = ByteSemaphore(CAPACITY)
    first, second = await semaphore.reserve(500), await semaphore.reserve(500)
    newcomer = await start_waiting(semaphore.reserve(500))
    first_growth = await start_waiting(first.grow(1000))
    second_growth = await start_waiting(second.grow(1000))
    await first_growth
    assert second.is_waiting
    first.release()
    await second_growth
    assert not newcomer.done()
    second.release()
    await newcomer


@pytest.mark.parametrize("is_granted", [False, True])
async def test_a_cancelled_wait_holds_no_bytes(is_granted):
    semaphore = ByteSemaphore(CAPACITY)
    first = await semaphore.reserve(1000)
    waiter = await start_waiting(semaphore.reserve(1000))
    for action in (first.release, waiter.cancel) if is_granted else (waiter.cancel, first.release):
        action()
    await asyncio.wait([waiter])
    assert (semaphore.used_bytes, semaphore.waiter_count) == (0, 0)
