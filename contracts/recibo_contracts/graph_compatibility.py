"""Checks whether an execution can continue on another version of its graph, using only the two graphs' signatures."""

from collections.abc import Collection
from typing import Any

from recibo_contracts.errors import FrozenModel

SEND_CHANNEL = "__pregel_tasks"
PENDING_METADATA_KEY = "recibo_pending"
"""The key of a root checkpoint's metadata that lists the trigger channels with a value."""
WAITING_METADATA_KEY = "recibo_waiting"
"""The pending channels that don't trigger their node yet: incomplete joins and deferred nodes. Omitted if empty."""
RECOVERED_METADATA_KEY = "recibo_recovered"
"""The nodes of the step before the checkpoint whose exception an error handler handled. Omitted if empty."""


class NodeSignature(FrozenModel):
    """The properties of a node that must not change while the node is pending."""

    triggers: tuple[str, ...]
    """The channels that trigger the node. They are hashed into its task ids, and so into its call ids."""
    inside: str
    """A digest of the signatures of the node's subgraphs, and of whether the node is deferred."""


GraphSignature = dict[str, NodeSignature]


def is_trigger(channel: str) -> bool:
    return channel.startswith(("branch:to:", "join:")) or channel == "__start__"


def is_state_channel(name: str) -> bool:
    return not (is_trigger(name) or name.startswith("__"))


def is_trigger_ready(channel: str, value: Any) -> bool:
    """A deferred node's channel pairs its value with whether the other nodes have finished."""
    if channel == "__start__":
        return True
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], bool):
        return value[1] and is_trigger_ready(channel, value[0])
    return not channel.startswith("join:") or len(value) > channel.split(":")[1].count("+")


def get_triggered_node(channel: str) -> str:
    return channel.rpartition(":")[2]


def find_incompatibility(
    old: GraphSignature, new: GraphSignature, pending_channels: Collection[str], executed_nodes: Collection[str]
) -> str | None:
    """Return why an execution cannot move from the graph `old` to the graph `new`, or `None` if it can.

    Args:
        old: The signature of the graph that the execution runs on.
        new: The signature of the target graph.
        pending_channels: The channels that have a value in the latest checkpoint.
        executed_nodes: The nodes that have already run.
    """
    pending_nodes = (
        old.keys()
        if SEND_CHANNEL in pending_channels
        else sorted({get_triggered_node(name) for name in pending_channels if is_trigger(name)})
    )
    for name in pending_nodes:
        if name not in new:
            return f"its pending node '{name}' is not in that graph"
        if name in old and old[name].triggers != new[name].triggers:
            return f"the joins into its pending node '{name}' have changed"
        if name in old and old[name].inside != new[name].inside:
            return f"its pending node '{name}' has another subgraph, or is deferred in only one of the two"
    old_triggers = {trigger for node in old.values() for trigger in node.triggers}
    for name, node in new.items():
        for join in (
            trigger for trigger in node.triggers if trigger.startswith("join:") and trigger not in old_triggers
        ):
            if executed_sources := sorted(set(join.split(":")[1].split("+")) & set(executed_nodes)):
                return f"'{name}' would wait for '{executed_sources[0]}', which has already run"
    return None
