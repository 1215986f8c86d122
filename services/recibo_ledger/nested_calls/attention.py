"""The reasons for which the ledger stops an execution because of a specialist's request."""

from collections.abc import Sequence

from recibo_contracts.calls.models import Receipt
from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import get_execution_id
from recibo_contracts.nested_calls import NestedCall
from recibo_platform.engine.calls.attention_actions import list_divergence_actions, list_fork_actions
from recibo_platform.engine.calls.call_formatting import format_call, format_input


def build_divergence_attention(
    parent: Receipt, recorded_calls: Sequence[Receipt], first_input: bytes, blocked: NestedCall | None
) -> Attention:
    """`first_input` is the input of the first of `recorded_calls`. `blocked` is None if the handler returned."""
    execution_id, first = get_execution_id(parent.id), recorded_calls[0]
    actual_behavior = "it returned"
    if blocked:
        preview = format_input(blocked.input.encode()) if blocked.input else f"an input of {blocked.input_size:,} bytes"
        actual_behavior = f"a new request for '{blocked.name}' is blocked, with {preview}"
    edit_note = ", as an approver edited it" if first.revision else ""
    return Attention.from_actions(
        reason="diverged",
        message=f"The specialist '{parent.name}' ran again and didn't request its recorded {first.kind}, "
        f"{format_call(first.name, first_input)} (call {first.id}{edit_note}); {actual_behavior}. If its code, prompt "
        "or framework has changed, restore the earlier version until this execution ends. Otherwise, check whether "
        "the input depends on a value that differs between runs, such as the time or a random id.",
        actions=list_divergence_actions(execution_id, "specialist"),
        calls=tuple(receipt.id for receipt in recorded_calls),
    )


def build_invalid_result_attention(parent: Receipt, nested: Receipt, validation_message: str) -> Attention:
    command = f"recibo retry {get_execution_id(parent.id)}"
    return Attention.from_actions(
        reason="contract_changed",
        message=f"'{nested.name}' has completed, but its result doesn't fit the type that the specialist "
        f"'{parent.name}' declares. {validation_message}",
        actions=[Action(description="Make the type accept the recorded result, then", command=command)],
        calls=(nested.id,),
    )


def build_repeat_attention(parent: Receipt, new_call: Receipt, earlier_call_id: str) -> Attention:
    execution_id = get_execution_id(parent.id)
    return Attention.from_actions(
        reason="repeated",
        message=f"The specialist '{parent.name}' requests '{new_call.name}' with the same input again, as a retry loop "
        f"would. The earlier request is call {earlier_call_id}. The new request has not been sent. To prevent this in "
        f"new executions, move the request out of the loop, give '{new_call.name}' a business key, or declare it with "
        "repeatable=True if each request is a new effect.",
        actions=[
            Action(
                description="To return the earlier result and send nothing",
                command=f"recibo retry {execution_id} --reuse",
            ),
            Action(description="To apply it again", command=f"recibo retry {execution_id} --release"),
        ],
        calls=(earlier_call_id,),
        held_call=new_call.id,
    )


def build_changed_retry_attention(
    parent: Receipt, effect_name: str, input: bytes, earlier_call_ids: Sequence[str]
) -> Attention:
    execution_id = get_execution_id(parent.id)
    return Attention.from_actions(
        reason="diverged",
        message=f"The specialist '{parent.name}' got the same task as in a delegation that failed or was cancelled, "
        f"and requests '{effect_name}' with another input than in call {earlier_call_ids[0]}. The new request has not "
        f"been sent: {format_call(effect_name, input)}.",
        actions=[
            Action(description="To apply it as well", command=f"recibo retry {execution_id} --release"),
            Action(description="To end here", command=f"recibo cancel {execution_id}"),
        ],
        calls=tuple(earlier_call_ids),
    )


def build_fork_attention(
    parent: Receipt, effect_name: str, input: bytes, inherited_call_ids: Sequence[str]
) -> Attention:
    execution_id = get_execution_id(parent.id)
    return Attention.from_actions(
        reason="forked",
        message=f"In this fork, the specialist '{parent.name}' requests {format_call(effect_name, input)}. "
        f"Before the fork, call {inherited_call_ids[0]} ran with another input, and its result can't be reused for "
        "this request.",
        actions=list_fork_actions(execution_id, effect_name),
        calls=tuple(inherited_call_ids),
    )
