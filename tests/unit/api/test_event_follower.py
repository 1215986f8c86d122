"""The event follower's paging, outage handling and shutdown, on a scripted reader."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from recibo_api.readers.long_poll import LongPollRegistry
from recibo_api.streaming import event_follower
from recibo_api.streaming.event_follower import FollowerRegistry
from recibo_contracts.errors import Unavailable


@pytest.fixture(autouse=True)
def small_pages_and_delays(monkeypatch):
    monkeypatch.setattr(event_follower, "PAGE_SIZE", 2)
    monkeypatch.setattr(event_follower, "_RETRY_DELAY_SECONDS", 0.001)


def build_page(*numbers, can_have_more=True):
    return [SimpleNamespace(number=number, type="call.opened") for number in numbers], can_have_more


def build_reader(pages, statuses=()):
    executions = [SimpleNamespace(status=status) for status in statuses]
    return SimpleNamespace(list_events=AsyncMock(side_effect=pages), get_execution=AsyncMock(side_effect=executions))


def open_follower(reader, long_polls=None):
    return FollowerRegistry(None, reader, long_polls or LongPollRegistry(None)).open_follower("id")


async def test_an_outage_after_a_full_page_neither_ends_the_stream_nor_moves_the_cursor():
    reader = build_reader([build_page(1, 2), Unavailable("down"), build_page(3)])
    with open_follower(reader) as follower:
        numbers = [event.number async for events in follower.follow_events(until_complete=False) for event in events]
    assert numbers == [1, 2, 3]
    assert [call.args[1] for call in reader.list_events.call_args_list] == [0, 2, 2]


async def test_the_timeline_ends_only_after_its_last_page_and_not_after_a_retry():
    pages = [build_page(1), build_page(can_have_more=False), build_page(2, 3), build_page(4)]
    reader = build_reader(pages, ["running", "completed", "completed"])
    with open_follower(reader) as follower:
        follower.notify_ended()
        has_ended = []
        for _ in pages:
            has_ended.append((await follower.poll_timeline(60)).ended_execution is not None)
            follower.notify_changed(has_ended=False)
    assert has_ended == [False, False, False, True]


async def test_a_change_is_read_again_after_an_outage():
    with open_follower(build_reader([Unavailable("down"), build_page(1)])) as follower:
        follower.notify_changed(has_ended=False)
        assert [len((await follower.poll_timeline(60)).events) for _ in range(2)] == [0, 1]


async def test_an_idle_stream_yields_keep_alives_and_reads_nothing(monkeypatch):
    monkeypatch.setattr(event_follower, "KEEP_ALIVE_SECONDS", 0.001)
    with open_follower(reader := build_reader([build_page()])) as follower:
        batches = follower.follow_events(until_complete=True)
        assert [await anext(batches) for _ in range(3)] == [[], [], []]
        await batches.aclose()
    assert reader.list_events.call_count == 1


async def test_closing_a_follower_ends_its_background_poll_without_a_read():
    with open_follower(reader := build_reader([])) as follower:
        poll_task = asyncio.create_task(follower.poll_timeline(600))
        await asyncio.sleep(0)
    assert (await poll_task).events == []
    reader.list_events.assert_not_called()


async def test_shutdown_ends_every_kind_of_polling():
    long_polls = LongPollRegistry(None)
    with open_follower(build_reader([build_page(1)]), long_polls) as follower:
        long_polls.close()
        assert len([events async for events in follower.follow_events(until_complete=True)]) == 1
        assert await follower.poll_until(AsyncMock(), lambda _: False, "initial", 600) == "initial"
        with pytest.raises(Unavailable, match="stopping"):
            await follower.poll_timeline(60)
