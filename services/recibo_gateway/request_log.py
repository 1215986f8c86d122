"""The PostgreSQL row of one model request: its provenance record, and its response for replay after a crash."""

import contextlib
import os
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypedDict

from recibo._internal.span_content import encode_content, is_capture_enabled
from recibo_contracts.config.workspace import Engine
from recibo_contracts.errors import Unavailable
from recibo_contracts.http import ModelRequestRecord
from recibo_contracts.ids import generate_execution_id
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.continuation_store import EncodedContinuation
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.response_matching import compute_match_keys, select_recorded_digest
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.observability.logging import log
from recibo_platform.observability.message_conversion import MALFORMED_DOCUMENT_ERRORS, convert_prompt

# A request that runs this long gets a row, so that a retry waits for its response instead of sending a duplicate.
SLOW_REQUEST_SECONDS = 0.25
# The row is then renewed at this interval. If renewals stop, the gateway has crashed and retries stop waiting.
HEARTBEAT_INTERVAL_SECONDS = 1.5
# A request that timed out at its deadline stays open this much longer, while its outcome is saved.
_SAVE_GRACE_SECONDS = 0.5
_REPLAY_POLL_INTERVAL_SECONDS = 0.1


class RowParameters(TypedDict):
    """The parameters of every statement that writes a model request."""

    call_id: str
    id: str
    attempt: str
    digest: str
    record: str
    match_keys: list[str] | None


class RequestLog:
    def __init__(
        self, database: Session, caller: GatewayCaller, request: ModelRequest, engines: Mapping[str, Engine]
    ) -> None:
        self.record = ModelRequestRecord(
            at=datetime.now(UTC),
            attempt=caller.attempt_count,
            operation="embeddings" if request.operation == "embeddings" else "chat",
            engine=request.body["model"],
        )
        self._database = database
        self.error_category: str | None = None
        self.continuation = EncodedContinuation()
        """It is saved with the response."""
        self._caller = caller
        self._request = request
        self._engines = engines
        self._started_at = time.monotonic()
        self._match_keys = compute_match_keys(request) if caller.makes_nested_calls else None
        self._id = generate_execution_id()

    @property
    def open_seconds(self) -> float:
        """The maximum remaining time for which the request counts as in flight."""
        return self._caller.remaining_seconds + _SAVE_GRACE_SECONDS

    def record_error(self, category: str, message: str) -> None:
        self.error_category = category
        self.update_record({"error": f"{category}: {message}"})

    def update_record(self, fields: dict[str, Any]) -> None:
        self.record = self.record.model_copy(update=fields)

    def build_row_parameters(self) -> RowParameters:
        return RowParameters(
            call_id=self._caller.receipt.id,
            id=self._id,
            attempt=self._caller.attempt_id,
            digest=self._request.digest,
            record=self.record.model_dump_json(),
            match_keys=self._match_keys,
        )

    async def replay_response(self) -> bytes | None:
        """Return an interrupted attempt's or a pinned response to the request, waiting if that is still in flight."""
        caller = self._caller
        if not (caller.interrupted_attempt_ids or (caller.receipt.has_nested_calls and caller.receipt.attempts[1:])):
            return None
        digest = await self._select_digest()
        # Wait for only half of the remaining time, so that the request can still be sent if no response arrives.
        wait_deadline = caller.now + caller.remaining_seconds / 2
        while True:
            # A request that the previous attempt sent just before it ended may not have a row yet.
            may_be_unrecorded = caller.now < caller.interrupted_at + 2 * SLOW_REQUEST_SECONDS
            (row,) = await queries.model_requests.take_recorded_response(
                self._database,
                call_id=caller.receipt.id,
                attempt=caller.attempt_id,
                digest=digest,
                earlier_attempts=caller.interrupted_attempt_ids,
            )
            if row.response is not None and row.record is not None:
                original = ModelRequestRecord.model_validate_json(row.record)
                self.update_record({"source": "journal", "engine": original.engine, "model": original.model})
                return bytes(row.response)
            if not (row.is_in_flight or may_be_unrecorded) or caller.now > wait_deadline:
                return None
            await caller.sleep_and_reauthenticate(_REPLAY_POLL_INTERVAL_SECONDS)

    async def discard_unreceived_response(self) -> None:
        """Record that the caller resends the request. Only the response that it receives may lead to an effect."""
        await queries.model_requests.discard_unreceived_response(
            self._database,
            call_id=self._caller.receipt.id,
            attempt=self._caller.attempt_id,
            digest=self._request.digest,
        )

    async def record_disconnection(self) -> None:
        """Record that the caller disconnected before the response was sent, so that it cannot lead to an effect."""
        await queries.model_requests.record_undelivered_response(
            self._database, call_id=self._caller.receipt.id, id=self._id
        )

    async def _select_digest(self) -> str:
        if self._match_keys is None:
            return self._request.digest
        rows = await queries.model_requests.list_earlier_requests(
            self._database,
            call_id=self._caller.receipt.id,
            attempt=self._caller.attempt_id,
            match_keys=self._match_keys,
            earlier_attempts=self._caller.interrupted_attempt_ids,
        )
        return select_recorded_digest(self._request.digest, self._match_keys, rows)

    async def record_heartbeat(self) -> None:
        with contextlib.suppress(Unavailable):
            await queries.model_requests.renew_model_request(
                self._database, open_seconds=self.open_seconds, **self.build_row_parameters()
            )

    async def close(self, token_delta: int, usd_delta: Decimal, response: bytes | None) -> None:
        """Save the final record and `response`, and add the deltas to the execution's spending."""
        self.update_record({"seconds": round(time.monotonic() - self._started_at, 4)})
        try:
            await self.save_row(token_delta, usd_delta, response, is_open=False)
        except Unavailable as error:
            if response is not None and self._caller.makes_nested_calls:
                raise
            # The response is already paid for, so the caller still receives it. The whole reservation stays spent.
            log.warning("a model request was not recorded", reason=str(error), delegation_id=self._caller.receipt.id)

    async def save_row(self, token_delta: int, usd_delta: Decimal, response: bytes | None, *, is_open: bool) -> None:
        await queries.model_requests.save_model_request(
            self._database,
            payer=self._caller.budget_execution_id,
            tokens=token_delta,
            usd=usd_delta,
            response=response,
            prompt=None if is_open else self._capture_prompt(),
            continuation=self.continuation.data,
            continuation_keys=list(self.continuation.keys),
            open_seconds=self.open_seconds if is_open else None,
            **self.build_row_parameters(),
        )

    def _capture_prompt(self) -> bytes | None:
        """Return the request's messages with secrets masked, if content capture is enabled."""
        if not is_capture_enabled() or self.record.operation != "chat":
            return None
        api_keys = [os.environ.get(engine.api_key_variable or "", "") for engine in self._engines.values()]
        try:
            content = encode_content(convert_prompt(self._request.body), api_keys)
        except MALFORMED_DOCUMENT_ERRORS:
            return None
        return content.encode() if content else None
