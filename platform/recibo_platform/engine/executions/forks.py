"""Starts a new execution from a checkpoint of another execution.

An execution and its forks are a family, whose members share their effects. One member runs at a time, so a new fork can
inherit every effect that the others have applied.
"""

import dataclasses

from pydantic_core import from_json, to_json

from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload, NotFound
from recibo_contracts.ids import get_execution_id
from recibo_contracts.turn_options import Amendment, StateCommand, TurnOptions
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import CallService, parse_receipt
from recibo_platform.engine.executions.amendments import insert_amendment
from recibo_platform.engine.executions.execution_service import FIRST_TURN_COLUMNS, ExecutionRequest, ExecutionService
from recibo_platform.engine.executions.fork_turns import build_fork_context, list_earlier_turn_call_ids
from recibo_platform.engine.executions.lineage_lock import lock_lineage
from recibo_platform.engine.executions.retry_targets import check_child_fork
from recibo_platform.engine.executions.timeline import lock_with_version, record_event
from recibo_platform.engine.executions.version_migration import fetch_checkpoint_position, find_incompatibility_at

_INPUT_CHANNEL = "__start__"


def _create_repeat_effects_error(summary: str) -> Conflict:
    message = f"{summary} To apply its effects again, fork it with `repeat_effects`."
    return Conflict(message).with_problem_members(code="repeat_effects_required", summary=summary)


async def fork_execution(
    call_service: CallService,
    executions: ExecutionService,
    source_id: str,
    options: http.Fork,
    request: ExecutionRequest,
    input: bytes | None = None,
) -> bool:
    """Start a fork with the id, caller and idempotency key of `request`. Return False if that key was used before.

    `input` is the validated form of `options.input`, if that is set.
    """
    async with call_service.database.transaction() as session:
        origin = await _lock_family(session, source_id)
        source = await lock_with_version(session, source_id)
        if not options.repeat_effects:
            await check_child_fork(session, source_id)
        checkpoint_id = options.checkpoint_id or await _find_input_checkpoint(session, source_id)
        position = await fetch_checkpoint_position(session, source_id, source.conversation_id, checkpoint_id)
        if position is None:
            raise NotFound(f"Execution {source_id} has no checkpoint {checkpoint_id!r}.")
        if from_json(source.heads).keys() - {""}:
            raise Conflict(f"Execution {source_id} has a subgraph with checkpointer=True, whose history isn't stored.")
        if options.state and _INPUT_CHANNEL in position.pending:
            raise InvalidPayload("That checkpoint precedes the input, so pass `input` instead of `state`.")
        position = position._replace(written=[])
        if incompatibility := find_incompatibility_at(position, source.signature, source.signature):
            raise Conflict(f"That checkpoint is from an earlier version: {incompatibility}.")
        fingerprint = (
            source.fingerprint
            if find_incompatibility_at(position, source.signature, source.current_signature)
            else source.current_fingerprint
        )
        assert fingerprint is not None  # The flow of a started execution is registered.
        (source_input,) = await queries.orchestrator.get_execution_input(session, id=source_id)
        context, turn_options = build_fork_context(source_input.context, has_changed_input=bool(input))
        forked_by = request.requested_by
        forker_names = [name for name in (forked_by, request.requester_alternate_name) if name]
        detail = {"by": forked_by, "fork": request.id, "repeat_effects": options.repeat_effects}
        changes: dict[str, object] = {"has_changed_input": True} if input else {}
        changes |= {"changed_fields": list(options.state)} if options.state else {}
        request = dataclasses.replace(
            request,
            flow=source.flow,
            input=input or source_input.input,
            context=context,
            labels=from_json(source.labels),
            priority=source.priority,
            requested_by=source.requested_by,  # Otherwise the source's requester could approve the fork's effects.
            requested_via=source.requested_via,
            requester_display_name=source.requester_display_name,
            tenant=source.tenant,
            ancestor_flows=source.ancestor_flows,
        )
        if not await executions.insert_executions(session, [request], FIRST_TURN_COLUMNS):
            return False
        # A fork and its source continue from the same checkpoint, so a checkpoint id alone does not identify the
        # execution whose calls followed it.
        earlier_checkpoints = {
            (row.execution_id, row.id)
            for row in await queries.versions.copy_checkpoint_history(
                session,
                thread_id=source.conversation_id,
                checkpoint_id=checkpoint_id,
                # LangGraph resumes a head that has the execution's own id, and applies the input to any other.
                fork_id=source_id if input else request.id,
                fork_thread_id=request.stored_conversation_id,
                # A changed input gets a new checkpoint, which then has the step number of the one that it replaces.
                step_offset=-1 if input else 0,
            )
        }
        # A member may have been removed while `_lock_family` waited for its conversation's lock.
        family = await queries.versions.list_fork_family(session, origin=origin)
        inherited = await _list_inherited_calls(
            session, origin, family, earlier_checkpoints, turn_options, options.repeat_effects
        )
        relatives = [] if options.repeat_effects else family
        await queries.versions.link_fork(
            session,
            fork_id=request.id,
            source_id=source_id,
            checkpoint_id=checkpoint_id,
            fingerprint=fingerprint,
            inherited=inherited,
            origin=None if options.repeat_effects else origin,
            family_ids=[member.id for member in relatives],
            restores=sorted({time for member in relatives for time in member.restores or ()}) or None,
            # Whoever repeats or changes an effect counts as its requester, and so can't approve it.
            repeated_by=forker_names if options.repeat_effects or changes else None,
        )
        if options.state:
            await insert_amendment(
                session,
                Amendment(command=StateCommand(update=tuple(options.state.items()))),
                execution_id=request.id,
                conversation_id=request.stored_conversation_id,
                checkpoint_id=checkpoint_id,
                segment=0,
            )
        await record_event(session, source_id, "execution.forked", detail | changes)
        audit_detail = {"fork": request.id, "repeat_effects": options.repeat_effects}
        payloads = {"input": input} if input else {"update": to_json(options.state)} if options.state else None
        principal = Principal(name=forked_by, roles=())
        await record_action(session, "fork", principal, source_id, audit_detail, payloads=payloads)
    await executions.notify_started([request])
    return True


