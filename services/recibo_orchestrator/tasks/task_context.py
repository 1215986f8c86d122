"""Implements the SDK's `TaskRuntime`: turns the requests of one graph task into recorded or new calls."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

from recibo._internal.runtime_protocol import CallRequest, DelegationRunner, ModelAccess, requested_by_model
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.errors import UsageError
from recibo_contracts.http import Action, Attention
from recibo_contracts.messages import CallResult
from recibo_contracts.serialization.codec import encode_for_display
from recibo_orchestrator.deduplication.fork_history import store_blocked_request
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.record_matcher import RecordMatcher
from recibo_orchestrator.replay.result_sequencer import LOOP_ITERATIONS_BETWEEN_RESULTS
from recibo_orchestrator.replay.subgraph_tracker import SUBGRAPH_CHECKPOINT_ADVICE, SubgraphTracker
from recibo_orchestrator.state import task_spans
from recibo_orchestrator.state.branches import get_current_branch
from recibo_orchestrator.state.call_history import SIDE_EFFECT_KINDS, CallEntry
from recibo_orchestrator.state.request_history import add_to_history
from recibo_orchestrator.state.task_attempt import TaskAttempt, current_attempt, in_sync_graph_task
from recibo_orchestrator.state.tool_runs import get_tool_run
from recibo_orchestrator.tasks.model_access import TaskModelAccess
from recibo_orchestrator.tasks.protocols import TaskServices

_RECORD_POLICY = CallPolicy()


class TaskContext(GraphTask):
    """The runtime of one graph task's code. The task is registered for the duration of a `with` block."""

    execution: TaskServices

    def __init__(
        self,
        execution: TaskServices,
        parent: TaskContext | None = None,
        task_id: str = "",
        node: str = "",
        checkpoint_id: str = "",
        *,
        is_functional: bool = False,
        is_subgraph: bool = False,
        subgraph_path: str = "",
    ) -> None:
        super().__init__(execution, parent, task_id, node, checkpoint_id, is_functional, subgraph_path)
        self.is_subgraph = is_subgraph
        """Whether the node is itself a compiled graph."""
        self.subgraphs = SubgraphTracker(self, execution.tasks)
        self.unawaited_calls: dict[Any, None] = {}
        self.model_access: TaskModelAccess | None = None
        self.record_matcher: RecordMatcher | None = None

    def __enter__(self) -> None:
        self.execution.tasks.register_task(self)
        self.execution.record_activity()
        self.execution.withdrawals.record_start(self)
        self.sequencer.start_attempt()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):
            self.execution.withdrawals.record_failure(self)
        self.is_finished = True
        self.record_matcher = None  # It refers to this task, and the reference cycle would delay freeing both.
        self.cancel_waiters()
        self.execution.tasks.unregister_task(self)
        self.execution.record_activity()

    def restart(self) -> None:
        """Start a new attempt of the task in this process, after a retry or an answered interrupt."""
        self.attempt.supersede()
        self.attempt = TaskAttempt(self.attempt.parent)
        current_attempt.set(self.attempt)
        self.cancel_waiters()
        self.execution.withdrawals.record_restart(self)
        task_spans.record_restart()
        self.unawaited_calls = {}
        if self.model_access:
            self.model_access.restart()
        self.call_ids.reset()
        self.request_history, self.record_matcher = {}, None
        self.sequencer.start_attempt()
        self.execution.call_history.expect_replay(self.requested_calls)

    def restore_model_generation(self, generation: int) -> None:
        """Continue with the `TaskModelAccess.generation` that an earlier run of the execution had reached."""
        self.model_access = TaskModelAccess(self.execution, self, generation)

    def request_recorded_question(self, identity: str) -> CallEntry | None:
        """Return the recorded question of the `interrupt()` with `identity`, if any, and mark it as requested."""
        entry = self.execution.call_history.entries.get(self.call_ids.compute_interrupt_id(identity))
        if entry:
            self.mark_requested(entry)
        return entry

    # The `TaskRuntime` protocol, which documents these members

    @property
    def task_location(self) -> tuple[str, str, str]:
        return self.node, self.execution.id, self.execution.conversation_id

    @property
    def delegation_runners(self) -> Mapping[str, DelegationRunner]:
        return self.execution.flow.delegation_runners

    def is_replaying_format_1(self) -> bool:
        entries = self.execution.call_history.entries_by_task.get(self.path, ())
        return any(entry.is_format_1 and not self.sequencer.has_requested(entry) for entry in entries)

    def has_memory(self, specialist: str) -> bool:
        return specialist in self.execution.flow.specialists_with_memory

    def has_effects(self, specialist: str) -> bool:
        is_presumed = specialist in self.execution.flow.specialists_with_presumed_effects
        return not is_presumed and self.execution.call_history.may_apply_effects("delegation", specialist)

    async def submit_call(self, request: CallRequest) -> CallResult:
        await self._check_durable()
        if self.model_access:
            self.model_access.mark_responses_consumed()
        if (effect := self.execution.workspace.effects.get(request.name)) and effect.repeatable:
            request.mark_repeatable()
        if request.kind == "effect" and not request.from_model and get_tool_run() is not None:
            request.mark_from_tool()
        if request.kind == "delegation" and self.execution.call_history.may_apply_effects(request.kind, request.name):
            request.mark_specialist_with_effects(is_from_tool=get_tool_run() is not None or requested_by_model.get())
        if request.is_deduplicated:
            await self.execution.deduplicator.result_reuse.load_candidates(request)
            await self.raise_if_stale()
        call_id, withdrawals = self.call_ids.allocate_call_id(request), self.execution.withdrawals
        while True:
            result = await self._request_call(call_id := withdrawals.resolve_call_id(call_id), request)
            if withdrawals.resolve_call_id(call_id) == call_id:
                if result.error and (branch := get_current_branch()):
                    branch.record_failure()
                return result

    async def record_value[T](
        self, name: str, produce: Callable[[], Awaitable[T]], identity: str = "", format_1_identity: str | None = None
    ) -> T:
        await self._check_durable()
        request = CallRequest("record", name, b"null", identity, _RECORD_POLICY, format_1_identity=format_1_identity)
        self.record_matcher = self.record_matcher or RecordMatcher(self)
        matched_id = None if identity else await self.record_matcher.find_call_id(name)
        call_id = matched_id or self.call_ids.allocate_call_id(request)
        entries, serializer = self.execution.call_history.entries, self.execution.serializer
        if call_id not in entries:
            self._running_producer_count += 1
            try:
                value = await produce()
            finally:
                self._running_producer_count -= 1
                self.execution.record_activity()
            serialized_value = serializer.pack(value, f"The recorded value '{name}'")
            await self._check_durable()
            if call_id not in entries:
                recorded = encode_for_display(value), serialized_value
                self.execution.call_opener.open_call(call_id, request, self.node, self.path, recorded)
        # The value is sequenced like any result, so that parallel coroutines reach their next calls in the same order.
        await self._wait_for_result(entry := entries[call_id])
        recorded_value: T = serializer.unpack(entry.serialized_value or b"")
        return recorded_value

    async def get_model_access(self) -> ModelAccess:
        await self.raise_if_stale()
        self.model_access = self.model_access or TaskModelAccess(self.execution, self)
        return await self.model_access.get_access()

    async def report_invalid_result(self, result: CallResult, reason: str) -> NoReturn:
        self.execution.stop_for_attention(
            Attention.from_actions(
                reason="contract_changed",
                message=f"'{result.name}' has completed, but its result doesn't fit this graph's type. {reason}",
                actions=[
                    Action(
                        description="Make the type accept the recorded result, then",
                        command=f"recibo retry {self.execution.id}",
                    )
                ],
                calls=(result.call,),
            )
        )
        await self.execution.halt()

    # Calls

    async def _request_call(self, call_id: str, request: CallRequest) -> CallResult:
        execution, history = self.execution, self.execution.call_history
        has_side_effects = history.may_apply_effects(request.kind, request.name)
        if call_id not in history.entries and history.unreplayed_effects:
            # A reused failure has no call, so a replay must get it before it can request the effects that followed.
            duplicate = await execution.deduplicator.duplicate_children.find_duplicate(self, request)
            await self.raise_if_stale()
            if isinstance(duplicate, CallResult):
                return duplicate
        while call_id not in history.entries and has_side_effects and history.unreplayed_effects:
            self.blocked_requests.append(request)
            execution.record_activity()
            try:
                await history.all_effects_replayed.wait()
            finally:
                self.blocked_requests.remove(request)
            await self._check_durable()
        if call_id not in history.entries and has_side_effects:
            await execution.withdrawals.wait_before_new_effect(self)
        entry = history.entries.get(call_id) or await self._open_call(call_id, request)
        if isinstance(entry, CallResult):
            return entry
        entry.set_identity(request.identity)
        mark_completed = add_to_history(self, entry)
        try:
            return await self._wait_for_result(entry)
        finally:
            mark_completed()

    async def _open_call(self, call_id: str, request: CallRequest) -> CallEntry | CallResult:
        """Open a new call, or return the earlier failure that `request` reuses."""
        execution = self.execution
        deduplicator = execution.deduplicator if request.kind in SIDE_EFFECT_KINDS else None
        reused = await deduplicator.find_earlier_call(self, call_id, request) if deduplicator else None
        await self.raise_if_stale()
        if isinstance(reused, Attention):
            if reused.reason == "forked":
                store_blocked_request(execution.checkpointer, request, reused)
            execution.stop_for_attention(reused)
            await execution.halt()
        if isinstance(reused, CallResult):
            if reused.error:  # The ledger reuses only successes, and a retry of the execution must reopen this call.
                return reused
            reused = reused.call
        entry = execution.call_opener.open_call(call_id, request, self.node, self.path, reused_call_id=reused)
        if deduplicator:
            deduplicator.result_reuse.register_call(request, entry, reused)
        return entry

    async def _wait_for_result(self, entry: CallEntry) -> CallResult:
        waiter = self.execution.withdrawals.create_waiter(self, entry, current_attempt.get())
        try:
            self.execution.timeouts.start_enclosing_timers(waiter)
            result = await waiter
            task_spans.record_delivery(result.position)
            return result
        finally:
            self.execution.withdrawals.remove_waiter(waiter)

    async def _check_durable(self) -> None:
        """Call `raise_if_stale`, and raise `UsageError` if a recovery could not replay a call that is made now."""
        unsaved_task = self._find_unsaved_task()
        if unsaved_task:  # Under durability="async" the checkpoint is saved a few event loop iterations later.
            for _ in range(LOOP_ITERATIONS_BETWEEN_RESULTS):
                await asyncio.sleep(0)
            unsaved_task = self._find_unsaved_task()
        await self.raise_if_stale()
        if in_sync_graph_task.get():
            raise UsageError(
                f"The node '{self.node}' runs a graph with `invoke` or `stream`, and that graph makes a durable call, "
                "which a crash could repeat or lose. Write recibo.blocking(graph.ainvoke(...)) in its place."
            )
        if unsaved_task:
            raise UsageError(
                f"The node '{unsaved_task.node}' can't make a durable call or interrupt: its graph's checkpoints "
                f"aren't saved with the execution, so a crash would repeat the call. {SUBGRAPH_CHECKPOINT_ADVICE}"
            )

    def _find_unsaved_task(self) -> GraphTask | None:
        """Return the innermost of this task and its ancestors whose checkpoint a recovery would not find."""
        task: GraphTask = self
        while task.parent:
            if task.checkpoint_id not in self.execution.checkpointer.recoverable_checkpoint_ids:
                return task
            task = task.parent
        return None
