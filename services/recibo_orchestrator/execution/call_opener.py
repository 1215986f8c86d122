"""Opens the new calls of one execution: adds each to the call history and to the next commit."""

from collections.abc import Mapping
from typing import Any

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts import limits
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import LimitExceeded
from recibo_contracts.serialization.codec import encode_for_display
from recibo_orchestrator.execution.call_factory import begin_call, validate_call_is_declared
from recibo_orchestrator.execution.commit_buffer import CommitBuffer
from recibo_orchestrator.execution.tracing import ExecutionTracer
from recibo_orchestrator.state.call_history import INPUT_PREVIEW_BYTES, CallEntry, CallHistory
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_orchestrator.tasks.protocols import ValueSerializer
from recibo_platform.engine.calls.batch_commit import NewCall


class CallOpener:
    def __init__(
        self,
        execution: ExecutionControl,
        call_history: CallHistory,
        buffer: CommitBuffer,
        workspace: Workspace,
        tracer: ExecutionTracer,
        serializer: ValueSerializer,
        heads: Mapping[str, str],
    ) -> None:
        """`heads` is the checkpointer's live mapping from a namespace to its latest checkpoint id."""
        self._execution = execution
        self._call_history = call_history
        self._buffer = buffer
        self._workspace = workspace
        self._tracer = tracer
        self._serializer = serializer
        self._heads = heads

    def open_call(
        self,
        call_id: str,
        request: CallRequest,
        node: str,
        task_path: str,
        recorded: tuple[bytes, bytes] | None = None,
        reused_call_id: str | None = None,
    ) -> CallEntry:
        """Open a call. For a `record` call, `recorded` is its value as display JSON and in serialized form."""
        if len(self._call_history.entries) >= limits.MAX_CALLS_PER_STEP:
            raise LimitExceeded(f"One step of a graph may make {limits.MAX_CALLS_PER_STEP:,} calls. Use several steps.")
        validate_call_is_declared(request, self._workspace)
        output, serialized_value = recorded or (None, None)
        trace, enclosing_spans = self._tracer.start_call_span(call_id, request.kind)
        call = begin_call(call_id, request, self._execution.conversation_id, node, trace, output, reused_call_id)
        call.receipt.enclosing_spans = enclosing_spans
        preview = request.input[:INPUT_PREVIEW_BYTES]
        entry = CallEntry(
            call_id, request.kind, request.name, request.policy, task_path, task_path, preview, serialized_value
        )
        self._call_history.add_entry(entry)
        worker = self._workspace.get_worker(request.name)
        window_size = worker.queue_window_size if worker else 0
        schemas = (request.schema, request.input_schema, request.key_schema, *request.undo_schemas)
        self._buffer.add_call(
            NewCall(call, request.input, window_size, self._heads[""], task_path, serialized_value, request.evidence),
            filter(None, schemas),
        )
        return entry

    def record_diagnostic(self, call_id: str, name: str, node: str, details: dict[str, Any]) -> None:
        """Store `details` once as a `record` call, which every client shows with the execution's other calls.

        The call belongs to no graph task, so no replay has to request it.
        """
        if not self._execution.is_closed and call_id not in self._call_history.entries:
            request = CallRequest("record", name, b"null", "", CallPolicy())
            recorded = encode_for_display(details), self._serializer.pack(details, name)
            self.open_call(call_id, request, node, "", recorded)
