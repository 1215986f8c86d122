"""Runs one execution while it is in this process's memory, from its acquisition to its last commit."""

import asyncio
import copy
import enum
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.store.memory import InMemoryStore
from pydantic_core import from_json

from recibo._internal import runtime_protocol
from recibo.policies import active_rules
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Failure, InvalidPayload, Unavailable, UsageError
from recibo_contracts.http import Attention
from recibo_contracts.messages import AttemptReport, CallResult
from recibo_contracts.redaction import scoped_secrets
from recibo_contracts.run_config import StreamOptions
from recibo_contracts.serialization.state_encoding import encode_state
from recibo_contracts.turn_options import StateUpdates
from recibo_orchestrator.concurrency.timeouts import TimeoutTracker
from recibo_orchestrator.concurrency.withdrawals import WithdrawalTracker
from recibo_orchestrator.deduplication.deduplicator import Deduplicator
from recibo_orchestrator.dispatch.dispatcher import DirectAttempt, DirectDispatcher
from recibo_orchestrator.execution import stream_publisher
from recibo_orchestrator.execution.call_opener import CallOpener
from recibo_orchestrator.execution.commit_buffer import CommitBuffer, CommitScheduler
from recibo_orchestrator.execution.context_defaults import ContextDefaults
from recibo_orchestrator.execution.graph_config import build_graph_config
from recibo_orchestrator.execution.result_reader import ExpectedResult, ResultReader
from recibo_orchestrator.execution.run_graphs import RunGraphBuilder
from recibo_orchestrator.execution.run_streams.publisher import RunStreamPublisher
from recibo_orchestrator.execution.run_streams.replay_buffer import ReplayBuffer
from recibo_orchestrator.execution.start_validation import validate_start
from recibo_orchestrator.execution.tracing import ExecutionTracer
from recibo_orchestrator.execution.turn_loader import TurnLoader
from recibo_orchestrator.failures import build_crash_attention, build_failure
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.patches.context import current_execution, current_task_context
from recibo_orchestrator.langgraph_integration.private_api import CHECKPOINTER_CONFIG_KEY
from recibo_orchestrator.langgraph_integration.state_updates import apply_state_updates
from recibo_orchestrator.langgraph_integration.store import StoreFactory
from recibo_orchestrator.langgraph_integration.task_failures import delete_failure_records
from recibo_orchestrator.langgraph_integration.untracked_values import UntrackedValues
from recibo_orchestrator.loading.context_schema import parse_caller_context
from recibo_orchestrator.loading.flow_loader import Graph, LoadedFlow
from recibo_orchestrator.replay.progress import ReplayProgress
from recibo_orchestrator.replay.task_registry import TaskRegistry
from recibo_orchestrator.state.call_history import CallEntry, CallHistory
from recibo_orchestrator.state.memory_account import MemoryAccount
from recibo_orchestrator.state.task_spans import current_span
from recibo_orchestrator.tasks.task_context import TaskContext
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.batch_commit import DirectResult, ExecutionCommit, StopReason
from recibo_platform.engine.calls.receipts import UnparsableReceipt, build_quarantine_attention
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.observability import tracing
from recibo_platform.observability.logging import log
from recibo_platform.payloads.read_listener import payload_read_listener
from recibo_platform.runtime.memory_budget import ByteSemaphore
from recibo_platform.runtime.periodic_task import spawn_task

MAX_TAKEOVERS = 10
"""Ends a crash loop that isolation did not end, for example because no child process can start."""
_UNSTREAMED_OPTIONS: dict[str, Any] = {"stream_mode": "values"}


class RunnerState(enum.IntEnum):
    """The state of a runner. It only increases, and it is final from `PARKED` on."""

    RUNNING = enum.auto()
    DRAINING = enum.auto()
    """The process is shutting down, so the graph's next step is left to another process."""
    PARKED = enum.auto()
    """The execution waits in the database for a result."""
    STOPPED = enum.auto()
    """The execution has ended, needs attention, or was released to another process."""
    ABANDONED = enum.auto()
    """The runner was dropped without a last commit."""


@dataclass(frozen=True)
class RunnerDependencies:
    """The objects that all the runners of a process share."""

    settings: Settings
    workspace: Workspace
    database: Database
    bus: MessageBus
    store_factory: StoreFactory
    writer: CommitScheduler
    dispatcher: DirectDispatcher
    memory_budget: ByteSemaphore
    replay_buffer: ReplayBuffer
    unregister_runner: Callable[[ExecutionRunner], None]
    checkpointer_class: type[BufferedCheckpointer] = BufferedCheckpointer


