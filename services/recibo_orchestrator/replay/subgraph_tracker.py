"""Tracks the subgraphs and `@task`s that one graph task invokes."""

import weakref
from typing import Any

from recibo_contracts.errors import UsageError
from recibo_contracts.ids import hash_parts
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.task_registry import TaskRegistry
from recibo_orchestrator.state.request_history import add_to_history

SUBGRAPH_CHECKPOINT_ADVICE = (
    "Invoke that graph without checkpointer=False, durability='exit' or a thread_id of its own."
)


class SubgraphTracker:
    def __init__(self, task: GraphTask, registry: TaskRegistry) -> None:
        self.last_invocation_path = ""
        self.uncheckpointed_loops: list[Any] = []
        """The `PregelLoop`s of the graphs with no checkpointer that the task ran with `invoke`.

        Their tasks have no `TaskContext`, so this task must reject their interrupts.
        """
        # The task owns this object. A reference cycle would keep each finished task until a garbage collection.
        self._task_reference = weakref.ref(task)
        self._registry = registry

    @property
    def _task(self) -> GraphTask:
        task = self._task_reference()
        assert task is not None
        return task

    def get_invocation_path(self, namespace: str) -> str:
        """Return the path of the subgraph that the task runs in `namespace`."""
        return f"{self._task.path}/{hash_parts(namespace)[:16]}"

    def record_invocation(self, path: str) -> None:
        """Record that the task invoked `path`, which counts as a request for every call of its finished tasks."""
        self.last_invocation_path, task = path, self._task
        for entry in task.execution.call_history.entries_by_task.get(path, ()):
            task.mark_requested(entry)
            # The caller may start more tasks before it awaits this one, and those are concurrent with it.
            task.loop.call_soon_threadsafe(add_to_history(task, entry, path))

    def add_uncheckpointed_loop(self, loop: Any) -> None:
        self.uncheckpointed_loops.append(loop)

    def claim_namespace(self, namespace: str) -> None:
        """Reserve the namespace of a `checkpointer=True` subgraph, or raise `UsageError` if another task uses it.

        Such a subgraph has one sequence of checkpoints, so a recovery could not distinguish two runs in one step.
        """
        task = self._task
        owner = self._registry.get_namespace_owner(namespace) or task
        if owner.task_id != task.task_id and (owner.checkpoint_id == task.checkpoint_id or not owner.is_finished):
            raise UsageError(
                f"Several tasks of the node '{task.node}' run a checkpointer=True subgraph in one step. "
                "Compile it with no checkpointer, which gives each task a state of its own."
            )
        self._registry.set_namespace_owner(namespace, task)
