"""Delivers the outcomes of a graph task's subgraphs and `@task`s in the order of its earlier runs.

Each completion is stored with the position of the latest call result that the task had received. A replay merges the
two sequences in the same way, so every race among invocations and calls has the same winner.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from langgraph.errors import GraphBubbleUp

from recibo_orchestrator.replay.protocols import StepRecordStore

UNREQUESTED_TIMEOUT_SECONDS = 1.0
"""How long later outcomes wait for a recorded one that the task has not requested again."""
RUNNING_TIMEOUT_SECONDS = 10.0
"""How long later outcomes wait for an invocation that is running again, for example because it had raised."""


class _Completion(NamedTuple):
    record_index: int
    number: int
    """The invocation's `InvocationMatch.number`."""
    result_position: int


class ResultSequence(Protocol):
    """The call results among which completions are ordered. `ResultSequencer` implements it."""

    @property
    def result_position(self) -> int: ...

    def has_result_up_to(self, position: float) -> bool: ...

    def deliver_next_result(self) -> None: ...


def _get_record_key(task_id: str, index: int) -> str:
    return f"completion/{task_id}/{index}"


def has_recorded_completions(store: StepRecordStore, task_id: str) -> bool:
    """Return whether an earlier attempt of the task `task_id` completed an invocation."""
    return bool(store.step_records) and _get_record_key(task_id, 0) in store.step_records


class CompletionOrder:
    """The state of one attempt of one graph task."""

    def __init__(
        self, results: ResultSequence, loop: asyncio.AbstractEventLoop, store: StepRecordStore, task_id: str
    ) -> None:
        self.pending_deliveries: dict[int, list[Callable[[], None]]] = {}
        """By invocation number, the callbacks that deliver an outcome that is ready."""
        self._results = results
        self._loop = loop
        self._store = store
        self._task_id = task_id
        self._expected: deque[_Completion] = deque()
        self._started: set[int] = set()
        self._record_count = 0
        self._timer: asyncio.TimerHandle | None = None
        self._follows_results = True
        self._is_closed = False
        records = self._store.step_records
        while (key := _get_record_key(self._task_id, self._record_count)) in records:
            if records[key]:
                self._expected.append(_Completion(self._record_count, *records[key]))
            self._record_count += 1

    def order_future(self, number: int, destination: Any) -> asyncio.Future[Any]:
        """Return a future whose outcome is copied to `destination`, an asyncio or concurrent future, in order."""
        source: asyncio.Future[Any] = self._loop.create_future()
        self._started.add(number)

        def deliver() -> None:
            if source.cancelled():
                destination.cancel()
            elif (error := source.exception()) is None and not destination.done():
                destination.set_result(source.result())
            elif not destination.done():
                destination.set_exception(error)

        def submit(_: object) -> None:
            if source.cancelled() or not _is_outcome(source.exception()):
                deliver()
            else:
                self._submit(number, deliver)

        source.add_done_callback(submit)
        if isinstance(destination, asyncio.Future):
            asyncio.future_add_to_awaited_by(source, destination)
            destination.add_done_callback(lambda _: source.cancel())
        else:
            destination.add_done_callback(lambda _: self._loop.call_soon_threadsafe(source.cancel))
        return source

    def create_exit_callback(self, number: int) -> Callable[..., Any]:
        """Return an `__aexit__` function that suspends a subgraph until its outcome is the next one."""
        self._started.add(number)

        async def wait_for_delivery(_: object, error: BaseException | None, __: object) -> None:
            if _is_outcome(error):
                self._submit(number, (delivered := asyncio.Event()).set)
                await delivered.wait()

        return wait_for_delivery

    def _submit(self, number: int, deliver: Callable[[], None]) -> None:
        if self._is_closed:
            deliver()
        else:
            self.pending_deliveries.setdefault(number, []).append(deliver)
            self._results.deliver_next_result()

    def deliver_next(self) -> bool:
        """Deliver at most one outcome, and return whether one was delivered."""
        if not self.pending_deliveries:
            return False
        if not self._expected:
            # An earlier run may have received any result that is already known, so a new outcome follows them all.
            if self._follows_results and self._results.has_result_up_to(math.inf):
                self._start_timer()
                return False
            number = next(iter(self.pending_deliveries))
            self._store.put_step_record(
                _get_record_key(self._task_id, self._record_count), [number, self._results.result_position]
            )
            self._record_count += 1
        elif (head := self._expected[0]).number in self.pending_deliveries and not self._results.has_result_up_to(
            head.result_position
        ):
            number = self._expected.popleft().number
        else:
            self._start_timer()
            return False
        self._cancel_timer()
        self.pending_deliveries[number].pop(0)()
        if not self.pending_deliveries[number]:
            del self.pending_deliveries[number]
        return True

    def is_result_blocked(self, position: int) -> bool:
        """Return whether the call result at `position` must wait for an invocation that preceded it."""
        is_blocked = bool(self._expected) and self._expected[0].result_position < position
        if is_blocked:
            self._start_timer()
        return is_blocked

    def _start_timer(self, seconds: float = UNREQUESTED_TIMEOUT_SECONDS) -> None:
        self._timer = self._timer or self._loop.call_later(seconds, self._handle_timeout, seconds)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _handle_timeout(self, seconds: float) -> None:
        """The task has diverged from the recorded order, so stop waiting for what it has not requested."""
        self._timer = None
        if not self._expected:
            self._follows_results = False
        elif (head := self._expected[0]).number in self.pending_deliveries:
            self._expected[0] = head._replace(result_position=-1)
        elif head.number in self._started and seconds < RUNNING_TIMEOUT_SECONDS:
            self._start_timer(RUNNING_TIMEOUT_SECONDS)
        else:
            self._discard_head()
            while self._expected and self._expected[0].number not in self._started:
                self._discard_head()
        self._results.deliver_next_result()

    def _discard_head(self) -> None:
        self._store.put_step_record(_get_record_key(self._task_id, self._expected.popleft().record_index), None)

    def close(self) -> None:
        """Deliver every pending outcome. The attempt has ended, so the order no longer matters."""
        self._is_closed = True
        self._cancel_timer()
        self._expected.clear()
        while self.pending_deliveries:
            for deliver in self.pending_deliveries.popitem()[1]:
                deliver()


def _is_outcome(error: BaseException | None) -> bool:
    """An invocation that was interrupted or cancelled has not completed."""
    return error is None or (isinstance(error, Exception) and not isinstance(error, GraphBubbleUp))
