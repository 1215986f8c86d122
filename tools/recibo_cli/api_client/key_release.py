"""Determines the operator's remaining steps after `recibo release-key`."""

from http import HTTPStatus

from recibo.client import Client
from recibo.errors import ApiError
from recibo_cli.api_client.queries import list_calls
from recibo_contracts.http import CallRecord, Execution
from recibo_contracts.ids import get_execution_id


def describe_next_steps(client: Client, released_call: CallRecord) -> list[str]:
    """Return lines that list the undone keys still to be released, and the command that continues the execution.

    The keys are those of two executions: that of `released_call`, and that of the call that holds its key.
    """
    call_execution = client.execution(released_call.execution_id)
    executions = [call_execution]
    if (
        released_call.key_holder
        and (owner_execution_id := get_execution_id(released_call.key_holder)) != released_call.execution_id
    ):
        try:
            executions.insert(0, client.execution(owner_execution_id))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # The owner's execution may have been erased or pruned.
                raise
    # The owner and each call that conflicted with it release the same key, so one of them is listed.
    calls_by_owner: dict[str, CallRecord] = {}
    for execution in executions:
        for call in list_calls(client, execution.execution_id):
            if call.key_undone:
                calls_by_owner.setdefault(call.key_holder or call.id, call)
    lines = ["Undone effects still hold these keys. Release them first:"] if calls_by_owner else []
    lines += [f"  recibo release-key {call.id}" for call in calls_by_owner.values()]
    lines += [
        f"Undos are still running, and their keys need a release too: recibo show {execution.execution_id} --follow"
        for execution in executions
        if execution.undo == "running"
    ]
    if _can_retry(client, call_execution):
        return [*lines, f"To continue the execution: recibo retry {call_execution.execution_id}"]
    if call_execution.parent_id and not call_execution.undo:
        return [*lines, f"The execution is a child. For its parent's next step: recibo show {call_execution.parent_id}"]
    return [*lines, "To apply the effect again, start a new execution."]


def _can_retry(client: Client, execution: Execution) -> bool:
    if execution.status != "failed" or execution.undo or execution.parent_id or execution.superseded:
        return False
    latest = client.executions(
        conversation_id=execution.conversation_id, tenant=execution.tenant, flow=execution.flow, limit=1
    ).items
    return [item.execution_id for item in latest] == [execution.execution_id]
