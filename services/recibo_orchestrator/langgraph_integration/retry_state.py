"""Counts a graph task's failed attempts durably, so that a park or a crash does not restart its `RetryPolicy`."""

from collections.abc import Sequence
from typing import Any

from langgraph.types import RetryPolicy

from recibo_orchestrator.tasks.task_context import TaskContext


class RetryState:
    def __init__(self, task_context: TaskContext) -> None:
        self._task_context = task_context
        self._key = f"attempts/{task_context.task_id}"
        record = task_context.execution.checkpointer.step_records.get(self._key) or {}
        self._inherited_count: int = record.get("failed_count", 0)
        """The failures before LangGraph's retry loop began, which its own counter lacks."""
        self._failed_count = self._inherited_count
        self._first_attempt_time: float | None = record.get("first_attempt_time")
        if generation := record.get("model_generation"):
            task_context.restore_model_generation(generation)
        for call_id in record.get("calls", ()):  # The attempts that requested them do not run again.
            if entry := task_context.execution.call_history.entries.get(call_id):
                entry.mark_requested()

    def get_remaining_policies(self, policies: Sequence[RetryPolicy]) -> Sequence[RetryPolicy]:
        """Return `policies` with the attempts that remain, and the backoff that they have reached."""
        count = self._inherited_count
        return [
            policy._replace(
                max_attempts=policy.max_attempts - count,
                initial_interval=policy.initial_interval * policy.backoff_factor**count,
            )
            for policy in policies
        ]

    def adjust_execution_info(self, fields: dict[str, Any]) -> None:
        """Add the inherited failures to the `ExecutionInfo` fields that LangGraph's retry loop is setting."""
        if "node_attempt" in fields:
            fields["node_attempt"] += self._inherited_count
        if time := fields.get("node_first_attempt_time"):
            self._first_attempt_time = fields["node_first_attempt_time"] = self._first_attempt_time or time

    def record_failure(self) -> None:
        self._failed_count += 1
        self._save_record()

    def reset_count(self) -> None:
        """Reset the failure count, because LangGraph restarts its own count after an interrupt."""
        if self._failed_count:
            self._failed_count = self._inherited_count = 0
            self._first_attempt_time = None
            self._save_record()

    def delete_record(self) -> None:
        """Delete the count after the final failure, so that a later run by a caller or an operator has all attempts."""
        if self._task_context.execution.checkpointer.step_records.get(self._key):
            self._task_context.execution.checkpointer.put_step_record(self._key, None)

    def _save_record(self) -> None:
        task_context = self._task_context
        record = {
            "failed_count": self._failed_count,
            "first_attempt_time": self._first_attempt_time,
            "model_generation": task_context.model_access.generation if task_context.model_access else 0,
            "calls": [
                entry.id
                for entry in task_context.execution.call_history.entries_by_task.get(task_context.path, ())
                if entry.is_requested
            ],
        }
        task_context.execution.checkpointer.put_step_record(self._key, record)
