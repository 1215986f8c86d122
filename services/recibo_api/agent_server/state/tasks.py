"""Derives the pending tasks of a checkpoint without the graph's code, with the ids that LangGraph gives them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from recibo_contracts.graph_compatibility import (
    SEND_CHANNEL,
    GraphSignature,
    get_triggered_node,
    is_trigger,
    is_trigger_ready,
)

_PULL, _PUSH = "__pregel_pull", "__pregel_push"


class PendingTask(NamedTuple):
    id: str
    name: str
    path: tuple[str | int, ...]
    namespace: str
    """The namespace of a subgraph that the task runs."""


def list_pending_tasks(
    checkpoint: Mapping[str, Any], step: int, namespace: str, values: Mapping[str, Any], signature: GraphSignature
) -> list[PendingTask]:
    """`values` are those of all channels. `signature` is empty for a subgraph, whose channels name its nodes."""

    def create_task(name: str, path: tuple[str | int, ...], *id_parts: str) -> PendingTask:
        node_namespace = f"{namespace}|{name}" if namespace else name
        text = "".join((node_namespace, str(step + 1), name, *id_parts))
        digest = xxhash.xxh3_128_hexdigest(bytes.fromhex(checkpoint["id"].replace("-", "")) + text.encode())
        task_id = f"{digest[:8]}-{digest[8:12]}-{digest[12:16]}-{digest[16:20]}-{digest[20:]}"
        return PendingTask(task_id, name, path, f"{node_namespace}:{task_id}")

    versions, seen = checkpoint["channel_versions"], checkpoint["versions_seen"]
    # `decode_checkpoint_value` reduces a Send to the name of its node.
    tasks = [
        create_task(name, (_PUSH, index), _PUSH, str(index))
        for index, name in enumerate(values.get(SEND_CHANNEL) or ())
    ]
    for name, triggers in sorted(_iterate_triggers(versions, signature)):
        if any(
            trigger in values
            and is_trigger_ready(trigger, values[trigger])
            and str(versions.get(trigger, "")) > str(seen.get(name, {}).get(trigger, ""))
            for trigger in triggers
        ):
            tasks.append(create_task(name, (_PULL, name), _PULL, *triggers))
    return tasks


def _iterate_triggers(versions: Mapping[str, Any], signature: GraphSignature) -> Iterator[tuple[str, tuple[str, ...]]]:
    yield from ((name, node.triggers) for name, node in signature.items())
    channels = [] if signature else sorted(filter(is_trigger, versions))
    for name in set(map(get_triggered_node, channels)):
        triggers = {channel for channel in channels if get_triggered_node(channel) == name}
        yield name, tuple(sorted(triggers if name in triggers else {*triggers, f"branch:to:{name}"}))
