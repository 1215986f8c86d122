"""Matches the subgraphs and `@task`s that a graph task invokes with the runs that its earlier attempts recorded.

An invocation takes the recorded run that has its input. If there is none, and a recorded run of the same subgraph or
`@task` is unclaimed, either the input has changed or another coroutine has yet to request that run. The invocation
then waits until the graph task's other coroutines are blocked, so that exact matches are made first.
"""

import asyncio
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from types import CodeType
from typing import Any, Literal, NamedTuple

from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import compute_call_id, hash_parts
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.result_sequencer import LOOP_ITERATIONS_BETWEEN_RESULTS
from recibo_orchestrator.replay.task_registry import TaskRegistry
from recibo_orchestrator.state.task_attempt import current_attempt, get_graph_task_attempt
from recibo_orchestrator.state.tool_runs import ToolRun
from recibo_platform.runtime.periodic_task import spawn_task

DIAGNOSTIC_NAME = "(unmatched)"
SIBLING_TIMEOUT_SECONDS = 10.0
"""How long an invocation with a changed input waits for coroutines that are still working."""
_POLL_SECONDS = 0.02


class InvocationTarget(NamedTuple):
    kind: Literal["subgraph", "task"]
    name: str
    """The name of a `@task`, or the comma-separated node names of a subgraph."""


@dataclasses.dataclass(slots=True, eq=False)
class RecordedInvocation:
    """The fields are stored in this order."""

    index: int
    """The start order within the graph task."""
    target_digest: str
    key: int
    """A hash of the input, and of the count of equal inputs before it."""
    number: int
    """Replaces LangGraph's counter in the subgraph's namespace or the `@task`'s id."""
    is_sequential: bool
    """No other run of its target was in progress when it started."""
    has_match_conflict: bool = False
    """It was given to a changed input, and its own input was requested later."""

    def mark_match_conflict(self) -> None:
        self.has_match_conflict = True


class InvocationMatch(NamedTuple):
    number: int
    mark_finished: Callable[[], None]


class _Request(NamedTuple):
    target: InvocationTarget
    target_digest: str
    key: int
    number: int
    tool_claims: list[RecordedInvocation]
    """The runs that the enclosing run of a tool has claimed."""
    format_1_numbers: set[int]
    """The numbers of the runs that `target` may have made in a step that began in format 1."""


