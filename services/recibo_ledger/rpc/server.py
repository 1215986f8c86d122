"""The subjects on which the ledger serves workers' requests, and their handlers."""

import asyncio
import dataclasses
import functools
from typing import Any

from nats.aio.subscription import Subscription

from recibo_contracts import limits, messages
from recibo_contracts.calls.direct_dispatch import MAX_UNCONFIRMED_GRANTS
from recibo_contracts.calls.models import Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import generate_token
from recibo_contracts.nested_calls import NestedCallRequest, NestedCallResponse, compute_upload_token
from recibo_contracts.serialization.codec import SchemaDocument
from recibo_ledger.dispatch.admission import AdmissionController
from recibo_ledger.nested_calls.request_handler import NestedCallHandler
from recibo_ledger.rpc import agent_memory
from recibo_ledger.rpc.claim_grant_handler import ClaimGrantHandler, PendingSync
from recibo_ledger.rpc.middleware import (
    ConcurrencyMiddleware,
    InFlightRequests,
    WorkerRequestMiddleware,
)
from recibo_ledger.rpc.payload_admission import PayloadAdmission
from recibo_platform.database import queries
from recibo_platform.encryption.keyring import ENCRYPTED_SEGMENT_BYTES
from recibo_platform.engine.calls.call_service import CallService, load_calls
from recibo_platform.engine.calls.receipts import UnparsableReceipt
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.messaging.broker import IncomingMessage, MiddlewareFactory, Route
from recibo_platform.messaging.encoding import build_invalid_message
from recibo_platform.messaging.middleware import DeadLetterMiddleware, ReplyMiddleware, get_capability
from recibo_platform.runtime.periodic_task import Batcher

QUEUE_GROUP = "ledgers"


