"""The checkpoints of a conversation as a tree, and the turns that branch from it."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class ThreadHeadRow(NamedTuple):
    conversation_id: str
    execution_id: str
    checkpoint_id: str
    status: str
    error: str | None
    is_state_update: bool


@query
def list_thread_heads(
    *, conversation_ids: list[str], last_id: str | None, excluded_id: str | None
) -> list[ThreadHeadRow]:
    """Return the head of each conversation's latest turn, up to the execution `last_id`, that is not rolled back."""


class AncestorRow(NamedTuple):
    id: str
    parent_id: str | None
    source: str | None
    execution_id: str | None
    """The turn that wrote the checkpoint. Null if the checkpoint was copied from another conversation."""
    turn: int | None
    heads: str | None
    is_state_update: bool
    is_turn_end: bool
    """Whether it is the last checkpoint of a completed turn that ran the graph."""


@query
def list_checkpoint_ancestry(*, checkpoint_id: str, conversation_id: str) -> list[AncestorRow]:
    """Return a root checkpoint and its ancestors, up to the first one with `is_turn_end`."""


@query
def set_turn_base(*, base_turn: int, is_state_update: bool, continued_ids: list[str], id: str, token: str) -> None:
    """Record the turn after which an execution may reuse effects, if its fencing token is valid."""


@query
def set_inherited_calls(*, call_ids: list[str], id: str, token: str) -> None:
    """Record the calls that a branch must not repeat with another input, if its fencing token is valid."""


@query
def mark_rolled_back(*, id: str) -> None:
    """Exclude a cancelled execution's checkpoints from its thread's state and history."""


class ForeignEffectsRow(NamedTuple):
    has_foreign_effects: bool


@query
def check_foreign_effects(*, conversation_id: str, base_turn: int) -> list[ForeignEffectsRow]:
    """Return whether a branch after `base_turn` could repeat an effect of another conversation."""


@query
def insert_step_record(
    *, conversation_id: str, checkpoint_id: str, key: str, index: int, channel: str, value: bytes
) -> None:
    """Store the MessagePack `value` as a pending write of a root checkpoint, which a recovery reads."""


class ThreadCheckpointRow(NamedTuple):
    id: str
    parent_id: str | None
    checkpoint: str
    metadata: str
    fingerprint: str | None


@query
def list_thread_checkpoints(
    *, conversation_id: str, namespace: str, checkpoint_id: str | None, before: str | None, metadata: str, limit: int
) -> list[ThreadCheckpointRow]:
    """Return the checkpoints of every branch of a namespace, newest first, or only `checkpoint_id`."""


class ChannelBlobRow(NamedTuple):
    channel: str
    version: str
    blob: bytes | None
    """Null for the value None."""


@query
def list_channel_blobs(
    *, channels: list[str], versions: list[str], conversation_id: str, namespace: str
) -> list[ChannelBlobRow]:
    """Return the stored values among the pairs of `channels` and `versions`."""


class TaskWriteRow(NamedTuple):
    checkpoint_id: str
    task_id: str
    channel: str
    blob: bytes | None


@query
def list_task_writes(*, conversation_id: str, namespace: str, checkpoint_ids: list[str]) -> list[TaskWriteRow]:
    """Return the writes of the tasks that finished in the steps after `checkpoint_ids`."""


class SubgraphNamespaceRow(NamedTuple):
    task_namespace: str
    namespace: str


@query
def list_subgraph_namespaces(*, task_namespaces: list[str], conversation_id: str) -> list[SubgraphNamespaceRow]:
    """Return the namespace of one subgraph for each task that has started one."""


class GraphSignatureRow(NamedTuple):
    signature: str


@query
def get_graph_signature(*, fingerprint: str) -> list[GraphSignatureRow]:
    """Return the nodes and triggers of a registered graph."""


@query
def get_flow_signature(*, flow: str) -> list[GraphSignatureRow]:
    """Return the nodes and triggers of a flow's current graph."""


class OpenCallTaskRow(NamedTuple):
    id: str
    task: str | None
    name: str
    wait_reason: str | None
    receipt: str


@query
def list_open_call_tasks(*, id: str) -> list[OpenCallTaskRow]:
    """Return an execution's unsettled calls, with the path of the graph task that made each."""


@query
def complete_copy(*, id: str, checkpoint_id: str, fingerprint: str, source_id: str, output: bytes) -> None:
    """Make the execution `id` a completed turn whose head is the copied checkpoint `checkpoint_id`."""
