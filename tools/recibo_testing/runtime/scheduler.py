"""Runs the orchestrator, the ledger and the workers on one event loop, one step at a time, until all are idle."""

import asyncio
import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Literal
from weakref import WeakKeyDictionary

from recibo_api.operations.decisions import DecisionService
from recibo_api.operations.signals import SignalService
from recibo_contracts import messages
from recibo_contracts.calls.models import Receipt
from recibo_contracts.ids import generate_token
from recibo_contracts.nested_calls import NestedCallRequest, NestedCallResponse
from recibo_ledger.dispatch.admission import AdmissionController
from recibo_ledger.maintenance.timer_scheduler import TimerScheduler
from recibo_ledger.nested_calls.request_handler import NestedCallHandler
from recibo_ledger.rpc.agent_memory import build_memory_response, serialize_memory_entry
from recibo_ledger.rpc.claim_grant_handler import ClaimGrantHandler, PendingSync
from recibo_orchestrator.concurrency.non_durable_work import has_non_durable_work, iterate_non_durable_work
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.langgraph_integration.patches.install import install_patches
from recibo_orchestrator.scheduling import eviction
from recibo_orchestrator.scheduling.execution_manager import ExecutionManager
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_orchestrator.tasks.task_factory import install_task_factory
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.engine.calls.business_keys import mark_key_cycles
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.observability.tracing import TraceContext
from recibo_testing.in_memory.graph_store import InMemoryGraphStore
from recibo_testing.in_memory.store import (
    InMemoryCheckpointer,
    InMemoryDatabase,
    InMemoryMessageBus,
)
from recibo_testing.runtime.event_loop import SimulationEventLoop
from recibo_testing.runtime.workspace_overrides import WorkspaceOverrides
from recibo_worker.attempt_runner import AttemptRunner
from recibo_worker.thread_context import install_context_propagation

_LEASE_SECONDS = 1e9
_DIVERGENCE_GRACE_SECONDS = 0.5
_CLOCK_TOLERANCE_SECONDS = 1e-6
_MAX_CALL_DELAY_SECONDS = 0.05
"""How long an active task delays the calls of concurrent tasks. It is bounded, as the task may await one of them."""
_SOCKET_WAIT_SECONDS = 5.0
"""The real time for which `run_until_idle` waits for a socket during a durable wait. A read may never finish."""