class RpcServer:
    """Serves workers' sync, heartbeat, chunk, memory and nested call requests."""

    def __init__(
        self,
        call_service: CallService,
        registry: SchemaRegistry,
        admission_controller: AdmissionController,
        workspace: Workspace,
        lease_seconds: float,
        memory_budget_bytes: int,
    ) -> None:
        self.in_flight_requests = InFlightRequests()
        self._bus = call_service.bus
        self._database = call_service.database
        self._row_locks = call_service.row_locks
        self._registry = registry
        self._admission_controller = admission_controller
        self._lease_seconds = lease_seconds
        self._payload_admission = PayloadAdmission(memory_budget_bytes)
        self._replica_id = generate_token()
        self._sync_batcher = Batcher(
            ClaimGrantHandler(call_service, registry, lease_seconds, self._replica_id).handle_batch, max_batch_size=16
        )
        self._nested_call_handler = NestedCallHandler(call_service, workspace)
        self._dead_letter_lock = asyncio.Lock()

    def build_routes(self) -> list[Route[Any]]:
        """Return the routes that all replicas have in common."""
        get_subject = functools.partial(self._bus.subjects.get_ledger_subject, "{capability}")
        middlewares: list[MiddlewareFactory] = [
            functools.partial(ConcurrencyMiddleware, requests=self.in_flight_requests),
            functools.partial(DeadLetterMiddleware, record_dead_letter=self._record_dead_letter),
            functools.partial(WorkerRequestMiddleware, subjects=self._bus.subjects),
            functools.partial(ReplyMiddleware, publish=self._bus.publish),
        ]
        return [
            Route(
                subject=get_subject("exchange"),
                queue_group=QUEUE_GROUP,
                message_type=messages.WorkerSyncRequest,
                reply_type=messages.WorkerSyncResponse,
                handler=self._handle_sync,
                middlewares=middlewares,
                channel_name="exchange",
                description="A worker claims calls, and reports the progress and the outcomes of its attempts.",
                bypasses_faststream=True,
            ),
            # There is no queue group, so that an unresponsive replica cannot cause a worker's lease to expire.
            Route(
                subject=get_subject("heartbeat"),
                message_type=messages.HeartbeatRequest,
                reply_type=messages.HeartbeatResponse,
                handler=self._handle_heartbeat,
                middlewares=middlewares,
                channel_name="heartbeat",
                description="A worker renews its lease. Every ledger replica receives every heartbeat.",
            ),
            Route(
                subject=get_subject("chunk"),
                queue_group=QUEUE_GROUP,
                message_type=messages.PayloadChunk,
                reply_type=messages.PayloadChunk,
                handler=self._handle_chunk,
                middlewares=middlewares,
                channel_name="chunk",
                description="A worker downloads a chunk of a large input, or uploads a chunk of a large output.",
            ),
            Route(
                subject=get_subject("memory"),
                queue_group=QUEUE_GROUP,
                message_type=messages.MemoryRequest,
                reply_type=messages.MemoryResponse,
                handler=self._handle_memory,
                middlewares=middlewares,
                channel_name="memory",
                description="A worker loads or saves the conversation memory of a declared agent.",
            ),
            Route(
                subject=get_subject("nested"),
                queue_group=QUEUE_GROUP,
                message_type=NestedCallRequest,
                reply_type=NestedCallResponse,
                handler=self._handle_nested,
                middlewares=middlewares,
                channel_name="nested",
                description="A specialist requests an effect or asks a question, polls the result, or is suspended.",
            ),
        ]

    async def subscribe(self) -> list[Subscription]:
        """Subscribe to every route. A route with a queue group also gets a subject that addresses only this replica."""
        routes = self.build_routes()
        replica_routes = [
            dataclasses.replace(
                route,
                subject=self._bus.subjects.get_ledger_subject("{capability}", route.channel_name, self._replica_id),
                queue_group="",
            )
            for route in routes
            if route.queue_group
        ]
        # The subjects of this replica come first, because a sync response tells the worker to use them.
        return [await self._bus.broker.subscribe(route) for route in (*replica_routes, *routes)]

    async def _record_dead_letter(self, subject: str, dead_letter: messages.InvalidMessage) -> None:
        # The lock limits a flood of invalid messages to one database connection, so that valid requests proceed.
        async with self._dead_letter_lock:
            await self._registry.record_dead_letter(subject, dead_letter)

    async def _handle_sync(
        self, request: messages.WorkerSyncRequest, message: IncomingMessage
    ) -> messages.WorkerSyncResponse:
        capability = get_capability(message)
        sync = PendingSync(capability, request, self._admission_controller.has_standing_backlog(capability))
        with await self._payload_admission.reserve_outputs(capability, request):
            response = await self._sync_batcher.submit(sync)
        self._admission_controller.notify_worker_activity(sync.capability)
        message.add_dead_letters(*sync.dead_letters.values(), *request.invalid_messages)
        return response

    async def _handle_heartbeat(
        self, request: messages.HeartbeatRequest, message: IncomingMessage
    ) -> messages.HeartbeatResponse:
        capability = get_capability(message)
        lease_id = messages.format_worker_lease_id(capability, request.worker)
        await self._row_locks.run_batch("leases", [lease_id], lambda _: self._renew_lease(capability, request))
        if contract := request.contract:
            await self._row_locks.run_batch(
                "contracts", [capability], lambda _: self._register_contract(capability, contract)
            )
        running_ids, abandoned_call_ids = [claim.call for claim in request.running], set()
        if running_ids:
            rows = await queries.calls.list_abandoned_delegations(self._database, ids=running_ids, name=capability)
            abandoned_call_ids = {row.id for row in rows}
        tokens_to_stop = tuple(claim.token for claim in request.running if claim.call in abandoned_call_ids)
        unconfirmed_rows = await queries.calls.list_unconfirmed_grants(
            self._database, name=capability, worker=lease_id, running_ids=running_ids, limit=MAX_UNCONFIRMED_GRANTS
        )
        return messages.HeartbeatResponse(
            v=messages.SCHEMA_VERSION,
            cancelled_tokens=tokens_to_stop,
            lease_seconds=self._lease_seconds,
            unconfirmed_grants=tuple(messages.Claim(call=row.id, token=row.token) for row in unconfirmed_rows),
        )

    async def _renew_lease(self, capability: str, request: messages.HeartbeatRequest) -> None:
        lease_id = messages.format_worker_lease_id(capability, request.worker)
        await queries.leases.renew_lease(
            self._database,
            id=lease_id,
            serves=[capability],
            lease_seconds=0 if request.is_shutting_down else self._lease_seconds,
            start_token=None,
        )
        if health := request.health:
            await queries.leases.save_worker_health(
                self._database, id=lease_id, overdue_count=health.overdue_count, is_stalled=health.is_stalled
            )

    async def _register_contract(self, capability: str, contract: messages.WorkerContract) -> None:
        input_schema = SchemaDocument.from_dict(contract.input_schema)
        output_schema = SchemaDocument.from_dict(contract.output_schema)
        await self._registry.save_schema(input_schema)
        await self._registry.save_schema(output_schema)
        await queries.registry.register_capability(
            self._database,
            name=capability,
            worker_policy=contract.worker_policy.model_dump_json(),
            input_schema=input_schema.digest,
            output_schema=output_schema.digest,
        )

    async def _handle_chunk(self, chunk: messages.PayloadChunk, message: IncomingMessage) -> messages.PayloadChunk:
        data = b""
        try:
            with self._payload_admission.reserve_chunk():
                await self._load_authorized_receipt(get_capability(message), chunk)
                if chunk.data:
                    await self._save_output_chunk(chunk)
                else:
                    data = await self._read_chunk(chunk)
        except UnparsableReceipt:
            if chunk.is_quarantined is None:
                raise
            return chunk.model_copy(update={"data": b"", "is_quarantined": True})
        except InvalidPayload as error:  # The request still gets a reply, or the worker would retry it indefinitely.
            message.add_dead_letters(build_invalid_message(str(error)))
        return chunk.model_copy(update={"data": data})

    async def _read_chunk(self, chunk: messages.PayloadChunk) -> bytes:
        is_output = chunk.nested_call and chunk.nested_part == "output"
        if chunk.nested_call:
            calls = await load_calls(self._database, [chunk.nested_call])
            if not (calls and calls[0].receipt.parent_call_id == chunk.call):
                raise InvalidPayload(f"Call {chunk.nested_call} is not a nested call of {chunk.call}.")
        rows = await (queries.nested_calls.read_output_chunk if is_output else queries.calls.read_input_chunk)(
            self._database,
            id=chunk.nested_call or chunk.call,
            chunk_index=chunk.offset // limits.CHUNK_BYTES,
            chunk_size=limits.CHUNK_BYTES,
            encrypted_chunk_size=ENCRYPTED_SEGMENT_BYTES,
        )
        return bytes(rows[0].data) if rows else b""

    async def _save_output_chunk(self, chunk: messages.PayloadChunk) -> None:
        if chunk.offset % limits.CHUNK_BYTES or len(chunk.data) > limits.CHUNK_BYTES:
            raise InvalidPayload(
                f"A chunk for call {chunk.call} has offset {chunk.offset} and {len(chunk.data)} bytes. The offset "
                f"must be a multiple of {limits.CHUNK_BYTES}, and the size must not exceed that number."
            )
        token = compute_upload_token(chunk.token, chunk.nested_call) if chunk.nested_call else chunk.token
        await queries.calls.save_output_chunk(
            self._database, call_id=chunk.call, token=token, offset=chunk.offset, data=chunk.data
        )

    async def _handle_memory(
        self, request: messages.MemoryRequest, message: IncomingMessage
    ) -> messages.MemoryResponse:
        try:
            receipt = await self._load_authorized_receipt(get_capability(message), request)
            return await agent_memory.handle_memory_request(self._database, receipt, request)
        except InvalidPayload as error:
            message.add_dead_letters(build_invalid_message(str(error)))
            return messages.MemoryResponse(v=messages.SCHEMA_VERSION)

    async def _handle_nested(self, request: NestedCallRequest, message: IncomingMessage) -> NestedCallResponse:
        with self._payload_admission.reserve_nested_input(request):
            return await self._nested_call_handler.handle_request(get_capability(message), request)

    async def _load_authorized_receipt(
        self, capability: str, request: messages.PayloadChunk | messages.MemoryRequest
    ) -> Receipt:
        """Return the call's receipt. Raise `InvalidPayload` unless `request.token` is an attempt of `capability`."""
        for call in await load_calls(self._database, [request.call]):
            receipt = call.receipt
            if receipt.name == capability and any(attempt.token == request.token for attempt in receipt.attempts):
                return receipt
        raise InvalidPayload(
            f"Call {request.call} has no attempt of '{capability}' with the token of this {type(request).__name__}."
        )
