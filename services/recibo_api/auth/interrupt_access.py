"""Decides who answers a plain `interrupt()` or a breakpoint. An approval and an `ask` name their own roles."""

from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.roles import STARTER_ROLES, THREAD_RESPONDER_ROLES
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME

INTERRUPT_CALL_NAMES = ("interrupt", BREAKPOINT_CALL_NAME)


def can_answer_interrupts(principal: Principal) -> bool:
    """`principal` has its roles for the flow. For a project's user, the `threads.create_run` handler has decided."""
    return isinstance(principal, ProjectUser) or (
        principal.has_any_role(STARTER_ROLES) and principal.has_any_role(THREAD_RESPONDER_ROLES)
    )


def build_interrupt_role_error(principal: Principal) -> Forbidden:
    return Forbidden(
        f"Answering needs the role operator, which {principal.name} lacks. A starter can answer the interrupts of its "
        "own executions if it also has the role thread-responder."
    )


def add_interrupt_roles(principal: Principal, kind: str, name: str, roles: tuple[str, ...]) -> Principal:
    """Return the principal that answers a question with `roles`. The caller has checked access to its execution."""
    if kind != "question" or name not in INTERRUPT_CALL_NAMES or principal.has_any_role(roles):
        return principal
    if not can_answer_interrupts(principal):
        raise build_interrupt_role_error(principal)
    return principal.model_copy(update={"roles": (*principal.roles, *roles)})
