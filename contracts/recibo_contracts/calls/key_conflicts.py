"""Builds the messages of `key_conflict` errors. Models read them, so none may suggest another business key."""

from collections.abc import Sequence

from recibo_contracts.calls.models import Receipt
from recibo_contracts.ids import get_execution_id

_MAX_LISTED_CALLS = 8
"""Two lists of this length fit in `limits.MAX_MESSAGE_CHARS`."""
_NOT_SENT_ADVICE = "This request was not sent. Do not repeat it under another key."


def describe_other_input(owner: Receipt) -> str:
    """Describe the conflict with `owner`, which requested the effect with another input."""
    if owner.state == "completed":
        return f"This effect was already applied with another input, by call {owner.id}. {_NOT_SENT_ADVICE}"
    outcome = (
        "may already have been applied" if owner.may_have_side_effects else "has not been applied yet, but may still be"
    )
    return (
        f"This effect was already requested with another input, by call {owner.id}, and {outcome}. {_NOT_SENT_ADVICE}"
    )


def describe_missing_result(owner_id: str) -> str:
    return f"This effect was already applied, by call {owner_id}, whose result is no longer stored. {_NOT_SENT_ADVICE}"


def describe_undone_key(call_id: str, owner_id: str, undoable_ids: Sequence[str]) -> str:
    """Describe the conflict of `call_id` with the undone `owner_id`.

    `undoable_ids` are the calls of both executions that hold a business key, and are undone or can still be undone.
    """
    parts = [
        f"This effect was already applied, by call {owner_id}, and then undone. {_NOT_SENT_ADVICE}",
        f"To let it be applied again, an operator runs: recibo release-key {call_id}",
    ]
    introductions = {
        get_execution_id(owner_id): "That call's execution holds further keys, to release once their undos complete",
        get_execution_id(call_id): "If this execution fails, its effects are undone too, and these keys need a release",
    }
    for execution_id, introduction in introductions.items():
        call_ids = [
            undoable_id
            for undoable_id in undoable_ids
            if get_execution_id(undoable_id) == execution_id and undoable_id != owner_id
        ]
        commands = [f"recibo release-key {undoable_id}" for undoable_id in call_ids[:_MAX_LISTED_CALLS]]
        if len(call_ids) > _MAX_LISTED_CALLS:
            commands.append(f"and {len(call_ids) - _MAX_LISTED_CALLS} more: recibo show {execution_id}")
        if commands:
            parts.append(f"{introduction}: {' ; '.join(commands)}")
    return "\n".join(parts)
