"""Bounds the bytes of the outputs and chunks that a ledger holds at once. A worker resends a dropped request."""

from recibo_contracts import limits, messages
from recibo_contracts.errors import Unavailable
from recibo_contracts.nested_calls import NestedCallRequest
from recibo_platform.runtime.memory_budget import ByteSemaphore, Reservation

_COPIES_PER_OUTPUT = 8
"""The query's result, the chunks, their concatenation, the parsed value, and the blocks on their way to PostgreSQL."""
_COPIES_PER_CHUNK = 4
_CHUNK_SHARE_DIVISOR = 4


class PayloadAdmission:
    def __init__(self, budget_bytes: int) -> None:
        chunk_budget_bytes = budget_bytes // _CHUNK_SHARE_DIVISOR
        self._chunks = ByteSemaphore(chunk_budget_bytes)
        self._outputs = ByteSemaphore(budget_bytes - chunk_budget_bytes)
        self._latest_requests: dict[tuple[str, str], messages.WorkerSyncRequest] = {}
        """The latest request that waits for memory, by capability and worker."""

    def reserve_chunk(self) -> Reservation:
        """Reserve memory for one chunk. Raise `Unavailable` instead of waiting, because an upload holds its data."""
        if reservation := self._chunks.try_reserve(limits.CHUNK_BYTES * _COPIES_PER_CHUNK):
            return reservation
        raise Unavailable(f"The ledger's {self._chunks.capacity} bytes for chunks are in use.")

    def reserve_nested_input(self, request: NestedCallRequest) -> Reservation:
        """Reserve memory for the input that `request` has uploaded. Raise `Unavailable` instead of waiting."""
        nested = request.nested_call
        size = nested.input_size if nested and nested.input is None else 0
        if reservation := self._outputs.try_reserve(size * _COPIES_PER_OUTPUT):
            return reservation
        raise Unavailable(f"The ledger's {self._outputs.capacity} bytes for uploaded payloads are in use.")

    async def reserve_outputs(self, capability: str, request: messages.WorkerSyncRequest) -> Reservation:
        """Wait for the memory of the uploaded outputs that `request` reports.

        Raises:
            Unavailable: The worker has resent `request` during the wait, and awaits only the later response.
        """
        required_bytes = sum(report.output_size for report in request.reports) * _COPIES_PER_OUTPUT
        if reservation := self._outputs.try_reserve(required_bytes):
            return reservation
        key = capability, request.worker
        self._latest_requests[key] = request
        reservation = await self._outputs.reserve(required_bytes)
        if self._latest_requests.get(key) is not request:
            reservation.release()
            raise Unavailable(f"Worker {request.worker} has resent its sync request.")
        del self._latest_requests[key]
        return reservation
