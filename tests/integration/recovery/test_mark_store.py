"""The mark store on a NATS server of its own, because a failure of this test terminates the server."""

import asyncio

from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_platform.config.settings import Settings
from recibo_platform.messaging.mark_store import MarkStore, StoredMark, build_mark_stream_config
from recibo_platform.messaging.message_bus import connect_message_bus


async def read_first_mark(bus):
    while (stored := await MarkStore(bus).read_mark("database")) is None:
        pass
    return stored


async def test_reading_a_mark_during_the_creation_of_its_stream_does_not_crash_the_server(tmp_path):
    with Nats(tmp_path) as nats:
        settings = Settings(nats_url=nats.url)
        async with connect_message_bus(settings, "marks") as ledger, connect_message_bus(settings, "marks") as reader:
            for _ in range(20):
                reads = asyncio.gather(*(read_first_mark(reader) for _ in range(20)))
                await ledger.client.jetstream().add_stream(build_mark_stream_config(ledger))
                assert set(await reads) == {StoredMark(None, 0)}
                await ledger.client.jetstream().delete_stream(ledger.subjects.mark_stream_name)
