"""Validates the `release` and `reuse` options of a retry against the reason that the execution stopped."""

from recibo_contracts.calls.repeat_choices import encode_choice
from recibo_contracts.errors import Conflict, InvalidPayload
from recibo_contracts.http import Attention

_RELEASABLE_REASONS = ("diverged", "forked", "withdrawn")


def resolve_retry_options(
    execution_id: str, attention_json: str | None, release: bool, reuse: bool
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the elements to append to the execution's `released` column, and the detail of the timeline event."""
    if release and reuse:
        raise InvalidPayload("`release` applies the effect again and `reuse` sends nothing. Pass only one of them.")
    attention = Attention.model_validate_json(attention_json) if attention_json else None
    if attention and attention.held_call:
        if reuse:
            return [encode_choice("reuse", attention.held_call)], {"released": [], "reused": list(attention.calls)}
        if release:
            return [encode_choice("release", attention.held_call)], {"released": list(attention.calls)}
        raise Conflict(
            f"Execution {execution_id} requests an effect that was already applied, so a retry needs "
            f"`reuse` or `release`. {attention.next_step}"
        )
    if reuse:
        raise Conflict(
            f"Execution {execution_id} did not stop at a repeated request, so `reuse` does not apply. "
            f"`recibo show {execution_id}` prints the next step."
        )
    released = list(attention.calls) if release and attention and attention.reason in _RELEASABLE_REASONS else []
    return released, {"released": released}
