"""Decides how a run continues its thread: with an input, from a checkpoint, with a command, or by resuming."""

from dataclasses import dataclass
from typing import Any

from recibo_api.agent_server.interrupts import is_answer_map
from recibo_api.agent_server.runs.models import Command, RunRequest
from recibo_api.agent_server.state import edits
from recibo_api.agent_server.state.models import parse_command
from recibo_api.agent_server.threads.resolver import Thread
from recibo_api.auth.interrupt_access import build_interrupt_role_error, can_answer_interrupts
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.turn_options import Amendment, Breakpoints, StateCommand, TurnOptions
from recibo_platform.engine.executions.branches import Ancestry, find_thread_head


@dataclass(frozen=True)
class NewTurn:
    """The run starts an execution."""

    input: Any
    options: TurnOptions


@dataclass(frozen=True)
class Resumption:
    """The run answers questions of the thread's waiting execution."""

    waiting: edits.WaitingExecution | None
    """None if that execution has no question of its own."""
    amendment: Amendment | None


async def plan_run(
    dependencies: ApiDependencies, principal: Principal, thread: Thread | None, flow: str, request: RunRequest
) -> NewTurn | Resumption:
    """Check what `request` does to the state of `thread`, which is None for a stateless run. Nothing is written."""
    database, fields = dependencies.database, request.command or Command()
    command = parse_command(fields.update, fields.goto, fields.resume)
    breakpoints = Breakpoints(before=_list_nodes(request.interrupt_before), after=_list_nodes(request.interrupt_after))
    checkpoint_id = request.root_checkpoint_id
    await edits.validate_node_names(
        database, flow, [*breakpoints.before, *breakpoints.after, *edits.list_goto_nodes(command)]
    )
    is_edit, has_command = bool(command.update or command.goto), command != StateCommand()
    if is_edit:
        await edits.authorize_edit(principal, thread, flow)
    has_input = request.input is not None and not has_command  # As in LangGraph, a command takes precedence.
    if has_input and checkpoint_id is None:
        return NewTurn(request.input, TurnOptions(breakpoints=breakpoints))
    if thread is None:
        if checkpoint_id or command.resume is not None:
            raise InvalidPayload("A stateless run has no checkpoint, and no interrupt to resume. Use a thread.")
        kind_options = TurnOptions(kind="command" if is_edit else "input", breakpoints=breakpoints, is_edit=is_edit)
        return NewTurn(command.model_dump() if is_edit else None, kind_options)

    head = await find_thread_head(database, thread.conversation_id)
    is_at_head = checkpoint_id in (None, head and head.checkpoint_id)
    if not is_at_head:
        ancestry = await Ancestry.load(database, thread.conversation_id, checkpoint_id)
        await ancestry.check_can_branch(database, thread.conversation_id)
    if has_input or not (head or has_command):
        return NewTurn(request.input, TurnOptions(checkpoint_id=checkpoint_id, breakpoints=breakpoints))

    waiting = await edits.find_waiting_execution(database, thread.conversation_id)
    if waiting and is_edit:
        edits.check_can_skip_questions(principal, flow, waiting)
    is_at_breakpoint = bool(waiting and waiting.breakpoint_ids)
    has_answer = command.resume is not None and not (head and head.is_state_update)
    if is_at_head and (has_answer or is_at_breakpoint):
        amendment = Amendment(command=command.model_copy(update={"resume": None}), breakpoints=breakpoints)
        return Resumption(waiting, amendment if is_at_breakpoint or amendment != Amendment() else None)
    if waiting and is_at_head:
        await edits.check_can_replace(database, waiting)
    may_resume = can_answer_interrupts(principal.resolve_roles((flow,)))
    if command.resume is not None:
        if not may_resume:
            raise build_interrupt_role_error(principal)
        command = command.model_copy(update={"resume": _get_single_answer(command.resume)})
    options = TurnOptions(
        kind="command",
        checkpoint_id=checkpoint_id,
        breakpoints=breakpoints,
        skips_breakpoint=may_resume,
        is_edit=is_edit,
    )
    return NewTurn(command.model_dump(), options)


def _list_nodes(names: str | list[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _get_single_answer(resume: Any) -> Any:
    """A new execution's interrupts have new ids, so the answer goes to the first `interrupt()` that it reaches."""
    if not is_answer_map(resume):
        return resume
    if len(resume) > 1:
        raise InvalidPayload(
            "The interrupts with these ids are not waiting. Run without an input, which raises them again, and then "
            "answer them."
        )
    return next(iter(resume.values()))
