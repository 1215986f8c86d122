"""The JetStream storage type of the queues on a single NATS server."""

import pytest

from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER, SERVER_ENV, Nats
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from recibo_ledger.dispatch.jetstream import JetStreamQueues
from recibo_platform.config.settings import Settings
from recibo_platform.messaging.message_bus import connect_message_bus


class MemoryLimitedNats(Nats):
    max_memory_store = None

    def launch_process(self):
        (self.directory / "nats.conf").write_text(
            f'listen: "{LOOPBACK_HOST}:{self.port}"\njetstream '
            f"{{ store_dir: store, max_memory_store: {self.max_memory_store} }}\n"
            f'authorization {{ user: "{ADMIN_USER}", password: "{self.password}" }}\n'
        )
        self.spawn_child([self.ensure_executable(), "--config", "nats.conf"], cwd=self.directory, env=SERVER_ENV)


@pytest.mark.parametrize(("max_memory_store", "expected_storage"), [("64MB", "memory"), ("0", "file")])
async def test_queues_use_memory_storage_unless_the_server_disables_it(tmp_path, max_memory_store, expected_storage):
    server = MemoryLimitedNats(tmp_path)
    server.max_memory_store = max_memory_store
    with server:
        async with connect_message_bus(Settings(nats_url=server.url), "shop") as bus:
            await JetStreamQueues(bus, ["work"]).create_missing()
            await bus.publish(bus.subjects.get_work_subject("work"), b"{}")
            jetstream = bus.client.jetstream()
            assert (await jetstream.stream_info(bus.subjects.stream_name)).config.storage == expected_storage
            assert (await jetstream.stream_info(bus.subjects.mark_stream_name)).config.storage == "file"
            assert await (await jetstream.pull_subscribe_bind("work", bus.subjects.stream_name)).fetch(1, 30)