class InvocationMatcher:
    """The state of one attempt of one graph task.

    `helper_coroutines` has the code of the asyncio tasks that LangGraph starts for itself, which invoke nothing.
    """

    def __init__(self, graph_task: GraphTask, registry: TaskRegistry, helper_coroutines: Collection[CodeType]) -> None:
        self.attempt = graph_task.attempt
        self.resolver_task: asyncio.Task[None] | None = None
        self._graph_task = graph_task
        self._registry = registry
        self._helper_coroutines = {*helper_coroutines, self.match_invocation.__code__, self._resolve_pending.__code__}
        self._run_count = 0
        self._runs: dict[str, list[RecordedInvocation]] = defaultdict(list)
        while fields := graph_task.execution.checkpointer.step_records.get(self._get_record_key(self._run_count)):
            recorded = RecordedInvocation(*fields)
            self._runs[recorded.target_digest].append(recorded)
            self._run_count += 1
        self._numbers = {recorded.number for runs in self._runs.values() for recorded in runs}
        self._by_key: dict[int, RecordedInvocation] = {}
        self._unclaimed: dict[str, dict[RecordedInvocation, None]] = defaultdict(dict)
        for target_digest, runs in self._runs.items():
            released_count = self._count_released(target_digest)
            self._unclaimed[target_digest] = dict.fromkeys(runs[released_count:])
            reusable_runs = [recorded for recorded in runs[:released_count] if not recorded.has_match_conflict]
            self._by_key |= {recorded.key: recorded for recorded in (*reusable_runs, *runs[released_count:])}
        self._substitutes: set[RecordedInvocation] = set()
        self._active_counts = Counter[str]()
        self._pending: dict[asyncio.Future[InvocationMatch], _Request] = {}
        self._has_timed_out = False
        self._tool_claims: dict[int, tuple[ToolRun, list[RecordedInvocation]]] = {}

    async def match_invocation(
        self, target: InvocationTarget, input: Any, format_1_numbers: set[int]
    ) -> InvocationMatch:
        """Return the run for this invocation. Suspend only if `input` may be a changed one."""
        graph_task, identity = self._graph_task, compute_identity(input)
        key = graph_task.call_ids.allocate_invocation_number(*target, identity.digest)
        # Format 1 stored no `RecordedInvocation`, so a new run takes the number that format 1 would have used.
        number = (
            key
            if identity.format_1_digest == identity.digest
            else graph_task.call_ids.allocate_invocation_number(*target, identity.format_1_digest)
        )
        target_digest = hash_parts(*target)[:16]
        if format_1_numbers and self._get_diagnostic_id(target_digest, 0) in graph_task.execution.released_call_ids:
            format_1_numbers = format_1_numbers & {number} - self._numbers
        request = _Request(target, target_digest, key, number, self._get_tool_claims(), format_1_numbers)
        if recorded := self._by_key.get(key):
            if recorded in self._substitutes and recorded.key == key:
                recorded.mark_match_conflict()
                self._save_run(recorded)
                self._stop_execution(request, "took a recorded run whose own input the node requested later")
                await graph_task.execution.halt()
            return self._claim_run(recorded, request)
        if number in format_1_numbers and number in self._numbers and not self._count_released(target_digest):
            self._stop_execution(
                request, "belongs to a recorded run that another invocation has taken", is_format_1=True
            )
            await graph_task.execution.halt()
        if number in format_1_numbers or not self._has_unclaimed_run(request):
            return self._start_run(request)
        future: asyncio.Future[InvocationMatch] = graph_task.loop.create_future()
        self._pending[future] = request
        self.resolver_task = self.resolver_task or spawn_task(self._resolve_pending())
        return await future

    def _has_unclaimed_run(self, request: _Request) -> bool:
        return bool(self._unclaimed[request.target_digest] or request.format_1_numbers - self._numbers)

    def _get_tool_claims(self) -> list[RecordedInvocation]:
        """If a tool runs again for one tool call, first make the runs that it had claimed available again."""
        tool_run = self._graph_task.call_ids.get_allocator()
        if not isinstance(tool_run, ToolRun):
            return []
        tool_call_key = id(tool_run.indexes)  # All the runs of one tool call share that dictionary.
        previous_run, claims = self._tool_claims.get(tool_call_key, (None, []))
        if previous_run is not tool_run:
            for recorded in claims if previous_run and previous_run.arguments == tool_run.arguments else ():
                unclaimed = sorted(
                    {recorded, *self._unclaimed[recorded.target_digest]}, key=lambda invocation: invocation.index
                )
                self._unclaimed[recorded.target_digest] = dict.fromkeys(unclaimed)
                self._substitutes.discard(recorded)
            self._tool_claims[tool_call_key] = (tool_run, claims := [])
        return claims

    def _get_record_key(self, index: int) -> str:
        return f"invocation/{self._graph_task.task_id}/{index}"

    def _save_run(self, recorded: RecordedInvocation) -> None:
        self._graph_task.execution.checkpointer.put_step_record(
            self._get_record_key(recorded.index), dataclasses.astuple(recorded)
        )

    def _start_run(self, request: _Request) -> InvocationMatch:
        number = request.number
        while number in self._numbers:
            number += 1
        is_sequential = not self._active_counts[request.target_digest]
        recorded = RecordedInvocation(self._run_count, request.target_digest, request.key, number, is_sequential)
        self._run_count += 1
        self._numbers.add(number)
        self._runs[request.target_digest].append(recorded)
        self._by_key[request.key] = recorded
        self._save_run(recorded)
        return self._claim_run(recorded, request)

    def _claim_run(self, recorded: RecordedInvocation, request: _Request) -> InvocationMatch:
        request.tool_claims.append(recorded)
        self._unclaimed[recorded.target_digest].pop(recorded, None)
        self._active_counts[recorded.target_digest] += 1
        return InvocationMatch(recorded.number, lambda: self._active_counts.subtract([recorded.target_digest]))

    # Changed inputs

    async def _resolve_pending(self) -> None:
        graph_task = self._graph_task
        deadline = graph_task.loop.time() + SIBLING_TIMEOUT_SECONDS
        try:
            while self._pending:
                for _ in range(LOOP_ITERATIONS_BETWEEN_RESULTS):
                    await asyncio.sleep(0)
                if self.attempt.is_superseded or graph_task.execution.is_closed:
                    return
                if self._start_new_runs():
                    continue
                has_busy_sibling = self._has_busy_sibling()
                if has_busy_sibling and not self._has_timed_out and graph_task.loop.time() < deadline:
                    await asyncio.sleep(_POLL_SECONDS)
                    continue
                self._has_timed_out |= has_busy_sibling
                self._substitute_next(has_busy_sibling)
        finally:
            self.resolver_task = None
            while self._pending:
                self._pending.popitem()[0].cancel()

    def _start_new_runs(self) -> bool:
        """Resolve the invocations that have no unclaimed run left. Return whether `_pending` changed."""
        pending_count = len(self._pending)
        for future, request in list(self._pending.items()):
            if future.cancelled():
                del self._pending[future]
            elif not self._has_unclaimed_run(request):
                future.set_result(self._start_run(self._pending.pop(future)))
        return len(self._pending) < pending_count

    def _substitute_next(self, has_busy_sibling: bool) -> None:
        """Give the earliest unclaimed run to the one invocation that can mean it, or stop the execution."""
        requests = self._pending.values()
        for future, request in self._pending.items():
            if request.format_1_numbers - self._numbers:
                self._substitute_format_1_run(future, request)
                return
        recorded = min(
            (next(iter(self._unclaimed[pending.target_digest])) for pending in requests),
            key=lambda invocation: invocation.index,
        )
        futures = [
            future for future, pending in self._pending.items() if pending.target_digest == recorded.target_digest
        ]
        request, unclaimed = self._pending[futures[0]], self._unclaimed[recorded.target_digest]
        was_skipped = any(
            later.index > recorded.index and later.is_sequential and later not in unclaimed
            for later in self._runs[recorded.target_digest]
        )
        if len(futures) > 1 or (has_busy_sibling and len(unclaimed) > 1):
            self._stop_execution(
                request, "can't be paired with one recorded run, because the invocations are concurrent"
            )
        elif was_skipped:
            self._stop_execution(
                request, "may belong to a new invocation, or to a recorded run that the node has skipped"
            )
        else:
            del self._pending[futures[0]]
            self._substitutes.add(recorded)
            self._by_key[request.key] = recorded
            futures[0].set_result(self._claim_run(recorded, request))

    def _substitute_format_1_run(self, future: asyncio.Future[InvocationMatch], request: _Request) -> None:
        """Format 1 stored no order, so only a target's single run can be given to a changed input."""
        numbers = request.format_1_numbers
        if len(numbers) > 1 or sum(bool(pending.format_1_numbers & numbers) for pending in self._pending.values()) > 1:
            self._stop_execution(
                request, "can't be paired with one run, because format 1 stored no order", is_format_1=True
            )
        else:
            del self._pending[future]
            future.set_result(self._start_run(request._replace(number=min(numbers))))

    def _has_busy_sibling(self) -> bool:
        """Return whether a coroutine of the graph task can still invoke something without a new call result."""
        graph_task = self._graph_task
        if not all(inner.is_waiting for inner in self._registry if inner.path.startswith(f"{graph_task.path}/")):
            return True
        leaf_tasks: set[object] = set()
        awaiting_tasks: set[object] = set()
        for task in asyncio.all_tasks():
            attempt = (context := task.get_context()).get(current_attempt)
            while attempt and not attempt.is_superseded and attempt is not self.attempt:
                attempt = attempt.parent
            if attempt is not self.attempt:
                continue
            is_helper = getattr(task.get_coro(), "cr_code", None) in self._helper_coroutines
            if get_graph_task_attempt(context.get(current_attempt)) is self.attempt and not is_helper:
                leaf_tasks.add(task)
            if call_graph := asyncio.capture_call_graph(task, limit=0):
                awaiting_tasks.update(node.future for node in call_graph.awaited_by)
        waiter_count = sum(
            len(futures) for entry, futures in graph_task.sequencer.waiters.items() if entry.result is None
        )
        blocked_count = (
            len(self._pending) + waiter_count + len(graph_task.blocked_requests) + len(graph_task.bridged_tasks)
        )
        blocked_count += len(order.pending_deliveries) if (order := graph_task.sequencer.completion_order) else 0
        # A coroutine awaits a running `@task` through a future that asyncio's call graph does not link.
        blocked_count += self._registry.count_functional_children(graph_task)
        return len(leaf_tasks - awaiting_tasks) > blocked_count

    def _get_diagnostic_id(self, target_digest: str, run_count: int) -> str:
        graph_task = self._graph_task
        return compute_call_id(
            graph_task.execution.id, graph_task.task_id, "record", DIAGNOSTIC_NAME, target_digest, str(run_count)
        )

    def _count_released(self, target_digest: str) -> int:
        """Return how many of the target's runs existed at its latest stop that an operator has released."""
        released = self._graph_task.execution.released_call_ids
        counts = range(len(self._runs[target_digest]), 0, -1) if released else ()
        return next((count for count in counts if self._get_diagnostic_id(target_digest, count) in released), 0)

    def _stop_execution(self, request: _Request, reason: str, *, is_format_1: bool = False) -> None:
        graph_task, execution, (kind, name) = self._graph_task, self._graph_task.execution, request.target
        run_count = len(request.format_1_numbers if is_format_1 else self._runs[request.target_digest])
        diagnostic_id = self._get_diagnostic_id(request.target_digest, 0 if is_format_1 else run_count)
        execution.call_opener.record_diagnostic(
            diagnostic_id, DIAGNOSTIC_NAME, graph_task.node, {kind: name, "recorded_runs": run_count}
        )
        nodes = name.removeprefix("__start__,")
        description = f"the @task '{name}'" if kind == "task" else f"the subgraph with the nodes '{nodes:.200}'"
        execution.stop_for_attention(
            Attention.from_actions(
                reason="diverged",
                message=f"The node '{graph_task.node}' ran again and invoked {description} with an input that "
                f"matches none of its recorded runs ({run_count}). That input {reason}. "
                "Keep values that differ between runs, such as times and random ids, with record(), "
                "or compute them inside the @task or subgraph.",
                actions=[
                    Action(
                        description="Make the node pass the recorded inputs again, then",
                        command=f"recibo retry {execution.id}",
                    ),
                    Action(description="To end it here", command=f"recibo cancel {execution.id}"),
                    Action(
                        description="To run it again with the new inputs",
                        command=f"recibo retry {execution.id} --release",
                    ),
                ],
                calls=(diagnostic_id,),
            )
        )
