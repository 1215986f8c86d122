"""Gives a `@task` that raised the same failure when its caller is replayed, so that a park cannot change the result.

LangGraph runs a failed `@task` again. That is right only for a retry, so the records are deleted when an enclosing
task raises or is retried, and when the execution stops for an operator.
"""

from typing import Any, NoReturn

from langgraph.errors import GraphBubbleUp

from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import compute_call_id
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.langgraph_integration.stored_errors import is_fully_restorable, restore_error
from recibo_orchestrator.replay.protocols import StepRecordStore
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.tasks.task_context import TaskContext

DIAGNOSTIC_NAME = "(task failure)"
_KEY_PREFIX = "failure/"


def delete_failure_records(store: StepRecordStore, caller_path: str = "") -> None:
    """Delete the records of the `@task`s inside the task `caller_path`, or by default of all."""
    for key, record in list(store.step_records.items()):
        if key.startswith(_KEY_PREFIX) and record and record["caller"].startswith(caller_path):
            store.put_step_record(key, None)


class TaskFailureRecorder:
    """One run of a `@task`. A retried tool runs the same `@task` several times, and each run has its own record."""

    def __init__(self, task_context: TaskContext, caller: TaskContext, serializer: StateSerializer) -> None:
        self._task_context = task_context
        self._caller = caller
        self._serializer = serializer
        run_index = caller.call_ids.task_allocator.allocate_index(("task run", task_context.task_id))
        self._key = f"{_KEY_PREFIX}{task_context.task_id}/{run_index}"
        self._record: dict[str, Any] | None = task_context.execution.checkpointer.step_records.get(self._key)
        self._is_replayed = False

    def raise_recorded_error(self) -> None:
        """Raise the task's recorded exception. Return, so that the task runs, if there is no restorable one."""
        task_context, record = self._task_context, self._record
        if not record:
            return
        entries = task_context.execution.call_history.entries
        results = ((entries[id].result, position) for id, position in record["calls"] if id in entries)
        if any(result is None or result.position != position for result, position in results):
            self._record = None  # `recibo retry` has reopened one of its calls.
        elif record["error"]:
            error = restore_error(self._serializer.unpack(record["error"]))
            for path in dict.fromkeys(entry.task_path for entry in self._list_entries()):
                task_context.subgraphs.record_invocation(path)
            self._is_replayed = True
            raise error

    async def check_outcome(self, error: Exception | None) -> None:
        """Record `error`, or stop the execution if it differs from a recorded failure that could not be restored."""
        task_context, execution = self._task_context, self._task_context.execution
        if self._is_replayed or execution.is_closed or isinstance(error, GraphBubbleUp):
            return
        type_name = f"{type(error).__module__}.{type(error).__qualname__}" if error is not None else None
        if self._record and self._record["type"] != type_name:
            await self._stop_execution(self._record["type"], f"raised {type_name}" if type_name else "succeeded")
        if error is None or task_context.checkpoint_id not in execution.checkpointer.recoverable_checkpoint_ids:
            return
        entries, stored = self._list_entries(), self._serializer.make_error_storable(error)
        # Only a run of the task can await an open call, or cancel a withdrawn one, again.
        is_restorable = is_fully_restorable(stored) and all(entry.result and not entry.withdrawal for entry in entries)
        packed = self._serializer.pack(stored, "An error") if is_restorable else None
        calls = [[entry.id, entry.result.position] for entry in entries if entry.result]
        record = {"caller": self._caller.path, "type": type_name, "error": packed, "calls": calls}
        execution.checkpointer.put_step_record(self._key, record)

    def _list_entries(self) -> list[CallEntry]:
        return [
            entry
            for entry in self._task_context.execution.call_history.entries.values()
            if entry.task_path.startswith(self._task_context.path)
        ]

    async def _stop_execution(self, recorded_type: str, outcome: str) -> NoReturn:
        execution = self._task_context.execution
        diagnostic_id = compute_call_id(execution.id, "record", DIAGNOSTIC_NAME, self._key)
        details = {"task": self._task_context.node, "recorded_error": recorded_type}
        execution.call_opener.record_diagnostic(diagnostic_id, DIAGNOSTIC_NAME, self._caller.node, details)
        execution.stop_for_attention(
            Attention.from_actions(
                reason="diverged",
                message=f"The @task '{self._task_context.node}' had raised {recorded_type}, which could not be "
                f"restored, so it ran again with the node '{self._caller.node}'. This time it {outcome}. "
                "To prevent this, catch the exception inside the @task, "
                "and return a value or raise a built-in exception.",
                actions=[
                    Action(
                        description="To run the @task again and continue with its outcome",
                        command=f"recibo retry {execution.id}",
                    ),
                    Action(description="To end the execution", command=f"recibo cancel {execution.id}"),
                ],
                calls=(diagnostic_id,),
            )
        )
        await execution.halt()
