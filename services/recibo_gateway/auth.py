"""Authenticates gateway tokens.

A token identifies one running attempt of one call, or a graph node while its orchestrator holds the execution's lease.
"""

import asyncio
import hmac
import re
import time
from dataclasses import dataclass, field

from recibo_contracts.calls.models import Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import hash_parts
from recibo_contracts.model_tokens import compute_model_token, compute_node_token, get_journal_attempt_id
from recibo_gateway.errors import GatewayError
from recibo_gateway.response_matching import list_interrupted_attempts
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import parse_receipt

_TOKEN_PATTERN = re.compile(r"([0-9a-f]{28}-[0-9a-f]{20})(?:\.([0-9]{1,9}))?\.[0-9a-f]{40}")
_DEADLINE_MARGIN_SECONDS = 0.5
"""The gateway times out this long before the deadline, so that its error precedes the worker's own timeout."""


@dataclass(frozen=True, kw_only=True)
class GatewayCaller:
    receipt: Receipt
    name: str
    """The name of the calling specialist or effect, or of the calling node's flow."""
    is_graph_node: bool = False
    attempt_id: str
    attempt_count: int
    deadline: float
    interrupted_attempt_ids: list[str]
    """The earlier attempts whose responses are replayed, because no response caused those attempts to end."""
    interrupted_at: float = 0
    had_invalid_response: bool
    makes_nested_calls: bool = False
    """Whether a response may lead to an effect, so that it must be durable before the caller gets any part of it."""
    flow: str
    budget_execution_id: str
    """The execution whose budget is charged: the caller's own, or its root ancestor. `flow` is that execution's."""
    clock_offset: float
    """The database's time minus this process's monotonic time, in seconds."""
    token: str = field(repr=False)
    authenticator: GatewayAuthenticator = field(repr=False)

    @property
    def now(self) -> float:
        return time.monotonic() + self.clock_offset

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - self.now

    async def sleep_and_reauthenticate(self, seconds: float) -> None:
        """Sleep, then raise `GatewayError` if the attempt has ended, so that it incurs no further cost."""
        await asyncio.sleep(seconds)
        await self.authenticator.authenticate_token(self.token)


class GatewayAuthenticator:
    def __init__(self, database: Session, workspace: Workspace) -> None:
        self._database = database
        self._specialists = workspace.specialists
        # A node has no deadline. This timeout allows for the slowest engine and one fallback.
        self._node_timeout_seconds = 2 * max((engine.timeout for engine in workspace.engines.values()), default=1)

    async def authenticate_token(self, token: str) -> GatewayCaller:
        match = _TOKEN_PATTERN.fullmatch(token)
        if match and match[2]:
            caller = await self._authenticate_node(token, match[1], int(match[2]))
            error_message = (
                "The token's orchestrator doesn't hold the execution's lease. Call model_access() in each node."
            )
        else:
            caller = await self._authenticate_worker(token, match[1]) if match else None
            error_message = "The token does not belong to a running attempt. Use ctx.model.api_key."
        if caller is None:  # The error is retryable: the process that takes over the work gets a new token.
            raise GatewayError("model_unavailable", error_message, 401)
        return caller

    async def _authenticate_worker(self, token: str, call_id: str) -> GatewayCaller | None:
        for row in await queries.model_requests.get_calling_worker(self._database, call_id=call_id):
            receipt = parse_receipt(row.receipt)
            attempt, earlier_attempts = receipt.active_attempt, receipt.attempts[:-1]
            if attempt is None or not hmac.compare_digest(token, compute_model_token(receipt.id, attempt.token)):
                break
            # When an execution ends, its effects still run to their outcome.
            if row.now >= attempt.deadline or (row.has_execution_ended and receipt.kind == "delegation"):
                break
            interrupted = list_interrupted_attempts(receipt)
            entry = self._specialists.get(receipt.name)
            return GatewayCaller(
                receipt=receipt,
                name=receipt.name,
                attempt_id=get_journal_attempt_id(attempt),
                attempt_count=receipt.attempt_count,
                deadline=attempt.deadline - min(_DEADLINE_MARGIN_SECONDS, (attempt.deadline - attempt.started) / 10),
                interrupted_attempt_ids=[get_journal_attempt_id(earlier) for earlier in interrupted],
                interrupted_at=(interrupted[0].ended or 0) if interrupted else 0,
                had_invalid_response=len(interrupted) < len(earlier_attempts),
                makes_nested_calls=bool(receipt.has_nested_calls or (entry and entry.effects)),
                flow=row.flow,
                budget_execution_id=row.payer,
                clock_offset=row.now - time.monotonic(),
                token=token,
                authenticator=self,
            )
        return None

    async def _authenticate_node(self, token: str, call_id: str, task_attempt: int) -> GatewayCaller | None:
        attempt = hash_parts("attempt", token)[:20]
        for row in await queries.model_requests.get_calling_node(self._database, call_id=call_id, attempt=attempt):
            if hmac.compare_digest(token, compute_node_token(call_id, task_attempt, row.token)):
                return GatewayCaller(
                    receipt=parse_receipt(row.receipt),
                    name=row.own_flow,
                    is_graph_node=True,
                    attempt_id=attempt,
                    attempt_count=row.earlier_attempt_count + 1,
                    deadline=row.now + self._node_timeout_seconds,
                    interrupted_attempt_ids=row.interrupted_attempts,
                    had_invalid_response=task_attempt > 0 or len(row.interrupted_attempts) < row.earlier_attempt_count,
                    flow=row.flow,
                    budget_execution_id=row.payer,
                    clock_offset=row.now - time.monotonic(),
                    token=token,
                    authenticator=self,
                )
        return None
