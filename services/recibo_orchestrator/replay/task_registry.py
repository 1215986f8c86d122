"""Lists the graph tasks of one execution that are running, and the asyncio tasks that they have created."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from recibo_orchestrator.replay.graph_task import GraphTask


class TaskRegistry:
    def __init__(self) -> None:
        self.asyncio_tasks: set[asyncio.Task[Any]] = set()
        """The unfinished asyncio tasks that the execution's nodes have created."""
        self._tasks_by_path: dict[str, list[GraphTask]] = {}
        self._exited_tasks: dict[str, GraphTask] = {}
        """By task id, the exited tasks whose calls must be checked when their writes arrive."""
        self._namespace_owners: dict[str, GraphTask] = {}
        """By namespace, the task that last ran a `checkpointer=True` subgraph."""

    def __iter__(self) -> Iterator[GraphTask]:
        for tasks in self._tasks_by_path.values():
            yield from tasks

    @property
    def is_idle(self) -> bool:
        """Whether at least one task is running, and every task is waiting."""
        return bool(self._tasks_by_path) and all(task.is_waiting for task in self)

    def get_tasks(self, path: str) -> Sequence[GraphTask]:
        return self._tasks_by_path.get(path, ())

    def register_task(self, task: GraphTask) -> None:
        tasks = self._tasks_by_path.setdefault(task.path, [])
        for earlier_task in tasks:  # A node that runs again restarts a `@task` that is still running.
            earlier_task.attempt.supersede()
        tasks.append(task)
        if task.parent:
            task.parent.adjust_child_count(1)

    def unregister_task(self, task: GraphTask) -> None:
        self._tasks_by_path[task.path].remove(task)
        if not self._tasks_by_path[task.path]:
            del self._tasks_by_path[task.path]
        if task.parent:
            task.parent.adjust_child_count(-1)
        if task.requested_calls or task.execution.call_history.unreplayed_effects:
            self._exited_tasks[task.task_id] = task

    def pop_exited_task(self, task_id: str) -> GraphTask | None:
        return self._exited_tasks.pop(task_id, None)

    def clear_exited_tasks(self) -> None:
        self._exited_tasks.clear()

    def count_functional_children(self, parent: GraphTask) -> int:
        """Return how many of the `@task`s that `parent` has invoked are running."""
        return sum(task.parent is parent and task.is_functional for task in self)

    def get_namespace_owner(self, namespace: str) -> GraphTask | None:
        return self._namespace_owners.get(namespace)

    def set_namespace_owner(self, namespace: str, task: GraphTask) -> None:
        self._namespace_owners[namespace] = task

    def add_asyncio_task(self, task: asyncio.Task[Any]) -> None:
        self.asyncio_tasks.add(task)

    def remove_asyncio_task(self, task: asyncio.Task[Any]) -> None:
        self.asyncio_tasks.discard(task)
