"""Builds a thread's `ThreadState` objects from its checkpoints, without an orchestrator."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from recibo_api.agent_server.checkpoints.loader import Checkpoint, load_checkpoints, select_state
from recibo_api.agent_server.interrupts import format_interrupts, list_open_questions
from recibo_api.agent_server.run_ids import format_run_id, parse_run_id
from recibo_api.agent_server.state.tasks import PendingTask, list_pending_tasks
from recibo_api.agent_server.threads.resolver import Thread
from recibo_api.dependencies import ApiDependencies
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_api.readers.checkpoint_decoder import CheckpointDecoder
from recibo_contracts.errors import NotFound
from recibo_contracts.graph_compatibility import GraphSignature, is_state_channel
from recibo_platform.database import queries
from recibo_platform.engine.executions.branches import find_thread_head
from recibo_platform.engine.executions.version_migration import parse_signature

type ThreadState = dict[str, Any]

_INTERNAL_METADATA_PREFIXES = ("recibo_", "counters_since_delta_snapshot")


class StateReader:
    """Reads the states of one thread for one request."""

    def __init__(self, dependencies: ApiDependencies, thread: Thread) -> None:
        self._dependencies = dependencies
        self._session = BudgetedSession(dependencies.database)
        self._thread = thread
        self._conversation_id = thread.conversation_id
        self._head: queries.branches.ThreadHeadRow | None = None
        self._interrupts: list[tuple[list[str], dict[str, Any]]] = []
        """Each open interrupt of the head's execution, with the ids of the task that raised it and its ancestors."""

    async def get_state(
        self, namespace: str = "", checkpoint_id: str | None = None, *, includes_subgraphs: bool = False
    ) -> ThreadState:
        """Return the state at `checkpoint_id`, or else the current one."""
        await self._load_head()
        is_current = checkpoint_id is None
        if is_current and not namespace:
            if self._head is None:
                return self._build_empty_state(namespace)
            checkpoint_id = self._head.checkpoint_id
        namespace = await self._resolve_namespace(namespace)
        state = await self._read_state(namespace, checkpoint_id, is_current, includes_subgraphs)
        if state is None and not is_current:
            raise NotFound(f"The thread {self._thread.thread_id!r} has no checkpoint {checkpoint_id!r}.")
        return state or self._build_empty_state(namespace)

    async def list_states(
        self,
        namespace: str,
        *,
        checkpoint_id: str | None,
        before: str | None,
        metadata_filter: Mapping[str, Any],
        limit: int,
        includes_values: bool,
    ) -> list[ThreadState]:
        """Return the states of all branches, newest first."""
        await self._load_head()
        namespace = await self._resolve_namespace(namespace)
        checkpoints = await load_checkpoints(
            self._session,
            self._conversation_id,
            namespace,
            checkpoint_id=checkpoint_id,
            before=before,
            metadata_filter=self._convert_filter(metadata_filter),
            limit=limit,
            includes_state=includes_values,
        )
        return await self._build_states(namespace, checkpoints, is_current=False)

    def _convert_filter(self, metadata_filter: Mapping[str, Any]) -> dict[str, Any]:
        """Return the filter on stored metadata that is equivalent to a filter on the result of `_format_metadata`."""
        converted = dict(metadata_filter)
        if converted.get("thread_id") == self._thread.thread_id:
            del converted["thread_id"]
        if isinstance(run_id := converted.get("run_id"), str):
            with contextlib.suppress(NotFound):
                converted["run_id"] = parse_run_id(run_id)[0]
        return converted

    async def _load_head(self) -> None:
        self._head = head = await find_thread_head(self._session, self._conversation_id)
        if head and head.status == "running":
            calls = await queries.branches.list_open_call_tasks(self._session, id=head.execution_id)
            paths = {call.id: (call.task or "").split("/") for call in calls}
            self._interrupts = [
                (paths.get(question.id, []), interrupt)
                for question in await list_open_questions(self._dependencies, head.execution_id)
                for interrupt in format_interrupts([question])
            ]

    async def _resolve_namespace(self, namespace: str) -> str:
        """Return the namespace of the subgraph that the task `namespace` runs, or else `namespace` itself."""
        return (await self._find_subgraphs([namespace] if namespace else [])).get(namespace, namespace)

    async def _find_subgraphs(self, task_namespaces: list[str]) -> dict[str, str]:
        if not task_namespaces:
            return {}
        rows = await queries.branches.list_subgraph_namespaces(
            self._session, task_namespaces=task_namespaces, conversation_id=self._conversation_id
        )
        return {row.task_namespace: row.namespace for row in rows}

    async def _read_state(
        self, namespace: str, checkpoint_id: str | None, is_current: bool, includes_subgraphs: bool
    ) -> ThreadState | None:
        checkpoints = await load_checkpoints(
            self._session, self._conversation_id, namespace, checkpoint_id=checkpoint_id
        )
        if not checkpoints:
            return None
        (state,) = await self._build_states(namespace, checkpoints, is_current=is_current)
        for task in state["tasks"] if includes_subgraphs else ():
            if location := task["checkpoint"]:
                task["state"] = await self._read_state(location["checkpoint_ns"], None, True, True)
                task["checkpoint"] = None
        return state

    async def _build_states(
        self, namespace: str, checkpoints: Sequence[Checkpoint], *, is_current: bool
    ) -> list[ThreadState]:
        fingerprints = {None if namespace else checkpoint.row.fingerprint for checkpoint in checkpoints}
        signatures = {fingerprint: await self._load_signature(fingerprint) for fingerprint in fingerprints}
        tasks = {
            checkpoint.row.id: list_pending_tasks(
                checkpoint.content,
                checkpoint.metadata.get("step", -1),
                namespace,
                checkpoint.channel_values,
                signatures.get(checkpoint.row.fingerprint, {}),
            )
            for checkpoint in checkpoints
        }
        results = await self._load_results(namespace, [id for id in tasks if tasks[id]])
        subgraphs = await self._find_subgraphs([task.namespace for pending in tasks.values() for task in pending])
        return [
            self._build_state(namespace, checkpoint, tasks[checkpoint.row.id], results, subgraphs, is_current)
            for checkpoint in checkpoints
        ]

    async def _load_signature(self, fingerprint: str | None) -> GraphSignature:
        rows = await queries.branches.get_graph_signature(self._session, fingerprint=fingerprint) if fingerprint else []
        return parse_signature(rows[0].signature) if rows else {}

    async def _load_results(self, namespace: str, checkpoint_ids: list[str]) -> dict[str, dict[str, Any]]:
        """Return the update of each finished task by its id. Several writes to a channel are listed in `$writes`."""
        if not checkpoint_ids:
            return {}
        decoder = CheckpointDecoder()
        writes: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for row in await queries.branches.list_task_writes(
            self._session, conversation_id=self._conversation_id, namespace=namespace, checkpoint_ids=checkpoint_ids
        ):
            task_writes = writes[row.task_id]
            if is_state_channel(row.channel):
                task_writes[row.channel].append(row.blob and decoder.decode_value(row.blob))
        return {
            task_id: {name: values[0] if len(values) == 1 else {"$writes": values} for name, values in update.items()}
            for task_id, update in writes.items()
        }

    def _build_state(
        self,
        namespace: str,
        checkpoint: Checkpoint,
        pending_tasks: list[PendingTask],
        results: Mapping[str, Any],
        subgraphs: Mapping[str, str],
        is_current: bool,
    ) -> ThreadState:
        row, head = checkpoint.row, self._head
        is_head = head is not None and head.checkpoint_id == row.id
        error = (
            from_json(head.error)["message"] if head and head.error and is_head and head.status == "failed" else None
        )
        tasks: list[dict[str, Any]] = [
            {
                "id": task.id,
                "name": task.name,
                "path": task.path,
                "error": None if task.id in results else error,
                "interrupts": [interrupt for path, interrupt in self._interrupts if task.id in path],
                "checkpoint": self._build_location(subgraphs[task.namespace]) if task.namespace in subgraphs else None,
                "state": None,
                "result": results.get(task.id),
            }
            for task in pending_tasks
        ]
        unfinished_tasks = [task for task in tasks if task["result"] is None]
        if is_head and unfinished_tasks:  # The question of a child flow or a specialist has no task of this graph.
            task_ids = {task.id for task in pending_tasks}
            unfinished_tasks[0]["interrupts"] += [
                value for path, value in self._interrupts if task_ids.isdisjoint(path)
            ]
        parents = checkpoint.metadata.get("parents")
        return {
            "values": select_state(checkpoint.channel_values),
            "next": [task["name"] for task in (unfinished_tasks if is_current else tasks)],
            "tasks": tasks,
            "interrupts": [interrupt for task in tasks for interrupt in task["interrupts"]],
            "checkpoint": self._build_location(namespace, row.id, parents),
            "parent_checkpoint": row.parent_id and self._build_location(namespace, row.parent_id, parents),
            "metadata": self._format_metadata(checkpoint.metadata),
            "created_at": checkpoint.content["ts"],
        }

    def _format_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """The stored `run_id` is an execution's id. Clients get the id of that execution's first run."""
        formatted = {key: value for key, value in metadata.items() if not key.startswith(_INTERNAL_METADATA_PREFIXES)}
        if execution_id := metadata.get("run_id"):
            formatted["run_id"] = format_run_id(execution_id, 0)
        return formatted | {"thread_id": self._thread.thread_id}

    def _build_location(
        self, namespace: str, checkpoint_id: str | None = None, parents: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        location = build_checkpoint_location(self._thread, checkpoint_id, namespace)
        return location | {"checkpoint_map": {**parents, namespace: checkpoint_id}} if parents else location

    def _build_empty_state(self, namespace: str) -> ThreadState:
        return {
            "values": {},
            "next": [],
            "tasks": [],
            "interrupts": [],
            "checkpoint": self._build_location(namespace),
            "parent_checkpoint": None,
            "metadata": {},
            "created_at": None,
        }


def build_checkpoint_location(thread: Thread, checkpoint_id: str | None, namespace: str = "") -> dict[str, Any]:
    return {"thread_id": thread.thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
