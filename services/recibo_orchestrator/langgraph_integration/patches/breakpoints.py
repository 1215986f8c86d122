"""Turns `interrupt_before` and `interrupt_after` into questions, so that the execution waits instead of returning.

Whether a step has a breakpoint depends only on its checkpoint, so a replay opens the same question.
"""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.constants import TAG_HIDDEN

from recibo._internal.durable_calls import encode_question, get_output_or_raise
from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.turn_options import ALL_NODES, BREAKPOINT_CALL_NAME, Breakpoints
from recibo_orchestrator.langgraph_integration.interrupts import INTERRUPT_POLICY
from recibo_orchestrator.langgraph_integration.patches.context import current_execution, current_task_context
from recibo_orchestrator.state.task_attempt import current_attempt
from recibo_orchestrator.tasks.task_context import TaskContext

METADATA_KEY = "recibo_breakpoint"
"""In a checkpoint's metadata: true to pause before its step, and false to skip an `interrupt_before`."""
_ATTRIBUTE = "recibo_breakpoints"


class LoopBreakpoints:
    """The breakpoints of one `PregelLoop`. They replace LangGraph's own checks."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._compiled = Breakpoints(before=tuple(loop.interrupt_before), after=tuple(loop.interrupt_after))
        self._requested = Breakpoints()
        self._amended_checkpoint_id: str | None = None
        self._put_checkpoint = loop._put_checkpoint
        loop.interrupt_before = loop.interrupt_after = ()
        loop._put_checkpoint = self._put_marked_checkpoint

    def set_requested(self, breakpoints: Breakpoints, amended_checkpoint_id: str | None = None) -> None:
        """Replace the run's own breakpoints. The step of `amended_checkpoint_id` has begun, and gets no new one."""
        self._requested, self._amended_checkpoint_id = breakpoints, amended_checkpoint_id

    def _put_marked_checkpoint(self, metadata: dict[str, Any]) -> None:
        names = (*self._compiled.after, *self._requested.after)
        if metadata.get("source") == "loop" and _has_matching_task(self._loop.tasks.values(), names):
            metadata[METADATA_KEY] = True
        self._put_checkpoint(metadata)

    async def run_step(self, step: AsyncIterator[None]) -> AsyncIterator[None]:
        """Wait at the current step's breakpoint, if it has one, and then iterate `step`."""
        loop = self._loop
        is_paused = loop.checkpoint_metadata.get(METADATA_KEY)
        if is_paused is None:
            is_paused = _has_matching_task(loop.tasks.values(), (*self._compiled.before, *self._requested.before))
        is_amended = loop.checkpoint["id"] == self._amended_checkpoint_id
        if is_paused or is_amended:
            yield  # The graph streams the previous step's values.
            await self._wait_for_answer(opens_question=not is_amended)
        async for _ in step:
            yield

    async def _wait_for_answer(self, *, opens_question: bool) -> None:
        loop, execution, parent = self._loop, current_execution.get(), current_task_context.get()
        assert parent is not None
        checkpoint_id, nodes = loop.checkpoint["id"], [task.name for task in loop.tasks.values()]
        namespace = loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
        subgraph_path = parent.subgraphs.get_invocation_path(namespace) if parent.path else ""
        context = TaskContext(
            execution,
            parent,
            f"{BREAKPOINT_CALL_NAME}-{checkpoint_id}",
            nodes[0],
            checkpoint_id,
            subgraph_path=subgraph_path,
        )
        question = encode_question({"when": "breakpoint", "next": nodes})
        request = CallRequest("question", BREAKPOINT_CALL_NAME, question, "", INTERRUPT_POLICY)
        entry = execution.call_history.entries.get(context.call_ids.allocate_call_id(request))
        context.call_ids.reset()
        if entry.owner_path != context.path if entry else not opens_question:
            return
        with current_task_context.set(context), current_attempt.set(context.attempt), context:
            result = await context.submit_call(request)
        get_output_or_raise(result)
        if subgraph_path:  # A replay resumes the subgraph at a later step, and doesn't request this question again.
            execution.transfer_call_ownership(execution.call_history.entries[result.call], subgraph_path)


def _has_matching_task(tasks: Iterable[Any], names: tuple[str, ...]) -> bool:
    return any(
        task.name in names or (ALL_NODES in names and TAG_HIDDEN not in (task.config.get("tags") or ()))
        for task in tasks
    )


def ensure_breakpoints(loop: Any) -> LoopBreakpoints:
    if _ATTRIBUTE not in vars(loop):
        vars(loop)[_ATTRIBUTE] = LoopBreakpoints(loop)
    breakpoints: LoopBreakpoints = vars(loop)[_ATTRIBUTE]
    return breakpoints


def get_breakpoints(runner: Any) -> LoopBreakpoints | None:
    """Return the breakpoints of the loop that the `PregelRunner` `runner` belongs to."""
    breakpoints: LoopBreakpoints | None = vars(runner.put_writes().__self__).get(_ATTRIBUTE)
    return breakpoints
