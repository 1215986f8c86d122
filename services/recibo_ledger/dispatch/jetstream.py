"""Manages the workspace's JetStream streams: the high-water marks, and the queues with a consumer per capability."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator

from nats.js import api
from nats.js.errors import APIError, NotFoundError

from recibo_contracts import messages
from recibo_contracts.errors import Unavailable
from recibo_platform.messaging.encoding import decode_message
from recibo_platform.messaging.jetstream_errors import translate_jetstream_errors
from recibo_platform.messaging.mark_store import build_mark_stream_config
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.observability.logging import log

ACK_WAIT_SECONDS = 3.0
REPLICA_COUNT = 3
_NOT_CLUSTERED_ERROR_CODE = 10074
_INSUFFICIENT_SERVERS_ERROR_CODES = (10005, 10023)


class JetStreamQueues:
    def __init__(self, bus: MessageBus, capabilities: Collection[str]) -> None:
        self.capability_names = list(capabilities)
        self.is_ready = False
        """Whether the streams and the consumers are known to exist."""
        self._bus = bus
        self._jetstream = bus.client.jetstream(timeout=2)
        self._stream_name = bus.subjects.stream_name
        self._under_replicated_streams: list[api.StreamConfig] = []

    def mark_not_ready(self) -> None:
        """Record that the streams or the consumers may no longer exist."""
        self.is_ready = False

    async def create_missing(self) -> None:
        """Create the streams and the consumers that do not exist."""
        with self._translate_errors():
            self._under_replicated_streams = []
            # The outbox relay refills the queues after a restart of NATS, but nothing can recover a mark.
            await self._ensure_stream(self._build_queue_stream_config(), api.StorageType.MEMORY)
            await self._ensure_stream(build_mark_stream_config(self._bus), api.StorageType.FILE)
            for name in self.capability_names:
                try:
                    await self._jetstream.consumer_info(self._stream_name, name)
                except NotFoundError:
                    await self._jetstream.add_consumer(self._stream_name, self._build_consumer_config(name))
        self.is_ready = True

    async def add_missing_replicas(self) -> None:
        """Raise the replica count of a stream that was created while some servers were down."""
        for config in list(self._under_replicated_streams) if self.is_ready else ():
            with self._translate_errors(), contextlib.suppress(APIError):
                await self._jetstream.update_stream(_configure_storage(config, REPLICA_COUNT))
                self._under_replicated_streams = [other for other in self._under_replicated_streams if other != config]
                log.info("the stream is fully replicated", stream=config.name, replicas=REPLICA_COUNT)

    async def peek_oldest_message(self, name: str) -> messages.Delegation | messages.InvalidMessage | None:
        """Return the oldest unacknowledged message of capability `name`, or None if there is none."""
        with self._translate_errors():
            consumer = await self._jetstream.consumer_info(self._stream_name, name)
            if consumer.num_pending or consumer.num_ack_pending:
                ack_floor, subject = (
                    consumer.ack_floor.stream_seq if consumer.ack_floor else 0,
                    self._bus.subjects.get_work_subject(name),
                )
                with contextlib.suppress(NotFoundError):
                    head = await self._jetstream.get_msg(self._stream_name, ack_floor + 1, subject, next=True)
                    return decode_message(messages.Delegation, head.data or b"")
        return None

    async def _ensure_stream(self, config: api.StreamConfig, single_server_storage: api.StorageType) -> None:
        try:
            stream = await self._jetstream.stream_info(str(config.name))
        except NotFoundError:
            stream = await self._add_stream(config, single_server_storage)
        if stream.cluster and stream.cluster.name and (stream.config.num_replicas or 1) < REPLICA_COUNT:
            self._under_replicated_streams.append(config)

    async def _add_stream(self, config: api.StreamConfig, single_server_storage: api.StorageType) -> api.StreamInfo:
        """Create the stream with the highest replica count that JetStream accepts. Clients cannot count servers."""
        for replicas in range(REPLICA_COUNT, 1, -1):
            try:
                return await self._jetstream.add_stream(_configure_storage(config, replicas))
            except APIError as error:
                if error.err_code == _NOT_CLUSTERED_ERROR_CODE:
                    return await self._add_single_server_stream(config, single_server_storage)
                if error.err_code not in _INSUFFICIENT_SERVERS_ERROR_CODES:
                    raise
        return await self._jetstream.add_stream(_configure_storage(config, 1))

    async def _add_single_server_stream(self, config: api.StreamConfig, storage: api.StorageType) -> api.StreamInfo:
        """Create the stream with `storage`, or with the other storage type if the server does not allow `storage`."""
        with contextlib.suppress(APIError):
            return await self._jetstream.add_stream(_configure_storage(config, 1, storage))
        (fallback_storage,) = set(api.StorageType) - {storage}
        return await self._jetstream.add_stream(_configure_storage(config, 1, fallback_storage))

    def _build_queue_stream_config(self) -> api.StreamConfig:
        return api.StreamConfig(
            name=self._stream_name,
            subjects=[self._bus.subjects.get_work_subject("*")],
            retention=api.RetentionPolicy.WORK_QUEUE,
            no_ack=True,
        )

    def _build_consumer_config(self, name: str) -> api.ConsumerConfig:
        return api.ConsumerConfig(
            durable_name=name,
            filter_subject=self._bus.subjects.get_work_subject(name),
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=ACK_WAIT_SECONDS,
            max_ack_pending=-1,
            max_waiting=100_000,
        )

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_jetstream_errors(self._bus):
                yield
        except Unavailable:
            self.is_ready = False
            raise


def _configure_storage(
    config: api.StreamConfig, replicas: int, storage: api.StorageType = api.StorageType.FILE
) -> api.StreamConfig:
    return dataclasses.replace(config, num_replicas=replicas, storage=storage)
