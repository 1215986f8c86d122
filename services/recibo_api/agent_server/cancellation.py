"""Cancels the executions behind runs. A cancellation deletes no receipt."""

import contextlib
from collections.abc import Sequence
from typing import Literal

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.authorization import Grant
from recibo_api.auth.roles import OPERATOR_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Forbidden
from recibo_platform.database.queries.runs import UnfinishedExecutionRow

StopAction = Literal["interrupt", "rollback"]


def check_may_stop(principal: Principal, grant: Grant, executions: Sequence[UnfinishedExecutionRow]) -> None:
    """Raise `Forbidden` unless `principal` may cancel all of `executions`, in a thread for which it has `grant`."""
    for execution in executions:
        if get_scope(principal, OPERATOR_ROLES).includes_execution(execution):
            continue
        if not (grant.is_from_handler or principal.name in (execution.requested_by, execution.requested_via)):
            reason = "has another requester"
        elif execution.undoes:
            reason = "has effects that a cancellation would undo"
        elif execution.attention:
            reason = "needs attention"
        else:
            continue
        raise Forbidden(f"Execution {execution.id} {reason}. Cancelling it needs the role operator.")


async def stop_executions(
    dependencies: ApiDependencies,
    principal: Principal,
    executions: Sequence[UnfinishedExecutionRow],
    action: StopAction,
) -> None:
    """Stop the latest first, so that no queued one starts in between."""
    for execution in reversed(executions):
        with contextlib.suppress(Conflict):  # It has ended meanwhile.
            await stop_execution(dependencies, principal, execution.id, action)


async def stop_execution(
    dependencies: ApiDependencies, principal: Principal, execution_id: str, action: StopAction
) -> None:
    """Cancel an execution without any access check. Raise `Conflict` if it has completed or failed."""
    await dependencies.execution_service.cancel_execution(execution_id, principal, is_rollback=action == "rollback")
