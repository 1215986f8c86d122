"""Makes the state of a failed or cancelled turn a valid starting point for the conversation's next execution."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Overwrite

from recibo_contracts.graph_compatibility import SEND_CHANNEL, is_trigger
from recibo_orchestrator.conversations.turn_messages import build_closing_messages
from recibo_platform.engine.executions.failed_turns import FailedTurn
from recibo_platform.observability.logging import log

type Channels = MutableMapping[str, BaseChannel[Any, Any, Any]]


class HeadStore(Protocol):
    """The part of `BufferedCheckpointer` that selects the checkpoint from which each namespace resumes."""

    @property
    def heads(self) -> Mapping[str, str]: ...

    def restore_head(self, namespace: str, checkpoint_id: str) -> None: ...

    def replace_heads(self, heads: Mapping[str, str]) -> None: ...

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None: ...


def is_scheduling_channel(name: str) -> bool:
    """Return whether the channel holds pending nodes, arrivals at a join, or Sends."""
    return is_trigger(name) or name == SEND_CHANNEL


async def restore_turn_heads(checkpointer: HeadStore, conversation_id: str, turn: FailedTurn) -> None:
    """Point `checkpointer` at the checkpoints of `turn`.

    A `checkpointer=True` subgraph that ran in the interrupted step may have stopped midway. It keeps the head that it
    had after the last completed turn.
    """
    for namespace, head in turn.heads.items():
        if namespace and head != checkpointer.heads.get(namespace):
            config: RunnableConfig = {
                "configurable": {"thread_id": conversation_id, "checkpoint_ns": namespace, "checkpoint_id": head}
            }
            checkpoint = await checkpointer.aget_tuple(config)
            if checkpoint is None or checkpoint.metadata.get("parents", {}).get("") == turn.heads[""]:
                continue
        checkpointer.restore_head(namespace, head)


def close_turn(turn: FailedTurn, channels: Channels, finished_writes: Iterable[tuple[str, Any]]) -> set[str]:
    """Apply the writes of the tasks that finished in the interrupted step, and close each message history.

    Returns the names of the channels that changed.
    """
    values_by_channel = defaultdict(list)
    for name, value in finished_writes:
        if name in channels and not is_scheduling_channel(name):
            values_by_channel[name].append(value)
    changed = {name for name, values in values_by_channel.items() if _update_channel(channels, name, values)}
    for name, channel in list(channels.items()):
        if channel.is_available() and (messages := build_closing_messages(turn, history := channel.get())):
            changed |= {name} if replace_history(channels, name, [*history, *messages]) else set()
    return changed


def replace_history(channels: Channels, name: str, history: list[Any]) -> bool:
    """Set the channel `name` to `history` without its reducer, and return whether it changed."""
    has_reducer = isinstance(channels[name], BinaryOperatorAggregate | DeltaChannel)
    return _update_channel(channels, name, [Overwrite(history) if has_reducer else history])


def _update_channel(channels: Channels, name: str, values: list[Any]) -> bool:
    """Apply `values` to the channel `name`, and return whether it changed.

    The values may have caused the turn's failure. An error here would fail every later turn too, so they are dropped.
    """
    channel = channels[name].copy()
    try:
        is_changed = channel.update(values)
    except Exception as error:
        log.warning("dropped a failed turn's update of a channel", channel=name, error_type=type(error).__name__)
        return False
    channels[name] = channel
    return is_changed