class SimulationScheduler:
    def __init__(
        self, overrides: WorkspaceOverrides, database: InMemoryDatabase, loop: SimulationEventLoop, replay: bool
    ) -> None:
        self.overrides = overrides
        self.database = database
        # `model_construct` reads no environment variable, so a test behaves the same on every machine.
        self.settings = Settings.model_construct(workspace=overrides.workspace_file, gateway_url=overrides.gateway_url)
        self._bus = InMemoryMessageBus()
        self.call_service = CallService(database, self._bus)
        self.graph_store = InMemoryGraphStore(overrides.workspace_file)
        self._runner_pool = RunnerPool(
            generate_token(),
            self.settings,
            overrides.workspace,
            overrides.flows,
            database,
            self._bus,
            self.graph_store.get_execution_store,
            InMemoryCheckpointer,
        )
        self._execution_manager = ExecutionManager(self._runner_pool, self.settings, database, self._bus)
        self._bus.set_result_handler(self._runner_pool.wakeup_batcher.handle_notification)
        self.registry = self._runner_pool.registry
        self.executions = ExecutionService(self.call_service, overrides.workspace)
        self.decision_service = DecisionService(self.call_service, self.registry, {})
        self.read_models = ReadModels(database, None)
        self._replies_to_lose = Counter[str]()
        self._resumed_execution_ids: dict[str, None] = {}
        """The executions that have run since this was last cleared."""
        self.running_handler_name: str | None = None
        self._admission_controller = AdmissionController(self.call_service, overrides.workspace)
        self._timer_scheduler = TimerScheduler(
            self.call_service, overrides.workspace, self._admission_controller, _LEASE_SECONDS
        )
        self._claim_handler = ClaimGrantHandler(self.call_service, self.registry, _LEASE_SECONDS, generate_token())
        self._nested_call_handler = NestedCallHandler(self.call_service, overrides.workspace)
        self._memory = _AgentMemory(self._bus, database)
        self._nested_work: asyncio.Task[None] | None = None
        self._worker_id = generate_token()
        self._loop = loop
        self._replay = replay
        self._next_due: float | None = None
        self._eviction_checked_at = WeakKeyDictionary[ExecutionRunner, float]()
        """Each runner's `last_active_at` at its latest eviction check."""
        self._awaited_at = WeakKeyDictionary[ExecutionRunner, float]()
        """Each runner's `last_active_at` when `run_until_idle` last waited for its non-durable work."""
        self.signal_service = SignalService(self.database, self.registry, self.executions)

    async def open(self) -> None:
        install_patches()
        install_task_factory()
        install_context_propagation()
        for flow in self.overrides.flows:
            await flow.register(self.database, self.registry)
        await self._execution_manager.renew_lease(self.database, _LEASE_SECONDS)

    def lose_replies(self, handler_name: str, count: int) -> None:
        """Drop the reports of the next `count` attempts of `handler_name`."""
        self._replies_to_lose[handler_name] += count

    def take_resumed_execution_ids(self) -> list[str]:
        """Return the ids of the executions that have run since the previous call of this method."""
        execution_ids, self._resumed_execution_ids = self._resumed_execution_ids, {}
        return list(execution_ids)

    async def advance_clock(self, seconds: float) -> None:
        """Advance by `seconds`, stopping at each due time so that its consequences get that timestamp."""
        target_time = self.database.now + seconds
        while self._next_due is not None and self._next_due <= target_time + _CLOCK_TOLERANCE_SECONDS:
            self.database.move_clock(self._next_due)
            await self.run_until_idle()
        self.database.move_clock(max(target_time, self.database.now))

    async def run_until_idle(self) -> None:
        """Run until no execution can make progress without a clock advance or a user's action."""
        while True:
            timer_is_set = await self._loop.wait_until_idle()
            runners = list(self._runner_pool.runners.values())
            busy_runners = [runner for runner in runners if not runner.tasks.is_idle]
            idle_seconds = time.monotonic() - max((runner.last_active_at for runner in busy_runners), default=-math.inf)
            can_park = any(
                _can_park(runner) and not self._is_retained_by_non_durable_work(runner) for runner in runners
            )
            if idle_seconds < _MAX_CALL_DELAY_SECONDS:
                await asyncio.sleep(0.001)
            elif not (self._replay and can_park) and await self._run_step():
                continue
            elif can_park:
                await self._park_idle_executions()
            elif await self._wait_for_non_durable_work(runners):
                continue
            elif not busy_runners or (
                idle_seconds > eviction.MIN_IDLE_SECONDS
                and not timer_is_set
                and all(map(_is_awaiting_call, busy_runners))
            ):
                await mark_key_cycles(self.call_service)
                return  # Each remaining execution has a task that awaits another, as on a lock, and can't park.
            else:
                await asyncio.sleep(0.005)

    async def _park_idle_executions(self) -> None:
        """Run the orchestrator's eviction check as if its grace period had passed, firing nodes' timers first."""
        runners = self._runner_pool.runners.values()
        grace = self.settings.guard_grace if any(map(_has_blocked_request, runners)) else eviction.MIN_IDLE_SECONDS
        if any(runner.withdrawals.list_awaited_withdrawn_calls() for runner in runners):
            grace = self.settings.guard_grace * eviction.BUSY_GRACE_MULTIPLIER
        await self._loop.wait_until_idle(grace, lambda: all(map(_can_skip_time, runners)))
        for runner in [runner for runner in runners if runner.tasks.is_idle]:
            self._eviction_checked_at[runner] = runner.last_active_at
            eviction.evict_if_idle(runner, math.inf, self.settings, len(runners))

    def _is_retained_by_non_durable_work(self, runner: ExecutionRunner) -> bool:
        return self._eviction_checked_at.get(runner) == runner.last_active_at and has_non_durable_work(runner.tasks)

    async def _wait_for_non_durable_work(self, runners: list[ExecutionRunner]) -> bool:
        """Give non-durable work a bounded time to finish during a durable wait. Return False if there is none."""
        for runner in runners:
            if self._awaited_at.get(runner) != runner.last_active_at and self._is_retained_by_non_durable_work(runner):
                break
        else:
            return False
        self._awaited_at[runner] = runner.last_active_at
        socket_deadline = time.monotonic() + _SOCKET_WAIT_SECONDS
        sleep_deadline = self._loop.time() + self.settings.park_after
        while self._is_retained_by_non_durable_work(runner) and time.monotonic() < socket_deadline:
            await asyncio.sleep(0.001)
            await self._loop.wait_until_idle(
                sleep_deadline - self._loop.time(),
                lambda: self._is_retained_by_non_durable_work(runner) and all(map(_can_skip_time, runners)),
            )
            if set(iterate_non_durable_work(runner.tasks)) == {"sleep"} and all(map(_can_skip_time, runners)):
                break  # Every sleep that remains ends after `sleep_deadline`.
        return True

    async def _run_step(self) -> bool:
        (due,) = await queries.calls.get_due_work(
            self.database, limit=1000, capabilities=list(self.overrides.workspace.workers)
        )
        self._next_due = None if due.seconds_until_next is None else self.database.now + due.seconds_until_next
        if due.call_ids or due.execution_ids or due.unfinalized_ids:
            await self._timer_scheduler.process_due_work()
            return True
        runner_count = len(self._runner_pool.runners)
        await self._execution_manager.acquire_executions()
        self._resumed_execution_ids |= dict.fromkeys(self._runner_pool.runners)
        if len(self._runner_pool.runners) > runner_count:
            return True
        self._admission_controller.mark_backlogged(due.backlogged_capabilities)
        await self._admission_controller.admit_calls()
        if not self._bus.queue:
            return False
        self.overrides.load_handler(self._bus.queue[0].name)  # An import error must leave the call queued.
        await self._run_attempt(self._bus.queue.popleft())
        return True

    async def _request_nested(self, capability: str, request: NestedCallRequest) -> NestedCallResponse:
        """Serve a specialist's request. Attempts run one at a time, so a poll first runs the requested effects."""
        if request.nested_call and request.nested_call.kind == "effect":
            self.overrides.specialists_with_presumed_effects.discard(capability)
        if request.action in ("poll", "suspend"):
            self._nested_work = asyncio.create_task(self._run_nested_effects(request.call))
            await asyncio.shield(self._nested_work)  # The specialist's timeout must not interrupt an effect.
        response = await self._nested_call_handler.handle_request(capability, request)
        # A call that is still open needs a clock advance, a user's action or another execution.
        return response.model_copy(update={"is_long_wait": not response.results})

    async def _run_nested_effects(self, parent_call_id: str) -> None:
        while True:
            await self._timer_scheduler.process_due_work()
            await self._admission_controller.admit_calls()
            (due,) = await queries.calls.get_due_work(
                self.database, limit=1, capabilities=list(self.overrides.workspace.workers)
            )
            if receipt := next((queued for queued in self._bus.queue if queued.parent_call_id == parent_call_id), None):
                self.overrides.load_handler(receipt.name)
                self._bus.queue.remove(receipt)
                await self._run_attempt(receipt)
            elif not (due.call_ids or due.backlogged_capabilities):
                return

    async def _run_attempt(self, receipt: Receipt) -> None:
        handler = self.overrides.load_handler(receipt.name)
        ledger_client = _InMemoryLedgerClient(
            self.database,
            functools.partial(self._memory.read_turns, receipt),
            functools.partial(self._request_nested, receipt.name),
        )
        sync_request = messages.WorkerSyncRequest(
            v=messages.SCHEMA_VERSION,
            worker=self._worker_id,
            worker_policy=handler.worker_policy,
            possible_poison_token=(token := generate_token()),
        )

        async def send_sync_request(fields: dict[str, object]) -> messages.WorkerSyncResponse:
            pending_sync = PendingSync(receipt.name, sync_request.model_copy(update=fields))
            (response,) = await self._claim_handler.handle_batch([pending_sync])
            return response

        for grant in (await send_sync_request({"claims": (messages.Claim(call=receipt.id, token=token),)})).grants:
            # A handler compares its deadline with the real clock.
            grant = grant.model_copy(update={"deadline": time.time() + grant.seconds_left})
            outer_handler_name, self.running_handler_name = self.running_handler_name, receipt.name
            deadline = time.monotonic() + grant.seconds_left
            await AttemptRunner(
                handler,
                ledger_client,
                grant,
                deadline,
                TraceContext(receipt.traceparent),
                max_divergence_grace_seconds=_DIVERGENCE_GRACE_SECONDS,
            ).run()
            if receipt.kind == "delegation" and (nested_work := self._nested_work):
                self._nested_work = None
                await nested_work
            self.running_handler_name = outer_handler_name
            await asyncio.sleep(0)  # Let the last progress report be enqueued.
            if self._replies_to_lose[receipt.name] and not grant.lookup:
                self._replies_to_lose[receipt.name] -= 1
                ledger_client.drop_report(grant)
            await send_sync_request({"progress": ledger_client.progress, "reports": ledger_client.reports})
            if receipt.kind == "delegation":
                self._memory.handle_attempt_end(
                    receipt, any(report.outcome == "succeeded" for report in ledger_client.reports)
                )


