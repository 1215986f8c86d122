"""Sends the report of a directly granted attempt to its orchestrator where possible, and otherwise to the ledger."""

import time
from typing import Literal

from recibo_contracts import messages
from recibo_contracts.nested_calls import NestedCallRequest, NestedCallResponse
from recibo_worker.ledger_client import MAX_INLINE_OUTPUT_BYTES, LedgerClient
from recibo_worker.orchestrator_client import OrchestratorClient

_MAX_DIRECT_RESULT_SECONDS = 0.5
"""After a longer attempt the ledger may have updated the call, and the saved commit would not be noticeable."""


class DirectAttemptClient:
    """Implements `LedgerClientProtocol` for one attempt."""

    def __init__(
        self, direct_grant: messages.DirectGrant, ledger_client: LedgerClient, orchestrator_client: OrchestratorClient
    ) -> None:
        self._direct_grant = direct_grant
        self._ledger_client = ledger_client
        self._orchestrator_client = orchestrator_client
        self._has_written_to_ledger = False
        """Whether the ledger may have stored something that must precede the result."""

    async def fetch_input(self, grant: messages.Grant) -> str | bytes:
        return await self._ledger_client.fetch_input(grant)

    async def request_memory(self, request: messages.MemoryRequest) -> messages.MemoryResponse:
        return await self._ledger_client.request_memory(request)

    async def request_nested(self, request: NestedCallRequest) -> NestedCallResponse:
        self._has_written_to_ledger = True
        return await self._ledger_client.request_nested(request)

    async def upload_nested_input(self, grant: messages.Grant, nested_call_id: str, input: bytes) -> None:
        await self._ledger_client.upload_nested_input(grant, nested_call_id, input)

    async def download_nested_payload(
        self, grant: messages.Grant, nested_call_id: str, part: Literal["input", "output"], size: int
    ) -> bytes:
        return await self._ledger_client.download_nested_payload(grant, nested_call_id, part, size)

    def enqueue_message(self, message: messages.ProgressReport) -> None:
        self._has_written_to_ledger = True
        self._ledger_client.enqueue_message(message)

    async def send_report(self, report: messages.AttemptReport, output: bytes | None = None) -> None:
        direct_grant = self._direct_grant
        if (
            direct_grant.expects_result
            and output is not None
            and len(output) <= MAX_INLINE_OUTPUT_BYTES
            and not self._has_written_to_ledger
            and time.monotonic() - direct_grant.granted_at
            < min(_MAX_DIRECT_RESULT_SECONDS, direct_grant.grant.seconds_left)
        ):
            report = report.model_copy(update={"output": output.decode()})
            self._orchestrator_client.send_result(direct_grant.orchestrator, report)
        else:
            await self._ledger_client.send_report(report, output)
