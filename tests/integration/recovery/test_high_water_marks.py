"""The comparison of high-water marks, on copies of a real data directory. Each detector represents one process."""

import asyncio
import shutil

import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_contracts.errors import Unavailable
from recibo_ledger.dispatch.jetstream import JetStreamQueues
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import Transaction, detect_restore, open_connection
from recibo_platform.database.migrate import migrate_database
from recibo_platform.engine.restore import mark_nothing_lost, mark_restored
from recibo_platform.engine.restore_detector import RestoreDetector
from recibo_platform.messaging.mark_store import HighWaterMark, MarkStore
from recibo_platform.messaging.message_bus import connect_message_bus
from tests.support.cluster import create_test_database
from tests.support.operations.snapshots import create_snapshot, disable_wal_functions, restore_snapshot
from tests.support.waiting import wait_until


class UnpooledSession:
    """Runs each statement on a new connection with no check of its own, as a transaction pooler may."""

    def __init__(self, url):
        self.settings = Settings(postgres_url=url)

    async def fetch(self, query, values):
        async with await open_connection(self.settings) as connection:
            return await Transaction(connection).fetch(query, values)


class Deployment:
    def __init__(self, bus):
        self.bus = bus
        self.store = MarkStore(bus)

    async def create_database(self, server):
        self.url = create_test_database(server.url)
        self.session = UnpooledSession(self.url)
        await migrate_database(self.session.settings)
        disable_wal_functions(self.url)
        await detect_restore(self.session)

    async def start_detector(self):
        detector = RestoreDetector(self.session, self.store)
        await detector.verify_and_advance_mark()
        return detector

    async def delete_stored_marks(self):
        await self.bus.client.jetstream().delete_stream(self.bus.subjects.mark_stream_name)

    def fetch_value(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(statement).fetchone()[0]

    def fetch_restore_time(self):
        return self.fetch_value("select restored_at from recibo.incarnation")

    def is_work_allowed(self):
        return self.fetch_value("select exists (select from recibo.current_incarnation)")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
async def deployment(server, nats, tag):
    async with connect_message_bus(Settings(nats_url=nats.url), tag) as bus:
        await JetStreamQueues(bus, []).create_missing()
        deployment = Deployment(bus)
        await deployment.create_database(server)
        yield deployment
    with psycopg.connect(server.url, autocommit=True) as connection:  # Later snapshots are smaller without it.
        connection.execute(f"drop database {deployment.url.rpartition('/')[2]} with (force)")


async def run_concurrently(*detectors):
    await asyncio.gather(*(detector.verify_and_advance_mark() for detector in detectors))


async def test_marks_of_different_ages_record_each_restore_once(server, deployment):
    oldest_detector = await deployment.start_detector()
    create_snapshot(server)
    *detectors, paused_detector = [await deployment.start_detector() for _ in range(4)]
    restore_snapshot(server)
    assert not deployment.is_work_allowed()
    await oldest_detector.verify_and_advance_mark()  # Its own mark is in the snapshot, but the stored mark is not.
    assert (restored_at := deployment.fetch_restore_time()) and deployment.is_work_allowed()
    await run_concurrently(*detectors)
    server.kill()
    server.start()
    await paused_detector.verify_and_advance_mark()
    assert deployment.fetch_restore_time() == restored_at

    restore_snapshot(server)
    await run_concurrently(*detectors)
    assert deployment.fetch_restore_time() > restored_at and deployment.is_work_allowed()


async def test_a_mark_in_memory_is_enough_even_after_other_processes_have_advanced_theirs(server, deployment):
    await deployment.start_detector()
    create_snapshot(server)
    detector = await deployment.start_detector()
    restore_snapshot(server)
    await deployment.delete_stored_marks()
    await (await deployment.start_detector()).verify_and_advance_mark()
    assert deployment.fetch_restore_time() is None
    await detector.verify_and_advance_mark()
    assert deployment.fetch_restore_time()


async def test_a_restore_that_an_operator_recorded_is_not_recorded_again(server, deployment):
    await deployment.start_detector()
    create_snapshot(server)
    detector = await deployment.start_detector()
    restore_snapshot(server)
    await mark_restored(deployment.session.settings)
    restored_at = deployment.fetch_restore_time()
    await mark_nothing_lost(deployment.session.settings)
    assert deployment.is_work_allowed()
    await detector.verify_and_advance_mark()
    assert deployment.fetch_restore_time() == restored_at


async def test_a_crash_a_restart_and_the_loss_of_nats_data_are_not_a_restore(server, deployment):
    with psycopg.connect(deployment.url, autocommit=True) as connection:
        connection.execute(f"alter database {connection.info.dbname} set synchronous_commit = off")
    detectors = [await deployment.start_detector() for _ in range(4)]
    for stop_server in (server.kill, server.stop_child):
        await run_concurrently(*detectors)
        stop_server()
        server.start()
        await run_concurrently(*detectors)
    await deployment.delete_stored_marks()
    await run_concurrently(*detectors)
    await JetStreamQueues(deployment.bus, []).create_missing()
    await run_concurrently(*detectors)
    assert deployment.fetch_restore_time() is None and deployment.is_work_allowed()


async def test_a_running_process_stores_its_mark_again_after_nats_loses_its_data(deployment):
    detector = await deployment.start_detector()
    await deployment.delete_stored_marks()
    await JetStreamQueues(deployment.bus, []).create_missing()
    await detector.verify_and_advance_mark()
    stored = await deployment.store.read_mark(deployment.fetch_value("select database_id from recibo.current_server"))
    assert stored.mark.written_at == deployment.fetch_value("select max(written_at) from recibo.high_water_marks")


async def test_a_restarted_server_allows_no_work_until_the_stored_mark_is_readable(server, deployment):
    detector = await deployment.start_detector()
    server.stop_child()
    server.start()
    await deployment.bus.client.close()
    with pytest.raises(Unavailable, match="NATS"):
        await detector.verify_and_advance_mark()
    assert not deployment.is_work_allowed()


async def test_a_new_database_is_not_a_restore_and_preserves_the_mark_of_the_old_one(server, deployment):
    await deployment.start_detector()
    old_id = deployment.fetch_value("select database_id from recibo.current_server")
    old_mark = await deployment.store.read_mark(old_id)
    await deployment.create_database(server)
    await deployment.start_detector()
    assert deployment.fetch_restore_time() is None and deployment.is_work_allowed()
    assert old_mark.mark and await deployment.store.read_mark(old_id) == old_mark


async def test_an_invalid_message_is_replaced_and_a_stale_writer_replaces_nothing(deployment):
    database_id = deployment.fetch_value("select database_id from recibo.current_server")
    await deployment.bus.client.jetstream().publish(deployment.bus.subjects.get_mark_subject(database_id), b"{")
    invalid_mark = await deployment.store.read_mark(database_id)
    await deployment.start_detector()
    valid_mark = await deployment.store.read_mark(database_id)
    await deployment.store.replace_mark(database_id, invalid_mark, HighWaterMark(1, 1))
    assert valid_mark.mark and await deployment.store.read_mark(database_id) == valid_mark
    assert deployment.fetch_restore_time() is None


@pytest.mark.parametrize("is_synchronous", [True, False])
async def test_a_failover_is_a_restore_only_if_the_standby_lagged(server, deployment, tmp_path, is_synchronous):
    detector = await deployment.start_detector()
    create_snapshot(server)
    standby = Postgres(tmp_path)
    shutil.copy(server.directory / "password", tmp_path)
    (server.directory / "snapshot").rename(standby.data_directory)
    (standby.data_directory / "standby.signal").touch()
    primary_url = server.url if is_synchronous else ""
    (standby.data_directory / "postgresql.auto.conf").write_text(f"primary_conninfo = '{primary_url}'\n")
    with standby, psycopg.connect(server.url, autocommit=True) as connection:
        if is_synchronous:
            connection.execute("alter system set synchronous_standby_names = '*'")
            connection.execute("select pg_reload_conf()")
            wait_until(
                lambda: connection.execute("select 1 from pg_stat_replication where sync_state = 'sync'").fetchone()
            )
        await detector.verify_and_advance_mark()
        connection.execute("alter system reset synchronous_standby_names")
        server.kill()
        try:
            with psycopg.connect(standby.url, autocommit=True) as standby_connection:
                standby_connection.execute("select pg_promote()")
            deployment.url = deployment.url.replace(f":{server.port}/", f":{standby.port}/")
            deployment.session.settings = Settings(postgres_url=deployment.url)
            await detector.verify_and_advance_mark()
            assert (deployment.fetch_restore_time() is None) == is_synchronous and deployment.is_work_allowed()
        finally:
            server.start()