def _can_park(runner: ExecutionRunner) -> bool:
    """Return whether an eviction check would park or stop `runner`. An unstored value keeps it in memory."""
    return runner.tasks.is_idle and (_has_blocked_request(runner) or not runner.has_unstored_value)


def _can_skip_time(runner: ExecutionRunner) -> bool:
    """Return whether the loop's clock may jump. A jump would expire the timeouts of a socket, which uses real time."""
    return runner.tasks.is_idle and "socket" not in iterate_non_durable_work(runner.tasks)


def _has_blocked_request(runner: ExecutionRunner) -> bool:
    return any(task.blocked_requests for task in runner.tasks)


def _is_awaiting_call(runner: ExecutionRunner) -> bool:
    awaiting_tasks = [task for task in runner.tasks if task.sequencer.waiters]
    return bool(awaiting_tasks) and all(task.is_waiting for task in awaiting_tasks) and not _has_blocked_request(runner)


class _AgentMemory:
    """Agent memory, as in the ledger: a call reads the turns of the calls that completed before it was opened."""

    def __init__(self, bus: InMemoryMessageBus, database: InMemoryDatabase) -> None:
        self._bus = bus
        self._database = database
        self._turns: dict[tuple[str, str], list[tuple[bytes, str | None]]] = defaultdict(list)
        self._visible_turns: dict[str, list[tuple[bytes, bytes | None]]] = {}
        self._saved_turn: messages.Remembered | None = None

    def read_turns(self, receipt: Receipt, request: messages.MemoryRequest) -> messages.MemoryResponse:
        self._saved_turn = request.save or self._saved_turn
        return build_memory_response(self._get_visible_turns(receipt)[::-1][: request.turns])

    def handle_attempt_end(self, receipt: Receipt, succeeded: bool) -> None:
        if succeeded and self._saved_turn:
            for queued in self._bus.queue:
                self._get_visible_turns(queued)
            self._turns[receipt.conversation_id, receipt.name].append(serialize_memory_entry(receipt, self._saved_turn))
        self._saved_turn = None

    def _get_visible_turns(self, receipt: Receipt) -> list[tuple[bytes, bytes | None]]:
        if receipt.id not in self._visible_turns:
            self._visible_turns[receipt.id] = [
                (turn, accepted)
                for turn, acceptance in self._turns[receipt.conversation_id, receipt.name]
                if (accepted := self._database.get_call_output(acceptance or "")) or not acceptance
            ]
        return self._visible_turns[receipt.id]


