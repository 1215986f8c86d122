"""The checks and the records that every change of a thread's state shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recibo_api.agent_server.threads.resolver import Thread, build_missing_thread_error
from recibo_api.auth.access_control import require_flow_role
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.auth.interrupt_access import INTERRUPT_CALL_NAMES
from recibo_api.auth.roles import THREAD_EDITOR_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls import approvals
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Failure, Forbidden, InvalidPayload
from recibo_contracts.ids import suggest_name
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME, StateCommand
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.receipts import parse_receipt
from recibo_platform.engine.executions.branches import find_thread_head
from recibo_platform.engine.executions.version_migration import parse_signature

_SPECIAL_NODES = ("*", "__end__", "__input__", "__copy__")


@dataclass(frozen=True)
class WaitingExecution:
    """The execution at a thread's head, if it waits for an answer or an approval."""

    id: str
    checkpoint_id: str
    questions: list[queries.branches.OpenCallTaskRow]

    @property
    def breakpoint_ids(self) -> list[str]:
        return [
            call.id for call in self.questions if call.wait_reason == "answer" and call.name == BREAKPOINT_CALL_NAME
        ]


async def find_waiting_execution(session: Session, conversation_id: str) -> WaitingExecution | None:
    head = await find_thread_head(session, conversation_id)
    if head is None or head.status != "running":
        return None
    calls = await queries.branches.list_open_call_tasks(session, id=head.execution_id)
    questions = [call for call in calls if call.wait_reason in ("answer", "approval")]
    return WaitingExecution(head.execution_id, head.checkpoint_id, questions) if questions else None


async def authorize_edit(principal: Principal, thread: Thread | None, flow: str) -> Grant:
    """Raise `Forbidden` unless `principal` may write any state and skip any node, which includes an `interrupt()`."""
    value: dict[str, Any] = {"thread_id": thread and thread.thread_id, "metadata": {}}
    grant = await authorize(principal, "threads", "update", value)
    if not grant.is_from_handler:
        require_flow_role(principal, THREAD_EDITOR_ROLES, flow)
    elif thread and not grant.matches(thread.metadata):
        raise build_missing_thread_error(thread.thread_id)
    return grant


def check_can_skip_questions(principal: Principal, flow: str, waiting: WaitingExecution) -> None:
    """An edit could route around an `ask`, so it needs that question's role. The ledger enforces an approval."""
    for call in waiting.questions:
        if call.wait_reason == "answer" and call.name not in INTERRUPT_CALL_NAMES:
            roles = approvals.get_allowed_roles(parse_receipt(call.receipt, call.id))
            if not principal.resolve_roles((flow,)).has_any_role(roles):
                raise Forbidden(
                    f"The thread waits for the question {call.id}. Changing its state needs the role "
                    f"{' or '.join(roles)}, which {principal.name} lacks."
                )


async def check_can_replace(session: Session, waiting: WaitingExecution) -> None:
    """Raise `Conflict` if ending `waiting` would undo an effect that the updated state still contains."""
    (row,) = await queries.undo.check_pending_undo(session, id=waiting.id)
    if row.has_pending_undo:
        raise Conflict(
            f"Execution {waiting.id} has applied an effect with an undo, which replacing it would run. "
            "Send the update with `command.resume`, or cancel the run."
        )


async def end_replaced_execution(
    dependencies: ApiDependencies, principal: Principal, waiting: WaitingExecution, successor_id: str
) -> None:
    """Cancel `waiting`, which withdraws its questions and approvals. Its successor asks again if it needs them."""
    cause = Failure(category="cancelled", message=f"Replaced by {principal.name} with execution {successor_id}.")
    try:
        await dependencies.execution_service.cancel_execution(waiting.id, principal, cause)
    except Conflict:  # It was answered meanwhile and has ended, so the successor follows it as any turn does.
        return


async def validate_node_names(session: Session, flow: str, names: Iterable[str]) -> None:
    """Raise `InvalidPayload` for a name that the flow's graph lacks, which LangGraph would often ignore."""
    if not (names := [name for name in names if name not in _SPECIAL_NODES]):
        return
    for row in await queries.branches.get_flow_signature(session, flow=flow):
        nodes = parse_signature(row.signature)
        if unknown := next((name for name in names if name not in nodes), None):
            raise InvalidPayload(f"The graph '{flow}' has no node {unknown!r}. {suggest_name(unknown, nodes)}")


def list_goto_nodes(command: StateCommand) -> list[str]:
    return [target if isinstance(target, str) else target.node for target in command.goto]
