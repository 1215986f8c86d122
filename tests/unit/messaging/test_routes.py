"""The NATS handlers and their middleware, on FastStream's in-memory broker."""

import asyncio
import contextlib
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from faststream.nats import TestNatsBroker

from recibo_contracts import limits, messages
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.errors import Unavailable
from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_ledger.rpc import middleware, server
from recibo_orchestrator.loading.input_validator import build_validation_route
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.messaging.encoding import decode_message, encode_message
from recibo_platform.messaging.message_bus import MessageBus

SUBJECTS = messages.Subjects("shop")
INBOX = f"{SUBJECTS.get_inbox_prefix('pay')}.1"
CLAIM = messages.Claim(call=f"{generate_execution_id()}-{'0' * 20}", token=generate_token())
HEARTBEAT = messages.HeartbeatRequest(v=1, worker=generate_token())


class Harness:
    """A bus whose client records replies, and a ledger RPC server that records dead letters."""

    def __init__(self):
        self.bus = MessageBus(SimpleNamespace(is_connected=True, publish=self._record_reply), SUBJECTS)
        self.replies = []
        self.dead_letter_reasons = []
        admission_controller = Mock(**{"has_standing_backlog.return_value": False})
        self.rpc_server = server.RpcServer(
            CallService(None, self.bus), self, admission_controller, None, lease_seconds=10, memory_budget_bytes=2**30
        )

    async def _record_reply(self, subject, data, reply, headers):
        self.replies.append((subject, data))

    async def record_dead_letter(self, subject, dead_letter):
        self.dead_letter_reasons.append(dead_letter.reason)

    @contextlib.asynccontextmanager
    async def serve(self, *routes):
        for route in routes:
            self.bus.broker.add_route(route)
        async with TestNatsBroker(self.bus.broker, connect_only=False):
            yield

    async def publish(self, subject, message, reply_to=INBOX):
        data = message if isinstance(message, bytes) else encode_message(message)
        await self.bus.broker.publish(data, subject, reply_to=reply_to)

    async def request_ledger(self, operation, message, capability="pay", reply_to=INBOX):
        await self.publish(SUBJECTS.get_ledger_subject(capability, operation), message, reply_to)
        await self.rpc_server.in_flight_requests.wait_until_idle()

    def get_only_reply(self, model, expected_subject=INBOX):
        ((subject, data),) = self.replies
        assert subject == expected_subject
        return decode_message(model, data)


@pytest.fixture
def renew_lease(monkeypatch):
    monkeypatch.setattr(queries.leases, "renew_lease", mock := AsyncMock())
    monkeypatch.setattr(queries.calls, "list_unconfirmed_grants", AsyncMock(return_value=[]))
    return mock


@pytest.fixture
async def ledger(renew_lease, monkeypatch):
    receipt = SimpleNamespace(name="pay", attempts=[CLAIM])
    monkeypatch.setattr(server, "load_calls", AsyncMock(return_value=[SimpleNamespace(receipt=receipt)]))
    harness = Harness()
    async with harness.serve(*harness.rpc_server.build_routes()):
        yield harness


async def test_heartbeat_renews_the_lease_and_returns_abandoned_attempts(ledger, renew_lease, monkeypatch):
    rows = [SimpleNamespace(id=CLAIM.call)]
    monkeypatch.setattr(queries.calls, "list_abandoned_delegations", AsyncMock(return_value=rows))
    await ledger.request_ledger("heartbeat", HEARTBEAT.model_copy(update={"running": (CLAIM,)}))
    renew_lease.assert_awaited_once_with(
        None, id=f"pay/{HEARTBEAT.worker}", serves=["pay"], lease_seconds=10, start_token=None
    )
    expected = messages.HeartbeatResponse(v=1, cancelled_tokens=(CLAIM.token,), lease_seconds=10)
    assert ledger.get_only_reply(messages.HeartbeatResponse) == expected


@pytest.mark.parametrize(
    ("message", "options", "expected_reason"),
    [
        (b"\xff", {}, "Not a HeartbeatRequest"),
        (b'{"v": 99}', {}, "Not a HeartbeatRequest"),
        (HEARTBEAT, {"capability": "$"}, "doesn't name a capability"),
        (HEARTBEAT, {"reply_to": ""}, "reply subject"),
        (HEARTBEAT, {"reply_to": f"{SUBJECTS.get_inbox_prefix('pay-again')}.1"}, "reply subject"),
    ],
)
async def test_invalid_request_is_dead_lettered_and_not_handled(ledger, renew_lease, message, options, expected_reason):
    await ledger.request_ledger("heartbeat", message, **options)
    (reason,) = ledger.dead_letter_reasons
    assert expected_reason in reason
    assert not ledger.replies
    renew_lease.assert_not_awaited()


