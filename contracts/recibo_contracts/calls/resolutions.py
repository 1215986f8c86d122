"""Checks that an operator's resolution refers to a call's current attempts, and is not stale."""

from recibo_contracts.calls.models import Receipt
from recibo_contracts.errors import Conflict


def check_attempts(receipt: Receipt, attempt_count: int | None, *, is_applied: bool) -> None:
    """Raise `Conflict` if the resolution could be stale.

    `attempt_count` is the call's attempt count when the operator checked the external system, if the operator gave it.
    """
    if attempt_count not in (None, receipt.attempt_count):
        raise Conflict(
            f"Call {receipt.id} has an attempt count of {receipt.attempt_count}, not {attempt_count}. Check the "
            "target again."
        )
    if attempt_count is None and not is_applied and _was_declared_not_applied(receipt):
        raise Conflict(
            f"Call {receipt.id} was already declared not applied once, so a resolution without `attempts` could be "
            f"a repeat of that one. Check the target again for attempt {receipt.attempt_count}, then pass "
            f"attempts={receipt.attempt_count}: {format_not_applied_command(receipt)}"
        )


def format_not_applied_command(receipt: Receipt) -> str:
    """Return a CLI command that succeeds only once. A repeat is rejected, with or without `--attempts`."""
    command = f"recibo resolve {receipt.id} not_applied"
    return f"{command} --attempts {receipt.attempt_count}" if _was_declared_not_applied(receipt) else command


def _was_declared_not_applied(receipt: Receipt) -> bool:
    is_reopened_undo = receipt.undoes is not None and receipt.reopened_at is not None  # Only a resolution reopens it.
    return is_reopened_undo or any(attempt.cleared_by for attempt in receipt.attempts)
