"""The rules for claims, attempts and retries. `state_machine` applies them, and makes every state transition."""

from recibo_contracts import limits
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Attempt, AttemptOutcome, Call, CallPolicy, Receipt
from recibo_contracts.calls.worker_reports import WorkerPolicy
from recibo_contracts.errors import FailureCategory
from recibo_contracts.serialization.memory_estimates import estimate_parsed_bytes

MAX_BACKOFF_SECONDS = 60.0
MAX_UNCOUNTED_ATTEMPTS = 20
MAX_TARGET_OUTAGE_SECONDS = 3600.0
"""A transactional effect whose lookups have failed for this long becomes `in_doubt`, so that an operator notices."""


def find_attempt(receipt: Receipt, token: str) -> Attempt | None:
    return next((attempt for attempt in receipt.attempts if attempt.token == token), None)


def append_attempt(receipt: Receipt, attempt: Attempt) -> None:
    """Append `attempt`. Lookups and deferrals are unlimited, so only the most recent of them are retained."""
    uncounted_attempts = [
        previous for previous in receipt.attempts if previous.lookup or previous.outcome == "deferred"
    ]
    if len(uncounted_attempts) >= MAX_UNCOUNTED_ATTEMPTS:
        receipt.attempts.remove(uncounted_attempts[0])
    receipt.attempts.append(attempt)


def format_restore_token(restored_at: float) -> str:
    return f"restore-{restored_at}"


def may_have_lost_nested_calls(call: Call, attempt: Attempt) -> bool:
    """Return whether `attempt` of a delegation may have requested effects that a database restore has since lost."""
    rules = call.receipt.nested_rules
    return bool(rules and rules.lists_effects and call.restore and attempt.started < call.restore.restored_at)


def merge_policies(graph_policy: CallPolicy, worker_policy: CallPolicy) -> CallPolicy:
    """Return `graph_policy` with the more conservative of the two policies' idempotency and settlement windows."""
    windows = (graph_policy.settles_within, worker_policy.settles_within)
    if graph_policy.idempotent_for == worker_policy.idempotent_for and windows[0] == windows[1]:
        return graph_policy
    return graph_policy.model_copy(
        update={
            "idempotent_for": min(graph_policy.idempotent_for, worker_policy.idempotent_for),
            "settles_within": None if None in windows else max(window or 0 for window in windows),
        }
    )


def find_claim_error(call: Call, worker_policy: WorkerPolicy) -> tuple[FailureCategory, str] | None:
    """Return the error with which the claim fails the call: a mismatched kind or an expired approval."""
    receipt, decision, roles = call.receipt, call.receipt.decision, worker_policy.policy.roles
    if worker_policy.kind != receipt.kind:
        return (
            "invalid_input",
            f"'{receipt.name}' was called as a {receipt.kind}, but its worker serves {worker_policy.kind}s.",
        )
    if decision and not decision.used:
        worker_lifetime = worker_policy.policy.expires
        if (receipt.expires_at is not None and call.now >= receipt.expires_at) or (
            roles and worker_lifetime is not None and call.now >= decision.at + worker_lifetime
        ):
            return "expired", "The approval expired before a worker took the effect."
    return None


def normalize_outcome(receipt: Receipt, attempt: Attempt, outcome: AttemptOutcome) -> AttemptOutcome:
    """Return the outcome to store for an unsuccessful attempt whose reported outcome is `outcome`.

    A failed effect may have been applied, so its outcome is `unknown` unless the handler reported `not_applied`.
    """
    if attempt.lookup:
        return "not_found" if outcome == "not_found" else "failed"
    if outcome == "deferred":
        return outcome
    if KIND_TRAITS[receipt.kind].can_be_in_doubt:
        return "not_applied" if outcome == "not_applied" else "unknown"
    return "failed"


def find_cleared_by(receipt: Receipt, attempt: Attempt) -> str | None:
    """Return who declared the successful `attempt` not applied, or `None` if nobody did.

    The success of a lookup applies to the unknown attempt that the lookup was started for.
    """
    if not attempt.lookup:
        return attempt.cleared_by
    earlier_attempts = receipt.attempts[: receipt.attempts.index(attempt)]
    candidates = [
        previous
        for previous in earlier_attempts
        if not previous.lookup and previous.outcome in ("unknown", "succeeded")
    ]
    return candidates[-1].cleared_by if candidates else None


def get_settlement_time(receipt: Receipt) -> float | None:
    """Return the time from which an empty lookup proves that nothing was applied, or `None` if it never does."""
    window, unknown_attempts = receipt.policy.settles_within, receipt.unknown_attempts
    if window is None or not unknown_attempts:
        return None
    return max(attempt.deadline for attempt in unknown_attempts) + window


def is_conclusive_lookup(receipt: Receipt, lookup: Attempt) -> bool:
    """Return whether an empty result of `lookup` proves that none of the unknown attempts was or will be applied."""
    if lookup.is_transactional and _has_only_transactional_unknowns(receipt):
        return True
    settlement_time = get_settlement_time(receipt)
    return settlement_time is not None and lookup.started >= settlement_time


def awaits_conclusive_lookup(call: Call) -> bool:
    """Return whether a transactional effect stays pending while its lookup is retried."""
    receipt = call.receipt
    return (
        receipt.has_lookup
        and receipt.state != "in_doubt"
        and _has_only_transactional_unknowns(receipt)
        and call.now < (receipt.unknown_attempts[-1].ended or 0) + MAX_TARGET_OUTAGE_SECONDS
    )


def _has_only_transactional_unknowns(receipt: Receipt) -> bool:
    """An attempt of another version of the handler, or one that a restore lost, may have left no record."""
    return {attempt.is_transactional for attempt in receipt.unknown_attempts} == {True}


def can_repeat_safely(call: Call) -> bool:
    """Return whether a call with an unknown attempt may be resent, because its idempotency key is still valid."""
    receipt = call.receipt
    if (
        receipt.state == "in_doubt"
        or receipt.remaining_attempt_count <= 0
        or (call.is_abandoned and receipt.has_lookup)
        # A lookup fences attempts by their numbers, which are distinct only if no attempt follows an unknown one.
        or any(attempt.is_transactional for attempt in receipt.unknown_attempts)
    ):
        return False
    return call.now < receipt.unknown_attempts[0].started + receipt.policy.idempotent_for


def compute_retry_delay(receipt: Receipt) -> float:
    """Return the seconds before the next attempt: exponential backoff with jitter."""
    initial_seconds = receipt.policy.backoff
    return compute_backoff_delay(
        sum(attempt.counts_toward_limit for attempt in receipt.attempts) - 1,
        initial_seconds=initial_seconds,
        max_seconds=max(MAX_BACKOFF_SECONDS, initial_seconds),
        jitter=0.25,
    )


ASCII_INPUT_COPY_COUNT = 5
"""A worker holds the chunks, their concatenation, the parsed input, and an equal output as an object and as JSON."""


def estimate_input_memory(input: bytes) -> int | None:
    """Return the value of `Receipt.input_memory_bytes` for `input`. Two of its copies are parsed."""
    if len(input) <= limits.MAX_INLINE_BYTES:
        return None
    return (ASCII_INPUT_COPY_COUNT - 2) * len(input) + 2 * estimate_parsed_bytes(input)