async def _find_input_checkpoint(session: Session, source_id: str) -> str:
    """Return the checkpoint that holds the input of the execution `source_id`."""
    rows = await queries.versions.list_checkpoints(session, id=source_id, after=-2, limit=1)
    if not (rows and _INPUT_CHANNEL in rows[0].pending):
        raise Conflict(
            f"Execution {source_id} has no checkpoint of its own input, so its input can't be changed. "
            "If it is a fork, change the input of the execution that it was forked from."
        )
    return rows[0].id


async def _lock_family(session: Session, source_id: str) -> str:
    """Lock the source's lineage and the conversations of its family, and return the id of the family's origin.

    The conversations' locks exclude a new turn and a removal.
    """
    links = await lock_lineage(session, source_id)
    origin = (links.origin if links else None) or source_id
    family = await queries.versions.list_fork_family(session, origin=origin)
    await queries.removal.lock_conversations(session, conversation_ids=[member.conversation_id for member in family])
    return origin


async def _list_inherited_calls(
    session: Session,
    origin: str,
    family: list[queries.versions.FamilyMemberRow],
    earlier_checkpoints: set[tuple[str, str]],
    turn_options: TurnOptions,
    repeat_effects: bool,
) -> list[str] | None:
    """Return the family's effects and child calls, except those that the checkpoint's state already reflects.

    The calls that the origin could have reused from earlier turns follow them.
    """
    member_ids = [member.id for member in family]
    rows = await queries.versions.list_family_effects(session, ids=member_ids)
    effects = [
        (parse_receipt(row.receipt, row.id), (get_execution_id(row.id), row.step) in earlier_checkpoints)
        for row in rows
    ]
    earlier_ids = {id for receipt, is_earlier in effects if is_earlier for id in (receipt.id, receipt.reused_call_id)}
    undone_ids = {receipt.undoes for receipt, _ in effects if receipt.undoes}
    if undone_ids & earlier_ids:
        raise Conflict("An effect from before that checkpoint has been undone. Fork from an earlier one.")
    if repeat_effects:
        return None
    if busy_id := next((member.id for member in family if member.is_busy), None):
        raise _create_repeat_effects_error(
            f"Execution {busy_id} may still apply effects. "
            "Wait until it has ended and its calls have settled, or cancel it."
        )
    if undone_ids:
        raise _create_repeat_effects_error("Effects after that checkpoint were applied and undone.")
    if deleted_ids := {
        origin,
        *(row.id for row in await queries.versions.list_recorded_forks(session, ids=member_ids)),
    } - set(member_ids):
        raise _create_repeat_effects_error(
            f"Execution {min(deleted_ids)}, which shares its effects, is no longer stored."
        )
    effect_ids = {receipt.id for receipt, _ in effects}
    family_call_ids = [
        receipt.id
        for receipt, _ in effects
        if receipt.id not in earlier_ids
        and receipt.reused_call_id not in effect_ids
        and (receipt.state == "completed" or (receipt.child and await _may_have_effects(session, receipt.child)))
    ]
    origin_member = next(member for member in family if member.id == origin)
    reused_ids = {receipt.reused_call_id for receipt, _ in effects if receipt.state == "completed"}
    earlier_turn_ids = await list_earlier_turn_call_ids(session, origin_member, turn_options)
    return family_call_ids + [id for id in earlier_turn_ids if id not in reused_ids]


async def _may_have_effects(session: Session, child_id: str) -> bool:
    """A fork may start a failed child again if that child applied nothing."""
    (row,) = await queries.debugging.check_tree_effects(session, id=child_id)
    return row.may_have_effects
