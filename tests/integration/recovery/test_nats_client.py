import asyncio

from recibo_contracts.ids import generate_token
from recibo_platform.config.settings import Settings
from recibo_platform.messaging.message_bus import connect_message_bus


async def test_client_reconnects_after_the_server_closes_its_connection(nats):
    async with connect_message_bus(Settings(nats_url=nats.url), generate_token()) as bus:
        reconnected = asyncio.Event()
        bus.add_reconnect_listener(reconnected.set)
        await bus.publish(bus.subjects.get_notification_subject("x" * 10_000), b"")
        await asyncio.wait_for(reconnected.wait(), 60)