@pytest.mark.parametrize(("error", "dead_letter_count"), [(Unavailable("outage"), 0), (ValueError("defect"), 1)])
async def test_handler_error_is_dead_lettered_unless_it_is_an_outage(ledger, renew_lease, error, dead_letter_count):
    renew_lease.side_effect = error
    await ledger.request_ledger("heartbeat", HEARTBEAT)
    assert (ledger.replies, len(ledger.dead_letter_reasons)) == ([], dead_letter_count)


async def test_requests_run_concurrently_and_are_dropped_above_the_limit(ledger, renew_lease, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_IN_FLIGHT_REQUESTS", 2)
    barrier = asyncio.Barrier(3)

    async def wait_at_barrier(*arguments, **options):
        await barrier.wait()

    renew_lease.side_effect = wait_at_barrier
    capabilities = ["first", "second", "third"]
    for name in capabilities:
        await ledger.publish(
            SUBJECTS.get_ledger_subject(name, "heartbeat"), HEARTBEAT, f"{SUBJECTS.get_inbox_prefix(name)}.1"
        )
    async with asyncio.timeout(10):
        await barrier.wait()
        await ledger.rpc_server.in_flight_requests.wait_until_idle()
    assert [call.kwargs["serves"] for call in renew_lease.await_args_list] == [["first"], ["second"]]


async def test_input_chunk_is_returned_as_binary_data(ledger, monkeypatch):
    read_input_chunk = AsyncMock(return_value=[SimpleNamespace(data=b"\0\xff")])
    monkeypatch.setattr(queries.calls, "read_input_chunk", read_input_chunk)
    await ledger.request_ledger("chunk", messages.PayloadChunk(v=1, **dict(CLAIM), offset=limits.CHUNK_BYTES))
    assert read_input_chunk.await_args.kwargs["chunk_index"] == 1
    assert ledger.get_only_reply(messages.PayloadChunk).data == b"\0\xff"


async def test_misaligned_output_chunk_is_dead_lettered_and_gets_a_reply(ledger):
    await ledger.request_ledger("chunk", messages.PayloadChunk(v=1, **dict(CLAIM), offset=1, data=b"x"))
    assert ledger.get_only_reply(messages.PayloadChunk).data == b""
    (reason,) = ledger.dead_letter_reasons
    assert "has offset 1" in reason


async def test_memory_request_with_an_unknown_token_gets_an_empty_reply(ledger):
    await ledger.request_ledger("memory", messages.MemoryRequest(v=1, call=CLAIM.call, token=generate_token(), turns=5))
    assert ledger.get_only_reply(messages.MemoryResponse).turns == ()
    (reason,) = ledger.dead_letter_reasons
    assert "has no attempt of 'pay'" in reason


async def test_sync_request_dead_letters_the_messages_that_the_worker_could_not_parse(ledger):
    request = messages.WorkerSyncRequest(
        v=1,
        worker=generate_token(),
        worker_policy=messages.WorkerPolicy(kind="effect", policy=CallPolicy()),
        invalid_messages=(messages.InvalidMessage(reason="Not JSON", sample=""),),
    )
    await ledger.request_ledger("exchange", request)
    assert ledger.get_only_reply(messages.WorkerSyncResponse).grants == ()
    assert ledger.dead_letter_reasons == ["Not JSON"]


async def test_notification_subscriber_receives_only_valid_notifications():
    harness, notifications = Harness(), []
    async with harness.serve(
        harness.bus.build_notification_route("due", notifications.append, harness.record_dead_letter)
    ):
        for message in (b"[]", messages.Notification(v=1)):
            await harness.publish(SUBJECTS.get_notification_subject("due"), message)
    assert notifications == [messages.Notification(v=1)]
    assert (harness.replies, len(harness.dead_letter_reasons)) == ([], 1)


async def test_input_validator_replies_with_the_error_and_only_to_an_inbox():
    harness, flow = Harness(), Mock(**{"input_codec.decode.side_effect": ValueError("negative amount")})
    flow.name = "review"
    async with harness.serve(build_validation_route(harness.bus, flow, harness.record_dead_letter)):
        for reply_to in (SUBJECTS.get_work_subject("pay"), "_INBOX.1"):
            request = messages.InputValidationRequest(v=1, input="{}")
            await harness.publish(SUBJECTS.get_validation_subject("review"), request, reply_to)
    assert "negative amount" in harness.get_only_reply(messages.InputValidationResponse, "_INBOX.1").error_message
