"""The statements that the gateway runs."""

# mypy: disable-error-code="empty-body"

from decimal import Decimal
from typing import NamedTuple

from recibo_platform.database.query import query


class CallingWorkerRow(NamedTuple):
    receipt: str
    flow: str
    payer: str
    has_execution_ended: bool
    now: float


@query
def get_calling_worker(*, call_id: str) -> list[CallingWorkerRow]:
    """Return the call of a worker that requests a model, and the execution whose budget it uses."""


class CallingNodeRow(NamedTuple):
    receipt: str
    token: str
    own_flow: str
    flow: str
    payer: str
    earlier_attempt_count: int
    interrupted_attempts: list[str]
    now: float


@query
def get_calling_node(*, attempt: str, call_id: str) -> list[CallingNodeRow]:
    """Return the call of a node that requests a model. Returns no row unless a live orchestrator owns the execution."""


class EarlierRequestRow(NamedTuple):
    digest: str
    match_keys: list[str]
    attempt: str
    started_at: float
    ended_at: float
    is_replayable: bool
    """Whether the request has or may yet get a response that `take_recorded_response` would return."""
    is_pinned: bool


@query
def list_earlier_requests(
    *, attempt: str, call_id: str, match_keys: list[str], earlier_attempts: list[str]
) -> list[EarlierRequestRow]:
    """Return the other attempts' requests that have one of `match_keys`, except those replayed to `attempt`."""


@query
def pin_model_responses(*, attempt: str, call_id: str) -> None:
    """Make every later attempt get the responses that `attempt` has received so far, even if `attempt` fails."""


@query
def record_undelivered_response(*, call_id: str, id: str) -> None:
    """Keep a response from being pinned for the attempt that requested it, whose client had disconnected."""


@query
def discard_unreceived_response(*, attempt: str, call_id: str, digest: str) -> None:
    """Undo the delivery of the response to the attempt's latest request with `digest`, which its client resends."""


class RecordedResponseRow(NamedTuple):
    response: bytes | None
    record: str | None
    is_in_flight: bool


@query
def take_recorded_response(
    *, attempt: str, call_id: str, digest: str, earlier_attempts: list[str]
) -> list[RecordedResponseRow]:
    """Return an earlier attempt's response to the same request, and whether such a request is still in flight."""


class ContinuationRow(NamedTuple):
    keys: list[str]
    size_bytes: int
    continuation: bytes | None
    """None if it does not fit in `max_bytes` together with the earlier continuations."""


@query
def list_continuations(*, keys: list[str], max_bytes: int) -> list[ContinuationRow]:
    """Return the most recent continuation that each of `keys` identifies, with the keys that identify it."""


class ReservationRow(NamedTuple):
    is_reserved: bool
    tokens: int
    usd: Decimal


@query
def reserve_budget(
    *,
    payer: str,
    tokens: int,
    usd: Decimal,
    max_tokens: int | None,
    max_usd: Decimal | None,
    call_id: str,
    id: str,
    attempt: str,
    digest: str,
    record: str,
    match_keys: list[str] | None,
    open_seconds: float,
) -> list[ReservationRow]:
    """Reserve `tokens` and `usd` if they fit in the budget. Otherwise, return how much is permanently spent."""


@query
def renew_model_request(
    *, call_id: str, id: str, attempt: str, digest: str, record: str, match_keys: list[str] | None, open_seconds: float
) -> None:
    """Record that a slow model request is still in flight."""


@query
def save_model_request(
    *,
    tokens: int,
    usd: Decimal,
    payer: str,
    call_id: str,
    id: str,
    attempt: str,
    digest: str,
    record: str,
    match_keys: list[str] | None,
    response: bytes | None,
    prompt: bytes | None,
    continuation: bytes | None,
    continuation_keys: list[str],
    open_seconds: float | None,
) -> None:
    """Store a model request, and atomically correct its reservation by `tokens` and `usd`.

    The commit is synchronous only if `match_keys` is set.
    """
