"""Derives call ids, so that a graph task that runs again gets the same id for the same request.

An id is a hash of the execution, the graph task, the request, and the request's index among the task's identical
requests. Ids are stored, so these inputs and their order must not change.
"""

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.ids import ACCEPTANCE_RECORD_NAME, compute_acceptance_id, compute_call_id, hash_parts
from recibo_orchestrator.state.call_history import INTERRUPT_CALL_NAME, TIMEOUT_CALL_NAME, CallHistory
from recibo_orchestrator.state.tool_runs import IndexAllocator, get_tool_run


class CallIdGenerator:
    """Generates the call ids and invocation numbers of one graph task."""

    def __init__(self, execution_id: str, task_id: str, call_history: CallHistory) -> None:
        self.task_allocator = IndexAllocator()
        """Numbers the requests that the current attempt makes outside a tool."""
        self._execution_id = execution_id
        self._task_id = task_id
        self._call_history = call_history

    def reset(self) -> None:
        """Count from zero again, for a new attempt of the task."""
        self.task_allocator = IndexAllocator()

    def get_allocator(self) -> IndexAllocator:
        """Return the allocator for the current code: that of the enclosing tool run, if this task started that run."""
        tool_run = get_tool_run()
        return tool_run if tool_run and tool_run.owner is self else self.task_allocator

    def allocate_call_id(self, request: CallRequest) -> str:
        if request.name == ACCEPTANCE_RECORD_NAME:
            return compute_acceptance_id(request.identity)
        if request.format_1_identity not in (None, request.identity):
            stored_id = self._allocate_id(
                request.kind, request.name, request.format_1_identity or "", request.key or ""
            )
            if stored_id in self._call_history.entries:
                return stored_id
        return self._allocate_id(request.kind, request.name, request.identity, request.key or "")

    def allocate_timeout_id(self, origin: str) -> str:
        """Return the call id for the timer of a timeout that the function named `origin` has set."""
        return self._allocate_id("timer", TIMEOUT_CALL_NAME, origin, "")

    def allocate_invocation_number(self, *key: str) -> int:
        """Return a number that replaces LangGraph's start order for the subgraph or `@task` identified by `key`."""
        return int(hash_parts(*key, self._allocate_index(key))[:15], 16) + 1

    def compute_interrupt_id(self, identity: str) -> str:
        """Return the call id of the question for the `interrupt()` with `identity`, without allocating an index."""
        return compute_call_id(self._execution_id, self._task_id, "question", INTERRUPT_CALL_NAME, identity, "", "0")

    def _allocate_id(self, *key: str) -> str:
        return compute_call_id(self._execution_id, self._task_id, *key, self._allocate_index(key))

    def _allocate_index(self, key: tuple[str, ...]) -> str:
        return str(self.get_allocator().allocate_index(key))