class ExecutionRunner:
    """Recovers an execution, invokes its graph and stops it. Its collaborators see it only through protocols."""

    def __init__(
        self,
        dependencies: RunnerDependencies,
        flow: LoadedFlow,
        row: queries.orchestrator.AcquiredExecutionRow,
        *,
        is_eager_start: bool = False,
        is_output_awaited: bool = False,
    ) -> None:
        self.is_output_awaited = is_output_awaited
        # Only the ledger's claim accounts for the attempts that a restore may have lost.
        self.allows_direct_dispatch = not row.is_restored
        self.id: str = row.id
        self.conversation_id: str = row.conversation_id
        self.token: str = row.token
        self.priority: int = row.priority
        self.is_child = row.is_child
        # Within one priority, work that has started precedes new work.
        memory_priority = 2 * row.priority + (row.is_child or not row.is_first_run)
        self.memory = MemoryAccount(dependencies.memory_budget.create_reservation(memory_priority))
        self.flow = flow
        self.serializer = flow.serializer.copy() if flow.factory else flow.serializer
        self.workspace = dependencies.workspace
        self.gateway_url = dependencies.settings.gateway_url
        self.loop = asyncio.get_running_loop()
        self.state = RunnerState.RUNNING
        self.started_at = self.last_active_at = time.monotonic()
        self.released_call_ids = frozenset[str](row.released or ())
        self._dependencies = dependencies
        self._row = row
        self._is_eager_start = is_eager_start
        self._attributes = {"conversation_id": row.conversation_id, "execution_id": self.id, "flow": flow.name}
        self._tracer = ExecutionTracer(
            tracing.TraceContext(row.traceparent, row.tracestate), self._attributes, row.traced, row.takeovers > 0
        )
        self._graph_control = RunControl()
        self.is_agent_server_run = False
        self._stream_options: StreamOptions | None = None
        self._context_defaults: ContextDefaults | None = None

        self.nodes_by_error_id: dict[int, str] = {}
        self.tasks = TaskRegistry()
        self.call_history = CallHistory(self.id, self.released_call_ids, self.workspace.specialists)
        self.replay_progress = ReplayProgress(self.call_history)
        self._main_task = spawn_task(self._run())

    # Collaborators that refer back to the runner. `_release_collaborators` drops them.

    @functools.cached_property
    def checkpointer(self) -> BufferedCheckpointer:
        return self._dependencies.checkpointer_class(
            self._dependencies.database, self.serializer, self, self.conversation_id, from_json(self._row.heads)
        )

    @functools.cached_property
    def commit_buffer(self) -> CommitBuffer:
        buffer = CommitBuffer(
            self,
            self._dependencies.writer,
            self.call_history,
            self.checkpointer.drain_into,
            tracks_progress=self._row.takeovers > 0,
            start_fingerprint=self.flow.fingerprint if self._is_eager_start else None,
        )
        if self.state is RunnerState.ABANDONED:
            buffer.discard()
        return buffer

    @functools.cached_property
    def call_opener(self) -> CallOpener:
        heads = self.checkpointer.heads
        return CallOpener(
            self, self.call_history, self.commit_buffer, self.workspace, self._tracer, self.serializer, heads
        )

    @functools.cached_property
    def withdrawals(self) -> WithdrawalTracker:
        return WithdrawalTracker(self, self.commit_buffer.add_withdrawal)

    @functools.cached_property
    def timeouts(self) -> TimeoutTracker:
        return TimeoutTracker(self, self.tasks, self.withdrawals)

    @functools.cached_property
    def untracked_values(self) -> UntrackedValues:
        return UntrackedValues(self, self.call_opener, self.flow.name)

    @functools.cached_property
    def result_reader(self) -> ResultReader:
        return ResultReader(self, self._tracer, self._dependencies.database, self._row.traced, self._row.is_first_run)

    @functools.cached_property
    def deduplicator(self) -> Deduplicator:
        return Deduplicator(
            self, self.withdrawals, self._dependencies.database, has_stored_calls=not self._row.is_first_run
        )

    @functools.cached_property
    def turn(self) -> TurnLoader:
        return TurnLoader(self, self._dependencies.database, self._row)

    def _release_collaborators(self) -> None:
        """Break the reference cycles of a finished run, so that it is freed without a garbage collection.

        A thread or a task that outlives its node can still reach the runner, and then gets new, empty collaborators.
        """
        if self._main_task.done() and not any(self.tasks):
            for name in _COLLABORATOR_NAMES:
                vars(self).pop(name, None)

    # State

    @property
    def is_closed(self) -> bool:
        return self.state >= RunnerState.PARKED

    @property
    def is_cancelling(self) -> bool:
        """Whether the graph's own asyncio task is being cancelled, as it is when the process exits."""
        return self._main_task.cancelling() > 0

    @property
    def has_unstored_value(self) -> bool:
        """Whether a park would lose a value that the graph can read."""
        return (
            self.untracked_values.has_unstored_value
            or self.checkpointer.has_incomplete_error
            or (self._context_defaults is not None and self._context_defaults.has_unstored_value)
        )

    def record_activity(self) -> None:
        self.last_active_at = time.monotonic()

    # Recovery and graph invocation

    async def _run(self) -> None:
        root_context = TaskContext(self)
        active_rules.set(self.flow.rules)
        payload_read_listener.set(self.memory.record_read)
        # The variables are reset because `_main_task` keeps its context, which would form a reference cycle.
        with (
            current_execution.set(self),
            current_span.set(self._tracer.root_span),
            current_task_context.set(root_context),
            runtime_protocol.current_runtime.set(root_context),
        ):
            await self._run_to_outcome()

    async def _run_to_outcome(self) -> None:
        try:
            input_row = await self._recover()
            with tracing.use_parent_span(self._tracer.run_trace):
                output = await self._invoke_graph(input_row)
            self.stop("completed", output=encode_state(output, self.flow.output_codec))
        except GraphDrained:
            self.stop("released")
        except BaseException as error:
            if self.is_closed or not self.is_cancelling:
                self.fail(error)
            else:  # The process is exiting, which is not a failure of this execution.
                self.abandon()

    async def _recover(self) -> queries.orchestrator.ExecutionInputRow:
        """Load what earlier runs and turns have recorded, and return the execution's input and context."""
        row, database = self._row, self._dependencies.database
        if row.takeovers >= MAX_TAKEOVERS:
            message = (
                f"{row.takeovers} orchestrators in a row died while running it. One of its nodes may be the cause."
            )
            self.stop_for_attention(build_crash_attention(self.id, message))
            await self.halt()
        try:
            if not row.is_first_run:
                await self.result_reader.load_call_history(self.checkpointer.heads.get(""))
            if row.has_inherited_calls:
                await self.deduplicator.fork_history.load_calls(database)
            if row.input and row.context:
                input_row = queries.orchestrator.ExecutionInputRow(row.input, row.context)
            else:
                (input_row,) = await self.memory.read_payloads(
                    lambda: queries.orchestrator.get_execution_input(database, id=self.id)
                )
                await self.memory.reserve_parsed_size([input_row.input])
            # A child has the context of its root execution, to which the options apply.
            run_config = None if row.is_child else parse_caller_context(input_row.context).config
            if run_config or row.follows_failed_turn:
                options = run_config.turn if run_config else None
                await self.turn.load_turn(options, input_row.input, self.checkpointer, self.deduplicator)
            await validate_start(database, self.checkpointer, self.flow, row, input_row)
            return input_row
        except Unavailable:
            self.abandon()
            await self.halt()

    async def _invoke_graph(self, input_row: queries.orchestrator.ExecutionInputRow) -> Any:
        row, caller_context = self._row, parse_caller_context(input_row.context)
        if caller_context.user:
            scoped_secrets.set(caller_context.user.list_secrets())
        input = self.turn.decode_input(self.flow, input_row.input)
        if caller_context.config and not row.is_child:  # A child reads the context of its root.
            self.is_agent_server_run, self._stream_options = True, caller_context.config.stream
        strict = row.is_first_run and not row.is_child
        if self.flow.context_schema.find_default_factories(caller_context):
            self._context_defaults = ContextDefaults(self, self.flow, self.checkpointer, self.call_opener)
            context = await self._context_defaults.create_context(
                row.requested_by, caller_context, strict=strict, is_resumed=not row.is_first_run
            )
        else:
            context = self.flow.context_schema.build_context(row.requested_by, caller_context, strict=strict)
        config = build_graph_config(self.flow, self.id, self.conversation_id, row.requested_by, caller_context)
        if self.flow.factory is None:
            return await self._stream_graph(self.flow.graph, input, config, context)
        builder = RunGraphBuilder(self, self.flow, self.checkpointer, self.serializer, is_resumed=not row.is_first_run)
        factory_config = {key: copy.copy(section) for key, section in config.items()}  # A factory may change them.
        async with builder.open_graph(factory_config, context, self._dependencies.store_factory(self, None)) as graph:
            return await self._stream_graph(graph, input, config, context)

    async def _stream_graph(self, graph: Graph, input: Any, config: Any, context: Any) -> Any:
        row, output = self._row, None
        if graph.store is None or isinstance(graph.store, InMemoryStore):  # Its items would be lost with the process.
            graph = copy.copy(graph)
            graph.store = self._dependencies.store_factory(self, graph.store)
        config["configurable"][CHECKPOINTER_CONFIG_KEY] = self.checkpointer
        if isinstance(input, StateUpdates) and (start := self.turn.take_start()):
            return await apply_state_updates(graph, config, self.checkpointer, input, start)
        # The input is always passed, and LangGraph ignores it when it resumes.
        stream_graph: Any = functools.partial(
            graph.astream, **(stream_publisher.STREAM_OPTIONS if row.streamed else _UNSTREAMED_OPTIONS)
        )
        if options := self._stream_options:
            run_publisher = RunStreamPublisher(
                self._dependencies.replay_buffer,
                self.id,
                row.run_number,
                options,
                config["configurable"].get("run_id"),
                lambda: self.is_closed,
                lambda: any(
                    entry.kind in ("effect", "delegation", "child") for entry in self.call_history.entries.values()
                ),
            )
            stream_graph = functools.partial(
                run_publisher.stream_graph, graph, is_first_attempt=row.is_first_run, has_frames=row.streamed
            )
        chunks = stream_graph(
            input,
            config,
            context=context,
            output_keys=graph.output_channels,
            durability="sync",
            control=self._graph_control,
        )
        if row.streamed:
            publisher = stream_publisher.StreamPublisher(
                self._dependencies.bus, self.id, row.run_number, not row.is_first_run, lambda: self.is_closed
            )
            return await publisher.publish_stream(chunks)
        async for values in chunks:
            output = values
        return output

    # Callbacks of the checkpointer

    def handle_task_finished(self, task_id: str) -> None:
        """Transfer a task's calls to their next owner, in the same commit as the writes that mark it as finished."""
        if task := self.tasks.pop_exited_task(task_id):
            if skipped_effects := self.call_history.list_unreplayed_effects(task.path):
                # The task's writes are not stored, so it runs again when the execution is retried.
                self.stop_for_attention(self.call_history.build_skipped_calls_attention(skipped_effects))
                return
            entries = task.requested_calls
            while task.parent and task.parent.has_returned:  # A `@task` may outlive its caller.
                task = task.parent
            for entry in entries:
                self.transfer_call_ownership(entry, task.call_owner_path)

    def transfer_call_ownership(self, entry: CallEntry, owner_path: str) -> None:
        self.commit_buffer.transfer_call_ownership(entry, owner_path)

    def advance_step(self) -> None:
        """End the root graph's step, or stop the execution if its replay has skipped a recorded effect."""
        if self.is_closed:
            return
        if skipped_effects := self.call_history.unreplayed_effects:
            self.stop_for_attention(self.call_history.build_skipped_calls_attention(list(skipped_effects.values())))
            return
        self.call_history.clear_step()
        self.memory.clear_step()
        self.tasks.clear_exited_tasks()
        self.commit_buffer.clear_ownership_transfers()
        # After an earlier request, a subgraph would raise GraphDrained into a node, which could catch it.
        if self.state is RunnerState.DRAINING:
            self._graph_control.request_drain()

    def schedule_commit(self) -> None:
        self.commit_buffer.schedule_delayed_commit()

    async def wait_for_commit(self) -> None:
        await self.commit_buffer.wait_for_commit()

    async def wait_for_result_commit(self) -> None:
        await self.commit_buffer.wait_for_result_commit()

    # Results of direct grants

    def can_record_result(self, call_id: str) -> bool:
        # A stream's frames or a model request would publish what the graph derives from the result.
        if self.is_closed or self._row.streamed or self._stream_options or self.call_history.has_model_access:
            return False
        return self.call_history.is_only_unsettled(call_id)

    def expect_result(self, direct_attempt: DirectAttempt, previous_position: int, position: int) -> None:
        self.result_reader.expect_result(ExpectedResult(direct_attempt, previous_position, position))

    def accept_direct_result(self, capability: str, report: AttemptReport) -> bool:
        """Continue the graph with a worker's result, and buffer that result. Return False to leave it to the ledger."""
        expected = self.result_reader.take_expected_result(capability, report)
        if expected is None or not self.can_record_result(report.call):
            return False
        call = self._dependencies.dispatcher.complete_call(expected.direct_attempt, report)
        if call:
            self.commit_buffer.add_result(result := DirectResult(call, report, expected.position))
            self.result_reader.deliver_direct_result(result)
        return call is not None

    # Callbacks of the commit buffer and the result reader

    def handle_commit(self, commit: ExecutionCommit, is_written: bool) -> None:
        if commit.stop_reason or not is_written:
            self.abandon()
            return
        self.memory.record_commit(commit.payload_size)
        if commit.has_recorded_values:
            self.result_reader.schedule_read()

    def restore_call(self, entry: CallEntry) -> None:
        self.call_history.add_entry(entry)
        self.withdrawals.track_entry(entry)

    def handle_result(self, result: CallResult) -> None:
        entry = self.call_history.entries.get(result.call)
        if result.parent_call_id and not self.is_closed:
            self.deduplicator.result_reuse.register_nested_call(result.name)
        if entry and entry.result is None and not self.is_closed:
            self.call_history.settle_entry(entry, result)
            self.commit_buffer.clear_admission_wait()
            self.record_activity()
            if entry.is_unapplied:
                self.call_history.mark_replayed(entry)
            if entry.is_timeout:
                self.timeouts.track_timer(entry)
            self.withdrawals.unblock_tasks(entry)
            for task in self.tasks.get_tasks(entry.task_path):
                task.sequencer.enqueue_result(entry)

    # Leaving memory

    def begin_draining(self) -> None:
        """Release the execution when the root graph's current step ends."""
        if self.state is RunnerState.RUNNING:
            self.state = RunnerState.DRAINING
        if self.memory.reservation.is_waiting and not any(self.tasks):
            self.stop("released")

    def stop(
        self,
        reason: StopReason,
        *,
        output: bytes | None = None,
        error: Failure | None = None,
        attention: Attention | None = None,
    ) -> None:
        """Commit what is buffered, and release the execution. For the graph, a park is the same as a crash."""
        if not self.is_closed:
            if reason in ("failed", "attention"):
                delete_failure_records(self.checkpointer)
            self.commit_buffer.set_outcome(reason, self.result_reader.last_position, output, error, attention)
            self._close(RunnerState.PARKED if reason == "parked" else RunnerState.STOPPED, reason)
            self.commit_buffer.schedule_immediate_commit()

    def stop_for_attention(self, attention: Attention) -> None:
        if not self.is_closed:
            log.warning("execution needs attention", reason=attention.reason, **self._attributes)
            self.stop("attention", attention=attention)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, UnparsableReceipt):
            self.stop_for_attention(build_quarantine_attention(self.id, error.call_id, error.cause, is_stopped=True))
        elif not self.is_closed:
            failure = build_failure(error, self._dependencies.settings.workspace, self._find_failed_node(error))
            needs_traceback = failure.category == "graph_error" and not isinstance(error, UsageError | InvalidPayload)
            exc_info = error if needs_traceback else None
            log.warning("execution failed", category=failure.category, exc_info=exc_info, **self._attributes)
            self.withdrawals.revoke_withdrawals()
            self.stop("failed", error=failure)

    def _find_failed_node(self, error: BaseException) -> str | None:
        """Return the root graph's node that raised `error`, or else the one whose code is failing the execution."""
        if node := self.nodes_by_error_id.get(id(error)):
            return node
        task: Any = current_task_context.get()
        while task and task.parent and task.parent.path:
            task = task.parent
        return task.node if task and task.path and task.execution is self else None

    def abandon(self) -> None:
        """Drop the execution from memory. If this process still owns it, the manager's next poll releases it."""
        self.commit_buffer.discard()
        self._close(RunnerState.ABANDONED, "lost")
        self._dependencies.unregister_runner(self)
        self.memory.close()
        self._release_collaborators()

    def _close(self, state: RunnerState, span_outcome: str) -> None:
        if self.is_closed:
            return
        self.state = state
        self._graph_control.request_drain()
        if self._main_task is not asyncio.current_task():
            self._main_task.cancel()
        self.commit_buffer.cancel_waiters()
        for task in self.tasks:
            task.cancel_waiters()
        self._tracer.emit_run_span(span_outcome)

    async def halt(self) -> NoReturn:
        """Raise `CancelledError`. The delay keeps a loop that swallows the error from starving the process."""
        await asyncio.sleep(0.05)
        raise asyncio.CancelledError


_COLLABORATOR_NAMES = [
    name for name, member in vars(ExecutionRunner).items() if isinstance(member, functools.cached_property)
]
