"""Loads a page of checkpoints with their values, in a constant number of statements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from recibo_api.readers.checkpoint_decoder import CheckpointDecoder
from recibo_contracts.graph_compatibility import is_state_channel
from recibo_platform.database import queries
from recibo_platform.database.query import Session

_SINGLE_VALUE_CHANNELS = ("__root__", "__end__")
"""The channel of a state that is not a mapping, and that of an entrypoint's result."""


@dataclass(frozen=True)
class Checkpoint:
    row: queries.branches.ThreadCheckpointRow
    content: dict[str, Any]
    metadata: dict[str, Any]
    channel_values: dict[str, Any]


def select_state(channel_values: Mapping[str, Any]) -> Any:
    """Return what LangGraph's `get_state` has in `values`."""
    if name := next((name for name in _SINGLE_VALUE_CHANNELS if name in channel_values), None):
        return channel_values[name]
    return {name: value for name, value in channel_values.items() if is_state_channel(name)}


async def load_checkpoints(
    session: Session,
    conversation_id: str,
    namespace: str = "",
    *,
    checkpoint_id: str | None = None,
    before: str | None = None,
    metadata_filter: Mapping[str, Any] | None = None,
    limit: int = 1,
    includes_state: bool = True,
) -> list[Checkpoint]:
    """Return checkpoints, newest first. Without `includes_state`, they have only LangGraph's own channels."""
    rows = await queries.branches.list_thread_checkpoints(
        session,
        conversation_id=conversation_id,
        namespace=namespace,
        checkpoint_id=checkpoint_id,
        before=before,
        metadata=to_json(metadata_filter or {}).decode(),
        limit=limit,
    )
    contents = [from_json(row.checkpoint) for row in rows]
    keys = [
        [
            (name, str(version))
            for name, version in content["channel_versions"].items()
            if includes_state or not is_state_channel(name)
        ]
        for content in contents
    ]
    # The newest values are read first. They are then cached, and the older ones share most of their blocks.
    decoder = CheckpointDecoder()
    stored = await _load_values(session, conversation_id, namespace, keys[0] if keys else (), decoder)
    older_keys = {key for checkpoint_keys in keys[1:] for key in checkpoint_keys}.difference(*keys[:1])
    stored |= await _load_values(session, conversation_id, namespace, older_keys, decoder)
    return [
        Checkpoint(row, content, from_json(row.metadata), _merge_values(content, checkpoint_keys, stored))
        for row, content, checkpoint_keys in zip(rows, contents, keys, strict=True)
    ]


async def _load_values(
    session: Session, conversation_id: str, namespace: str, keys: Iterable[tuple[str, str]], decoder: CheckpointDecoder
) -> dict[tuple[str, str], Any]:
    if not (keys := list(keys)):
        return {}
    rows = await queries.branches.list_channel_blobs(
        session,
        channels=[channel for channel, _ in keys],
        versions=[version for _, version in keys],
        conversation_id=conversation_id,
        namespace=namespace,
    )
    return {(row.channel, row.version): row.blob and decoder.decode_value(row.blob) for row in rows}


def _merge_values(
    content: Mapping[str, Any], keys: Sequence[tuple[str, str]], stored: Mapping[tuple[str, str], Any]
) -> dict[str, Any]:
    """A value is stored in the checkpoint or in a blob. The blob takes precedence."""
    inline = content["channel_values"]
    return {
        key[0]: stored[key] if key in stored else inline[key[0]] for key in keys if key in stored or key[0] in inline
    }
