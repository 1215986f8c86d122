"""Gives public names to the private LangGraph names that the checkpointer, the serializer and the runner need."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import _msgpack_default as encode_msgpack_extension
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph_sdk.runtime import _ExecutionRuntime as ExecutionRuntime
from langgraph_sdk.runtime import _ReadRuntime as ReadRuntime

from recibo_contracts.graph_compatibility import is_trigger

__all__ = ["DeltaSnapshot", "ExecutionRuntime", "ReadRuntime", "encode_msgpack_extension"]

CHECKPOINTER_CONFIG_KEY = keys.CONFIG_KEY_CHECKPOINTER
ERROR_CHANNEL = keys.ERROR
HANDLED_ERROR_CHANNEL = keys.ERROR_SOURCE_NODE
SENDS_CHANNEL = keys.TASKS
LAST_STEP_KEY = "recibo_last_step"
# A join with no arrivals holds an empty set, which is paired with a flag if its node is deferred.
_EMPTY_JOINS: tuple[Any, ...] = (set(), (set(), False), (set(), True))


def is_per_task_namespace(namespace: str) -> bool:
    """Return False for the root, and for a `checkpointer=True` subgraph, whose state outlives the task that runs it."""
    return keys.NS_END in namespace


def list_pending_channels(checkpoint: Checkpoint) -> list[str]:
    """Return the channels that will trigger a node, for services that do not load the graph's code."""
    values = checkpoint["channel_values"]
    send_triggers = {f"branch:to:{send.node}" for send in values.get(SENDS_CHANNEL, ())}
    triggers = {name for name in values if is_trigger(name) and not (name[0] == "j" and values[name] in _EMPTY_JOINS)}
    return sorted(send_triggers | triggers)


class ExtensibleSaver(AsyncPostgresSaver):
    """`AsyncPostgresSaver` with public names for the two private methods that its subclasses need."""

    def wrap_cursor(self, cursor_context: AbstractAsyncContextManager[Any]) -> AbstractAsyncContextManager[Any]:
        """Return the context manager to enter instead of `cursor_context`, for each query that LangGraph runs."""
        return cursor_context

    async def decode_checkpoint_row(self, row: dict[str, Any]) -> CheckpointTuple:
        """Deserialize `row`, which has the columns of LangGraph's checkpoint query."""
        return await self._load_checkpoint_tuple(row)

    def _cursor(self, *, pipeline: bool = False) -> Any:
        return self.wrap_cursor(super()._cursor(pipeline=pipeline))
