"""Applies `update_state` with the graph's own reducers and edges, as an execution that runs no node."""

from collections.abc import Sequence
from typing import Any

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import copy_checkpoint
from langgraph.pregel import Pregel
from langgraph.types import Command, Send
from langgraph.types import StateUpdate as GraphStateUpdate

from recibo._internal import runtime_protocol
from recibo_contracts.turn_options import StateCommand, StateUpdate, StateUpdates
from recibo_orchestrator.conversations.effect_notices import EffectEvidence, add_notices
from recibo_orchestrator.conversations.turn_start import TurnStart
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.private_api import DeltaSnapshot


def build_graph_command(command: StateCommand) -> Command[Any]:
    """Return the `update` and the `goto` of `command`."""
    targets = [target if isinstance(target, str) else Send(target.node, target.input) for target in command.goto]
    return Command(update=list(command.update) or None, goto=targets)


async def apply_state_updates(
    graph: Pregel[Any, Any, Any, Any],
    config: Any,
    checkpointer: BufferedCheckpointer,
    updates: StateUpdates,
    start: TurnStart,
) -> Any:
    """Write a checkpoint for each superstep, and return the graph's output at the last one."""
    evidence = EffectEvidence(_as_channel_values((await graph.aget_state(config)).values))
    for superstep in updates.supersteps:  # LangGraph passes the config's metadata only to the first of several.
        await apply_superstep(graph, config, superstep)
    state = (await graph.aget_state(config)).values
    values = _as_channel_values(state)
    calls = [*start.unreported_calls, *evidence.list_hidden_calls(values, start.conversation_calls)]
    if histories := add_notices(values, calls, precedes_input=False):
        await _replace_values(graph, config, checkpointer, histories)
    if isinstance(graph.output_channels, str):
        return state
    return {name: value for name, value in (values | histories).items() if name in graph.output_channels}


async def apply_superstep(graph: Pregel[Any, Any, Any, Any], config: Any, superstep: Sequence[StateUpdate]) -> None:
    # A conditional edge runs outside a graph task here, so no replay could repeat its durable calls.
    with runtime_protocol.current_runtime.set(None):
        await graph.abulk_update_state(config, [list(map(_convert_update, superstep))])


def _convert_update(update: StateUpdate) -> GraphStateUpdate:
    values: Any = build_graph_command(update.command) if update.command else update.values
    return GraphStateUpdate(values, update.as_node)


def _as_channel_values(state: Any) -> dict[str, Any]:
    return state if isinstance(state, dict) else {}


async def _replace_values(
    graph: Pregel[Any, Any, Any, Any], config: Any, checkpointer: BufferedCheckpointer, values: dict[str, Any]
) -> None:
    """Write the head checkpoint again with `values`. Another update would change its pending tasks."""
    saved = await checkpointer.aget_tuple(config)
    assert saved is not None
    checkpoint = copy_checkpoint(saved.checkpoint)
    version = checkpointer.get_next_version(max(checkpoint["channel_versions"].values(), default=None), None)
    for name, value in values.items():
        is_delta = isinstance(graph.channels[name], DeltaChannel)
        checkpoint["channel_values"][name] = DeltaSnapshot(value) if is_delta else value
        checkpoint["channel_versions"][name] = version
    parent_id = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
    parent_config = {**config, "configurable": {**config["configurable"], "checkpoint_id": parent_id}}
    await checkpointer.aput(parent_config, checkpoint, saved.metadata, dict.fromkeys(values, version))  # type: ignore[arg-type]
