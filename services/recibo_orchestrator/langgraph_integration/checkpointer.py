"""A checkpointer that buffers rows for LangGraph's tables, and writes them in the execution's fenced commit."""

import base64
import contextlib
import functools
import inspect
import os
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from typing import Any, Protocol, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_serializable_checkpoint_metadata,
)

from recibo_contracts import limits
from recibo_contracts.errors import InvalidPayload, LimitExceeded, Unavailable
from recibo_contracts.graph_compatibility import (
    PENDING_METADATA_KEY,
    RECOVERED_METADATA_KEY,
    WAITING_METADATA_KEY,
    is_trigger_ready,
)
from recibo_contracts.tenants import get_tenant, qualify_thread_id
from recibo_contracts.turn_options import STEP_RECORD_CHANNEL, STEP_RECORD_INDEX, TRACEBACK_RECORD_PREFIX
from recibo_orchestrator.langgraph_integration import private_api
from recibo_orchestrator.langgraph_integration.resolving_cursor import ResolvingCursor
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.langgraph_integration.stored_errors import is_fully_restorable
from recibo_orchestrator.replay.format_1_runs import Format1Runs
from recibo_orchestrator.state.memory_account import MemoryAccount
from recibo_orchestrator.state.task_attempt import is_stale_attempt
from recibo_platform.database import queries
from recibo_platform.database.connection import UNAVAILABLE_ERRORS, Database, PostgresDatabase
from recibo_platform.database.payload_reader import StoredBlocks
from recibo_platform.encryption.keyring import keyring
from recibo_platform.engine.calls.batch_commit import CheckpointTableRow, ExecutionCommit
from recibo_platform.observability.tracebacks import format_traceback

FORMAT_METADATA_KEY = "recibo_format"
"""A key of a root checkpoint's metadata, which format 1 did not set."""
_MAX_INLINE_CHARS = 64
_MAX_NAMESPACE_BYTES = 1400
"""With the longest conversation id and a channel's name, a key still fits a page of PostgreSQL's index."""


def _remove_secrets(config: RunnableConfig) -> RunnableConfig:
    """Drop the user's `configurable` values. LangGraph would store them all, and they often include API keys."""
    configurable = {private_api.LAST_STEP_KEY: config["configurable"].get(private_api.LAST_STEP_KEY)}
    return {"metadata": config.get("metadata", {}), "configurable": configurable}


def _build_root_metadata(checkpoint: Checkpoint, recovered_nodes: Collection[str]) -> dict[str, Any]:
    """Return the metadata from which services without the graph's code learn which nodes failed, and which run next."""
    pending_channels, values = private_api.list_pending_channels(checkpoint), checkpoint["channel_values"]
    metadata = {PENDING_METADATA_KEY: pending_channels, FORMAT_METADATA_KEY: 2}
    if waiting_channels := [name for name in pending_channels if not is_trigger_ready(name, values.get(name))]:
        metadata[WAITING_METADATA_KEY] = waiting_channels
    if recovered_nodes:
        metadata[RECOVERED_METADATA_KEY] = sorted(recovered_nodes)
    return metadata


class CheckpointOwner(Protocol):
    """The execution whose writes a `BufferedCheckpointer` buffers."""

    @property
    def is_closed(self) -> bool: ...

    @property
    def memory(self) -> MemoryAccount: ...

    def schedule_commit(self) -> None: ...

    async def wait_for_commit(self) -> None: ...

    def advance_step(self) -> None:
        """End the root graph's current step. This is called before the next checkpoint is buffered."""

    def handle_task_finished(self, task_id: str) -> None: ...

    def fail(self, error: BaseException) -> None: ...

    def abandon(self) -> None: ...

    async def halt(self) -> Any: ...