class _InMemoryLedgerClient:
    """Collects the progress and result reports of one attempt."""

    def __init__(
        self,
        database: InMemoryDatabase,
        read_turns: Callable[[messages.MemoryRequest], messages.MemoryResponse],
        request_nested: Callable[[NestedCallRequest], Awaitable[NestedCallResponse]],
    ) -> None:
        self._request_nested = request_nested
        self._uploaded_inputs: dict[str, bytes] = {}
        self._database = database
        self._read_turns = read_turns
        self.progress: list[messages.ProgressReport] = []
        self.reports: list[messages.AttemptReport] = []

    async def fetch_input(self, grant: messages.Grant) -> str | bytes:
        return grant.input or (await queries.calls.get_call_input(self._database, id=grant.call))[0].input

    def enqueue_message(self, report: messages.ProgressReport) -> None:
        self.progress.append(report)

    async def send_report(self, report: messages.AttemptReport, output: bytes | None = None) -> None:
        self.reports.append(report.model_copy(update={"output": output and output.decode()}))

    async def request_memory(self, request: messages.MemoryRequest) -> messages.MemoryResponse:
        return self._read_turns(request)

    async def request_nested(self, request: NestedCallRequest) -> NestedCallResponse:
        if (nested := request.nested_call) and (input := self._uploaded_inputs.get(nested.compute_id(request.call))):
            request = request.model_copy(update={"nested_call": nested.model_copy(update={"input": input.decode()})})
        return await self._request_nested(request)

    async def upload_nested_input(self, grant: messages.Grant, nested_call_id: str, input: bytes) -> None:
        self._uploaded_inputs[nested_call_id] = input

    async def download_nested_payload(
        self, grant: messages.Grant, nested_call_id: str, part: Literal["input", "output"], size: int
    ) -> bytes:
        if part == "output":
            return self._database.get_call_output(nested_call_id) or b""
        return (await queries.calls.get_call_input(self._database, id=nested_call_id))[0].input

    def drop_report(self, grant: messages.Grant) -> None:
        lost_report = messages.AttemptReport(
            call=grant.call, token=grant.token, outcome="unknown", category="worker_lost"
        )
        self.reports = [lost_report.model_copy(update={"message": "The test lost the reply."})]
