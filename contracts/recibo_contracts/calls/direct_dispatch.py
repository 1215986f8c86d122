"""The rules of direct dispatch, in which an orchestrator grants a call's first attempt in the commit that opens it."""

from recibo_contracts.calls.kinds import KIND_TRAITS, CallKind
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.calls.worker_reports import AttemptReport

MAX_GRANT_AGE_SECONDS = 5.0
"""No worker starts a direct grant that is older than this, so a fenced token needs to be retained only this long."""
MAX_UNCONFIRMED_GRANTS = 5000
"""The limit for the grants in one heartbeat response."""
_MIN_RETRY_WINDOW_SECONDS = 60.0


def allows_direct_dispatch(kind: CallKind, policy: CallPolicy) -> bool:
    """Return whether a call of `kind` with `policy` may be granted without the ledger's claim.

    A worker can disappear after it has offered a credit. Nobody then knows whether it received the grant, so the call
    must have another attempt, and an effect must still be within its idempotency window at that attempt. Only the
    ledger checks approvals and circuit breakers.
    """
    if policy.roles or policy.breaker or policy.attempts < 2:
        return False
    return not KIND_TRAITS[kind].can_be_in_doubt or policy.idempotent_for >= policy.timeout + _MIN_RETRY_WINDOW_SECONDS


def build_not_started_report(call_id: str, token: str, reason: str) -> AttemptReport:
    """Return the report for a grant that never ran. It queues the call, and does not count as an attempt."""
    message = f"The attempt did not start, and the call was queued: {reason}."
    return AttemptReport(
        call=call_id, token=token, outcome="deferred", category="cancelled", message=message, never_started=True
    )
