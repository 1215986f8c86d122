"""Carries a source's position in its conversation over to a fork, which has a conversation of its own."""

from pydantic_core import to_json

from recibo_contracts.serialization.exact_json import encode_exactly, parse_json
from recibo_contracts.turn_options import TurnOptions
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.branches import Ancestry
from recibo_platform.engine.executions.failed_turns import load_failed_turns


def build_fork_context(source_context: bytes, *, has_changed_input: bool) -> tuple[bytes, TurnOptions]:
    """Return the fork's stored context and its turn options, which select no checkpoint.

    With the source's `checkpoint_id`, the orchestrator would start the fork as a branch of its own conversation.
    """
    context = parse_json(source_context or b"{}")
    if not (config := context.get("config")):
        return source_context, TurnOptions()
    source_options = TurnOptions.model_validate(config.get("turn", {}))
    options = TurnOptions(
        kind="input" if has_changed_input else source_options.kind, breakpoints=source_options.breakpoints
    )
    config["turn"] = options.model_dump(mode="json")
    return encode_exactly(context, to_json), options


async def list_earlier_turn_call_ids(
    session: Session, origin: queries.versions.FamilyMemberRow, options: TurnOptions
) -> list[str]:
    """Return the effects and children of failed turns and abandoned branches that `origin` must not repeat."""
    turns = await load_failed_turns(session, origin.id)
    reflected_ids: set[str] = set()
    if turns.outstanding_calls and options.kind != "input":  # A continued graph has already passed some of them.
        for checkpoint in await queries.versions.list_checkpoints(session, id=origin.id, after=-2, limit=1):
            ancestry = await Ancestry.load(session, origin.conversation_id, checkpoint.id)
            reflected_ids = ancestry.find_reflected_ids(turns.calls)
    return [call.receipt.id for call in turns.outstanding_calls if call.receipt.id not in reflected_ids]
