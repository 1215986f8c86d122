"""Followers on real PostgreSQL. They get no notification from NATS, and the test runs each shared poll itself."""

import asyncio
import contextlib
from unittest import mock

import pytest

from recibo_api.readers.execution_reader import ExecutionReader
from recibo_api.readers.long_poll import LongPollRegistry
from recibo_api.streaming.event_follower import FollowerRegistry
from recibo_contracts.errors import NotFound
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from recibo_platform.engine.read_models import ReadModels

IDLE_TIMEOUT_SECONDS = 0.01
READ_TIMEOUT_SECONDS = 30


@pytest.fixture
async def database(mesh):
    async with open_database(Settings(postgres_url=mesh.postgres_url)) as database:
        yield database


@pytest.fixture
def long_polls(database):
    return LongPollRegistry(database)


@pytest.fixture
def followers(database, long_polls):
    return FollowerRegistry(database, ExecutionReader(ReadModels(database, None), long_polls), long_polls)


def start_parked_execution(mesh):
    mesh.wait_until_parked(execution_id := mesh.start_flow("listens"))
    return execution_id


async def poll_changes(followers):
    await followers.timeline_poller.poll_all_watches()
    await followers.tree_poller.poll_all_watches()


async def test_idle_streams_share_one_poll_and_miss_no_event_without_nats(mesh, database, long_polls, followers):
    idle_id, signalled_id = start_parked_execution(mesh), start_parked_execution(mesh)
    with contextlib.ExitStack() as stack:
        *idle_followers, follower = all_followers = [
            stack.enter_context(followers.open_follower(id, watches_tree=True))
            for id in [idle_id] * 199 + [signalled_id]
        ]
        await poll_changes(followers)
        *_, first_page = await asyncio.gather(*(each.poll_timeline(READ_TIMEOUT_SECONDS) for each in all_followers))

        with mock.patch.object(database, "fetch", wraps=database.fetch) as fetch:
            await poll_changes(followers)
            await long_polls.poll_ended_ids()
            await asyncio.gather(*(each.poll_timeline(IDLE_TIMEOUT_SECONDS) for each in all_followers))
            assert [call.args[0].name for call in fetch.call_args_list] == [
                "list_changed_timelines",
                "list_changed_trees",
            ]

            mesh.client.signal(signalled_id, "go", 1)
            mesh.wait_for_output(signalled_id)
            await poll_changes(followers)
            fetch.reset_mock()
            await asyncio.gather(*(each.poll_timeline(IDLE_TIMEOUT_SECONDS) for each in idle_followers))
            fetch.assert_not_called()
        last_page = await follower.poll_timeline(READ_TIMEOUT_SECONDS)
    assert last_page.ended_execution.status == "completed"
    assert [event.type for event in first_page.events + last_page.events] == mesh.fetch_event_types(signalled_id)


async def test_a_follower_detects_the_erasure_of_its_execution(mesh, followers):
    with followers.open_follower(execution_id := start_parked_execution(mesh)) as follower:
        await poll_changes(followers)
        assert (await follower.poll_timeline(READ_TIMEOUT_SECONDS)).events
        mesh.execute_sql("delete from recibo.executions where id = %s", execution_id)
        await poll_changes(followers)
        with pytest.raises(NotFound):
            await follower.poll_timeline(READ_TIMEOUT_SECONDS)


async def test_a_descendants_event_changes_the_tree_of_its_ancestor(mesh, database, followers):
    parent_id, child_id = start_parked_execution(mesh), start_parked_execution(mesh)
    ((call_id,),) = mesh.execute_sql(
        "update recibo.calls set wait_reason = 'child' where left(id, 28) = %s returning id", parent_id
    )
    mesh.execute_sql("update recibo.executions set parent = %s where id = %s", call_id, child_id)
    on_change = mock.Mock()
    with followers.tree_poller.watch_execution(parent_id, on_change):
        await poll_changes(followers)
        await poll_changes(followers)
        assert on_change.call_count == 1
        await queries.executions.insert_event(database, id=child_id, type="question.opened", detail="{}")
        await poll_changes(followers)
        assert on_change.call_count == 2
        followers.tree_poller.invalidate_revision(parent_id)
        await poll_changes(followers)
        assert on_change.call_count == 3
