"""Derives the start and the end of each subgraph from LangGraph's `tasks` stream."""

from collections.abc import Iterator
from typing import Any

from recibo_contracts.errors import describe_error

type Namespace = tuple[str, ...]
type LifecycleEvent = tuple[Namespace, dict[str, Any]]


class SubgraphLifecycle:
    def __init__(self) -> None:
        self._tool_call_ids: dict[str, str] = {}
        """By task id, the tool call that a running task handles."""
        self._open_events: dict[Namespace, dict[str, Any]] = {}

    def handle_task(self, namespace: Namespace, task: dict[str, Any]) -> Iterator[LifecycleEvent]:
        if namespace and namespace not in self._open_events:
            event: dict[str, Any] = {"namespace": namespace}
            if tool_call_id := self._tool_call_ids.get(_find_task_id(namespace)):
                event["tool_call_id"] = tool_call_id
            self._open_events[namespace] = event
            yield namespace, {"event": "started", **event}
        if "input" in task:
            match task["input"]:
                case {"tool_call": {"id": str(tool_call_id)}} | [{"type": "tool_call", "id": str(tool_call_id)}]:
                    self._tool_call_ids[task["id"]] = tool_call_id
            return
        self._tool_call_ids.pop(task["id"], None)
        error = task.get("error")
        for child in [child for child in self._open_events if _find_task_id(child) == task["id"]]:
            yield self._close_subgraph(child, "failed" if error else "completed", error)

    def close_subgraphs(self, error: BaseException | None) -> Iterator[LifecycleEvent]:
        """End the subgraphs that are open when the graph fails with `error`, or else leaves memory."""
        for namespace in reversed(list(self._open_events)):
            yield self._close_subgraph(namespace, "failed" if error else "interrupted", error)

    def _close_subgraph(self, namespace: Namespace, outcome: str, error: Any) -> LifecycleEvent:
        event = {"event": outcome, **self._open_events.pop(namespace)}
        if error:
            event["error"] = describe_error(error) if isinstance(error, BaseException) else str(error)
        return namespace, event


def _find_task_id(namespace: Namespace) -> str:
    """Return the id of the task that invoked the subgraph. A repeated invocation adds a segment that has no id."""
    return next((segment.partition(":")[2] for segment in reversed(namespace) if ":" in segment), "")
