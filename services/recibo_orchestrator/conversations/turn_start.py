"""Selects the checkpoint that a turn of the Agent Server API starts from, and the effects that its state omits."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import from_json

from recibo_contracts.errors import Conflict
from recibo_contracts.turn_options import StateCommand, TurnOptions
from recibo_orchestrator.conversations.continuation import HeadStore
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.branches import Ancestry, find_thread_head
from recibo_platform.engine.executions.failed_turns import FailedTurn, FailedTurns, TurnCall, load_failed_turns


@dataclass(frozen=True)
class TurnStart:
    """What the root graph must do with the checkpoint of another turn, before it writes its own first checkpoint."""

    interrupted_turn: FailedTurn | None = None
    """For a turn with an input, the turn whose pending tool calls must be answered."""
    keeps_finished_writes: bool = True
    """False for a branch, which excludes the tasks that finished after its checkpoint."""
    unreported_calls: Sequence[TurnCall] = ()
    command: StateCommand | None = None
    """Set if the graph continues without an input."""
    conversation_calls: Sequence[TurnCall] = ()
    """All outstanding calls of the conversation, if an update could remove their results from the state."""


@dataclass(frozen=True)
class LoadedTurn:
    start: TurnStart | None
    """None if the execution already has a checkpoint to resume from."""
    turns: FailedTurns
    reflected_ids: set[str]
    """The calls that the graph has passed, and does not request again unless a model repeats one."""
    has_new_inherited_calls: bool = False


async def load_turn(
    database: Session,
    execution: ExecutionControl,
    checkpointer: HeadStore,
    options: TurnOptions,
    command: StateCommand | None,
    *,
    is_first_run: bool,
) -> LoadedTurn:
    """Point `checkpointer` at the checkpoint to start or resume from, and load the effects that the turn may reuse."""
    conversation_id, has_input = execution.conversation_id, options.kind == "input"
    if not is_first_run and (head_id := checkpointer.heads.get("")):
        ancestry = await Ancestry.load(database, conversation_id, head_id)
        # A state update is not resumed, because it is idempotent only from its first superstep.
        if ancestry.checkpoints[0].execution_id == execution.id and not ancestry.checkpoints[0].is_state_update:
            turns = await load_failed_turns(database, execution.id)
            return LoadedTurn(None, turns, set() if has_input else ancestry.find_reflected_ids(turns.calls))

    head = await find_thread_head(database, conversation_id, last_id=execution.id, excluded_id=execution.id)
    head_id = head and head.checkpoint_id
    base_id = options.checkpoint_id or head_id
    is_branch = base_id != head_id
    ancestry = await Ancestry.load(database, conversation_id, base_id)
    if is_branch or not has_input:
        await ancestry.check_can_branch(database, conversation_id)
    await queries.branches.set_turn_base(
        database,
        base_turn=ancestry.base_turn,
        is_state_update=options.kind == "update",
        continued_ids=[] if has_input else ancestry.list_unfinished_execution_ids(),
        id=execution.id,
        token=execution.token,
    )
    checkpointer.replace_heads(await _find_heads(checkpointer, conversation_id, ancestry))
    turns = await load_failed_turns(database, execution.id)
    reflected_ids = ancestry.find_reflected_ids(turns.calls)
    omitted_calls = [call for call in turns.outstanding_calls if call.receipt.id not in reflected_ids]
    undone_calls = [call for call in turns.calls if call.row.undo_state and call.receipt.id in reflected_ids]
    if undone_calls and not has_input:
        raise Conflict(
            f"The effect '{undone_calls[0].receipt.name}' from before that checkpoint has been undone. "
            "Send a new input, or run from an earlier checkpoint."
        )
    inherited_ids = [call.receipt.id for call in omitted_calls if is_branch or options.kind == "command"]
    if inherited_ids:
        await queries.branches.set_inherited_calls(
            database, call_ids=inherited_ids, id=execution.id, token=execution.token
        )

    if has_input:
        start = _build_input_start(ancestry, turns, [*undone_calls, *omitted_calls], is_branch=is_branch)
        return LoadedTurn(start, turns, set(), bool(inherited_ids))
    is_update = options.kind == "update" or bool(command and command.update)
    all_turns = await load_failed_turns(database, execution.id, includes_all=True) if is_update else None
    start = TurnStart(None, False, omitted_calls, command, all_turns.outstanding_calls if all_turns else ())
    return LoadedTurn(start, turns, reflected_ids, bool(inherited_ids))


def _build_input_start(
    ancestry: Ancestry, turns: FailedTurns, omitted_calls: list[TurnCall], *, is_branch: bool
) -> TurnStart:
    base = ancestry.checkpoints[0] if ancestry.checkpoints else None
    if base is None or base.is_turn_end:
        return TurnStart(None, False, omitted_calls)
    if is_branch or base.is_state_update:
        return TurnStart(FailedTurn({"": base.id}, omitted_calls, is_abandoned=True), False, omitted_calls)
    turn = FailedTurn({"": base.id}, [call for call in turns.calls if call.row.turn == base.turn])
    return TurnStart(turn, True, [call for call in omitted_calls if call.row.turn != base.turn])


async def _find_heads(checkpointer: HeadStore, conversation_id: str, ancestry: Ancestry) -> dict[str, str]:
    """Return the root's head, and the head that each `checkpointer=True` subgraph had at that checkpoint."""
    if not ancestry.checkpoints:
        return {}
    base, last = ancestry.checkpoints[0], ancestry.checkpoints[-1]
    finished_steps = {row.parent_id for row in ancestry.checkpoints if row.source == "loop"}
    earlier_heads = from_json(last.heads) if last.is_turn_end and last.heads else {}
    heads = {"": base.id}
    for namespace, head in from_json(base.heads or "{}").items():
        while namespace and head and head != earlier_heads.get(namespace):
            location = {"thread_id": conversation_id, "checkpoint_ns": namespace, "checkpoint_id": head}
            saved = await checkpointer.aget_tuple({"configurable": location})
            if saved and saved.metadata.get("parents", {}).get("") in finished_steps:
                break
            head = saved and saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
        if namespace and head:
            heads[namespace] = head
    return heads