class BufferedCheckpointer(private_api.ExtensibleSaver):
    """Buffers writes without yielding to the event loop. A read commits the buffer first."""

    def __init__(
        self,
        database: Database,
        serializer: StateSerializer,
        owner: CheckpointOwner,
        thread_id: str,
        heads: dict[str, str],
    ) -> None:
        # The test kit's subclass overrides every read that would use the pool.
        pool: Any = database.pool if isinstance(database, PostgresDatabase) else None
        super().__init__(pool, serde=serializer)
        self.heads = heads
        """By namespace, the checkpoint id from which the root graph or a `checkpointer=True` subgraph resumes.

        The greatest id is not a substitute, because ids are derived from clocks.
        """
        self.recoverable_checkpoint_ids: set[str] = set()
        """The checkpoints, since the root's latest, that a recovery would find."""
        self.step_records: dict[str, Any] = {}
        """What a replay of the root graph's current step needs besides LangGraph's own state, by key."""
        self._execution_records: dict[str, Any] = {}
        """The step records that are stored again with each checkpoint of the root graph."""
        self.has_incomplete_error = False
        """Whether an error handler of the current step has an exception with attributes that were not stored."""
        self.format_1_runs = Format1Runs()
        self._database = database
        self._serializer = serializer
        self._owner = owner
        self._thread_id = thread_id
        self._stored_blocks = StoredBlocks(thread_id)
        self._version_suffix = base64.urlsafe_b64encode(os.urandom(6))[:7].decode()
        self._is_resumed_step = bool(heads)
        self._subgraph_heads: dict[str, str] = {}
        self._handled_nodes: dict[str | None, set[str]] = {}
        """By root checkpoint id, the nodes of the following step whose exception was passed to an error handler."""
        self._have_heads_changed = False
        self._has_written = False
        self._retains_writes = False
        self._checkpoints: dict[tuple[str, str, str], dict[str, Any]] = {}
        self._blobs: list[CheckpointTableRow] = []
        self._writes: dict[tuple[str, str, str], dict[tuple[str, int], CheckpointTableRow]] = {}

    def retain_writes(self) -> None:
        """Store the writes of every step, from which a `DeltaChannel` or a thread's history is rebuilt."""
        self._retains_writes = True

    def restore_head(self, namespace: str, checkpoint_id: str) -> None:
        """Make `namespace` resume from `checkpoint_id`, which is already stored."""
        self.heads[namespace] = checkpoint_id

    def replace_heads(self, heads: Mapping[str, str]) -> None:
        """Resume from the stored checkpoints `heads`, and start every other namespace anew."""
        self.heads.clear()
        self.heads.update(heads)

    def drain_into(self, commit: ExecutionCommit) -> None:
        """Move the buffered rows to `commit`."""
        commit.set_checkpoint_rows(
            heads=dict(self.heads) if self._have_heads_changed else None,
            checkpoints=list(self._checkpoints.values()),
            blobs=self._blobs,
            stored_blocks=self._stored_blocks,
            writes=[write for writes in self._writes.values() for write in writes.values()],
        )
        self._have_heads_changed, self._checkpoints, self._blobs, self._writes = False, {}, [], {}

    def _schedule_commit(self) -> None:
        self._has_written = True
        self._owner.schedule_commit()

    def put_step_record(self, key: str, value: Any) -> None:
        """Buffer `value` as a pending write of the root's head, so that a recovery reads it in the same query."""
        if self._owner.is_closed:
            return
        self.step_records[key] = value
        self._buffer_step_record(self.heads[""], key, value)

    def _buffer_step_record(self, checkpoint_id: str, key: str, value: Any) -> None:
        row: dict[str, Any] = {
            "thread": self._thread_id,
            "ns": "",
            "checkpoint": checkpoint_id,
            "task": key,
            "path": "",
        }
        row |= {"idx": STEP_RECORD_INDEX, "channel": STEP_RECORD_CHANNEL}
        buffered_writes = self._writes.setdefault((self._thread_id, "", checkpoint_id), {})
        buffered_writes[key, STEP_RECORD_INDEX] = self._serialize_row(row, STEP_RECORD_CHANNEL, value)
        self._schedule_commit()

    def _record_handled_error(self, checkpoint_id: str, node: str, error: BaseException) -> None:
        """Buffer the traceback of the first exception of `node` in the step after `checkpoint_id`."""
        handled_nodes = self._handled_nodes.setdefault(checkpoint_id, set())
        if node not in handled_nodes and not self._owner.is_closed:
            traceback = format_traceback(error, requires_frames=False)
            self._buffer_step_record(checkpoint_id, TRACEBACK_RECORD_PREFIX + node, traceback)
        handled_nodes.add(node)

    def _discard_buffered_writes(self, namespace: str, checkpoint_id: str) -> None:
        """Discard the writes that the successor of `checkpoint_id` includes, which are all but the tracebacks."""
        buffer_key = (self._thread_id, namespace, checkpoint_id)
        writes = self._writes.pop(buffer_key, {})
        if tracebacks := {key: row for key, row in writes.items() if key[0].startswith(TRACEBACK_RECORD_PREFIX)}:
            self._writes[buffer_key] = tracebacks

    def set_execution_record(self, key: str, value: Any) -> None:
        """Store `value` as a step record with each later checkpoint of the root graph."""
        self._execution_records[key] = value

    def _extract_step_records(self, saved: CheckpointTuple) -> CheckpointTuple:
        writes = saved.pending_writes or []
        records = {key: value for key, channel, value in writes if channel == STEP_RECORD_CHANNEL}
        self.step_records = records | self.step_records
        if handled_nodes := {node for _, channel, node in writes if channel == private_api.HANDLED_ERROR_CHANNEL}:
            self._handled_nodes.setdefault(saved.checkpoint["id"], set()).update(handled_nodes)
        return saved._replace(pending_writes=[write for write in writes if write[1] != STEP_RECORD_CHANNEL])

    def get_next_version(self, current: Any, channel: None) -> str:
        """Return the next channel version.

        A version is compared as a string, so its counter follows its digit count. Format 1 padded it with zeros.
        A random suffix distinguishes it from the versions of a failed execution that continued from the same state.
        """
        counter = str(int(str(current or "00").partition(".")[0][1:]) + 1)
        return f"{len(counter)}{counter}.{self._version_suffix}"

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        return self  # The serializer has the flow's allowlist, and a copy of this object would split the buffer.

    def _qualify_config(self, config: RunnableConfig) -> RunnableConfig:
        """Return `config` with the stored form of a subgraph's own `thread_id`, so that tenants share no thread."""
        configurable = config["configurable"]
        if configurable["thread_id"] == self._thread_id:
            return config
        thread_id = qualify_thread_id(get_tenant(self._thread_id), str(configurable["thread_id"]))
        return {**config, "configurable": {**configurable, "thread_id": thread_id}}

    def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        return super().alist(config and self._qualify_config(config), **options)

    async def adelete_thread(self, thread_id: str) -> None:
        await super().adelete_thread(qualify_thread_id(get_tenant(self._thread_id), str(thread_id)))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        configurable = self._qualify_config(config)["configurable"]
        thread_id, namespace, parent_id = (
            configurable["thread_id"],
            configurable.get("checkpoint_ns", ""),
            configurable.get("checkpoint_id"),
        )
        if (thread_id, namespace) == (self._thread_id, ""):
            self._owner.advance_step()
        if not (self._owner.is_closed or is_stale_attempt()):
            try:
                inline_values = self._put_values(thread_id, namespace, checkpoint, new_versions)
            except InvalidPayload as error:
                self._owner.fail(error)
                raise
            self._checkpoints[thread_id, namespace, checkpoint["id"]] = {
                "thread": thread_id,
                "ns": namespace,
                "id": checkpoint["id"],
                "parent": parent_id,
                "suffix": self._version_suffix,
                "checkpoint": {**checkpoint, "channel_values": inline_values},
                "metadata": get_serializable_checkpoint_metadata(_remove_secrets(config), metadata),
            }
            if (thread_id, namespace) == (self._thread_id, ""):
                self._checkpoints[thread_id, namespace, checkpoint["id"]]["metadata"] |= _build_root_metadata(
                    checkpoint, self._handled_nodes.pop(parent_id, ())
                )
            if thread_id == self._thread_id:
                self._move_head(namespace, checkpoint["id"], parent_id)
            self._schedule_commit()
        return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint["id"]}}

    def _put_values(
        self, thread_id: str, namespace: str, checkpoint: Checkpoint, new_versions: ChannelVersions
    ) -> dict[str, Any]:
        """Buffer the changed values that need a blob, and return those that JSONB represents exactly."""
        values, versions = checkpoint["channel_values"], checkpoint.get("channel_versions", {})
        if len(values.get(private_api.SENDS_CHANNEL, ())) > limits.MAX_TASKS_PER_STEP:
            raise LimitExceeded(
                f"One step has {len(values[private_api.SENDS_CHANNEL]):,} Sends; the limit is "
                f"{limits.MAX_TASKS_PER_STEP:,}."
            )
        if len(namespace.encode()) > _MAX_NAMESPACE_BYTES:
            raise LimitExceeded(
                f"Subgraphs are nested too deep: their path is longer than {_MAX_NAMESPACE_BYTES:,} bytes, "
                "of which each level takes its node's name and up to 58 more."
            )
        inline_values, blobs = {}, []
        for channel, value in values.items():
            value_type = type(value)
            is_small = (
                value is None
                or value_type is bool
                or (value_type is int and abs(value) < 2**53)
                or (value_type is str and len(value) <= _MAX_INLINE_CHARS and value.isprintable())
            )
            if is_small and (value is None or not keyring.active_key_prefix):
                inline_values[channel] = value
                continue
            if value_type is private_api.DeltaSnapshot:
                inline_values[channel] = True
            # A small value may have been inline, with no blob, until encryption was turned on.
            if version := new_versions.get(channel, versions.get(channel) if is_small else None):
                row = {"thread": thread_id, "ns": namespace, "channel": channel, "version": str(version)}
                blobs.append(self._serialize_row(row, channel, value))
        self._blobs += blobs
        return inline_values

    def _serialize_row(self, row: dict[str, Any], channel: str, value: Any) -> CheckpointTableRow:
        row["type"], data = self._serializer.serialize_typed(value, f"The state's '{channel}'")
        return CheckpointTableRow(row, data)

    def _move_head(self, namespace: str, checkpoint_id: str, parent_id: str | None) -> None:
        if parent_id and not self._retains_writes:
            self._discard_buffered_writes(namespace, parent_id)
        if not namespace:
            self.recoverable_checkpoint_ids.clear()
            self._subgraph_heads.clear()
            self.step_records.clear()
            self.format_1_runs = Format1Runs()
            self.has_incomplete_error = False
            self._is_resumed_step = False
        self.recoverable_checkpoint_ids.add(checkpoint_id)
        if private_api.is_per_task_namespace(namespace):
            self._subgraph_heads[namespace] = checkpoint_id
        else:
            self.heads[namespace], self._have_heads_changed = checkpoint_id, True
        for key, value in () if namespace else self._execution_records.items():
            self.put_step_record(key, value)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        configurable = self._qualify_config(config)["configurable"]
        thread_id, namespace, checkpoint_id = (
            configurable["thread_id"],
            configurable.get("checkpoint_ns", ""),
            configurable["checkpoint_id"],
        )
        channels = {channel for channel, _ in writes}
        # If any write of a failed task were saved, a retry of the execution would treat the task as finished.
        is_failed = private_api.ERROR_CHANNEL in channels and private_api.HANDLED_ERROR_CHANNEL not in channels
        if (is_failed and thread_id == self._thread_id) or is_stale_attempt():
            return
        common_columns = {
            "thread": thread_id,
            "ns": namespace,
            "checkpoint": checkpoint_id,
            "task": task_id,
            "path": task_path,
        }
        rows = {}
        try:
            for index, (channel, value) in enumerate(writes):
                index = WRITES_IDX_MAP.get(channel, index)
                stored_value = (
                    self._serializer.make_error_storable(value)
                    if channel == private_api.ERROR_CHANNEL and isinstance(value, BaseException)
                    else value
                )
                if channel == private_api.ERROR_CHANNEL and stored_value is not value:
                    self.has_incomplete_error |= not is_fully_restorable(stored_value)
                rows[task_id, index] = self._serialize_row(
                    {**common_columns, "idx": index, "channel": channel}, channel, stored_value
                )
        except InvalidPayload as error:
            self._owner.fail(error)
            raise
        # This must follow serialization: a task whose writes are rejected runs again, with the nondeterminism check.
        self._owner.handle_task_finished(task_id)
        if private_api.HANDLED_ERROR_CHANNEL in channels and (thread_id, namespace) == (self._thread_id, ""):
            values = dict(writes)
            self._record_handled_error(
                checkpoint_id, values[private_api.HANDLED_ERROR_CHANNEL], values[private_api.ERROR_CHANNEL]
            )
        if self._owner.is_closed:
            return
        buffered_writes = self._writes.setdefault((thread_id, namespace, checkpoint_id), {})
        buffered_writes.update({key: row for key, row in rows.items() if key[1] < 0 or key not in buffered_writes})
        self._schedule_commit()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        configurable = config["configurable"]
        if configurable["thread_id"] != self._thread_id or configurable.get("checkpoint_id"):
            return await super().aget_tuple(self._qualify_config(config))
        namespace = configurable.get("checkpoint_ns", "")
        head = await self._get_head(namespace)
        if head is None:
            return None
        head_config: RunnableConfig = {
            "configurable": {"thread_id": self._thread_id, "checkpoint_ns": namespace, "checkpoint_id": head}
        }
        read_head = functools.partial(super().aget_tuple, head_config)
        try:
            saved = await (read_head() if namespace else self._owner.memory.read_objects(read_head))
            if saved is None:
                raise InvalidPayload(f"The checkpoint {head} of this conversation is missing from the database.")
        except InvalidPayload as error:
            self._owner.fail(error)
            raise
        self.recoverable_checkpoint_ids.add(head)
        is_resumed = not namespace and saved.metadata.get("run_id") == config.get("metadata", {}).get("run_id")
        if is_resumed and FORMAT_METADATA_KEY not in saved.metadata:
            async with self._halt_on_outage():
                rows = await queries.orchestrator.list_step_runs(self._database, thread_id=self._thread_id, head=head)
            self.format_1_runs = Format1Runs(rows)
        return saved if namespace else self._extract_step_records(saved)

    async def _get_head(self, namespace: str) -> str | None:
        if not private_api.is_per_task_namespace(namespace):
            return self.heads.get(namespace)
        if namespace in self._subgraph_heads or not self._is_resumed_step:
            return self._subgraph_heads.get(namespace)
        async with self._halt_on_outage():
            rows = await queries.orchestrator.get_subgraph_head(
                self._database, thread_id=self._thread_id, namespace=namespace
            )
        return rows[0].checkpoint_id if rows else None

    async def flush(self) -> None:
        if self._has_written:
            await self._owner.wait_for_commit()

    @contextlib.asynccontextmanager
    async def wrap_cursor(self, cursor_context: contextlib.AbstractAsyncContextManager[Any]) -> AsyncGenerator[Any]:
        await self.flush()
        async with self._halt_on_outage(), cursor_context as cursor:
            yield ResolvingCursor(cursor, self._stored_blocks)

    @contextlib.asynccontextmanager
    async def _halt_on_outage(self) -> AsyncGenerator[None]:
        """Abandon the execution on a database outage, which must not fail the graph or be caught by a node."""
        try:
            yield
        except (Unavailable, *UNAVAILABLE_ERRORS):
            self._owner.abandon()
            await self._owner.halt()


# LangGraph inspects this signature for every execution, so it is computed once.
BufferedCheckpointer.aput_writes.__signature__ = inspect.signature(BufferedCheckpointer.aput_writes)  # type: ignore[attr-defined]
