"""`Run`, the handle through which a test inspects and controls one execution."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from recibo import ExecutionFailed
from recibo.contracts import validate_name
from recibo_contracts import http
from recibo_contracts.calls.models import ALL_ROLES, SETTLED_STATES, Principal
from recibo_contracts.errors import Failure
from recibo_contracts.events import Event
from recibo_contracts.serialization.codec import Codec
from recibo_testing.runtime.driver import SimulationDriver

OPERATOR_PRINCIPAL = Principal(name="operator", roles=(ALL_ROLES,))
VALUE_CODEC: Codec[Any] = Codec(Any, "The value")
_UNLIMITED_PAGE_SIZE = 2**30
_NEXT_STEPS = {
    "approval": "mesh.approve() or mesh.reject()",
    "answer": "mesh.answer(...)",
    "signal": "run.signal(...)",
    "time": "mesh.advance(...)",
    "child": "see run.children",
}


class NotDeterministic(AssertionError):
    """A replayed node made different calls than it did before. In production, its execution would need attention.

    Attributes:
        run: The execution whose node diverged.
    """

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


@dataclass(frozen=True)
class Run:
    """One execution in a `Mesh`. Each property reads the current state, or raises `UsageError` if the mesh is closed.

    Like the methods of `Mesh`, `signal`, `cancel` and `retry` return once no execution can make progress, and can raise
    `NotDeterministic` or `TimeoutError`.

    Attributes:
        id: The execution's id.
    """

    _driver: SimulationDriver = field(repr=False)
    id: str

    @property
    def execution(self) -> http.Execution:
        """The execution's record, as in the HTTP API."""
        return self._driver.run_on_loop(lambda: self._driver.scheduler.read_models.get_executions([self.id]))[self.id]

    @property
    def status(self) -> http.Status:
        """The execution's status."""
        return self.execution.status

    @property
    def error(self) -> Failure | None:
        """The execution's failure, or None."""
        return self.execution.error

    @property
    def output(self) -> Any:
        """The graph's output, as JSON-compatible values.

        Raises:
            ExecutionFailed: The execution has not completed. The message states why it failed or what it is waiting
                for.
        """
        execution = self.execution
        if execution.status == "completed":
            return execution.output
        cause = execution.error or execution.attention
        required_votes = {question.id: question.needed for question in self.questions}
        waits = [
            _describe_wait(call, required_votes.get(call.id, 1))
            for call in self.calls
            if call.state not in SETTLED_STATES
        ]
        reasons = [cause.message] if cause else waits
        message = " ".join([f"'{execution.flow}' has no output, as its status is {execution.status}.", *reasons])
        raise ExecutionFailed(message, self.id, execution.error)

    @property
    def calls(self) -> list[http.CallRecord]:
        """The execution's calls, as in the HTTP API."""
        return self._driver.run_on_loop(
            lambda: self._driver.scheduler.read_models.list_calls(self.id, 0, _UNLIMITED_PAGE_SIZE)
        ).items

    @property
    def events(self) -> list[Event]:
        """The execution's events, oldest first."""
        return self._driver.run_on_loop(
            lambda: self._driver.scheduler.read_models.list_events(self.id, 0, _UNLIMITED_PAGE_SIZE)
        )[0]

    @property
    def questions(self) -> list[http.Question]:
        """The execution's open approvals and questions, in the order of its calls."""
        questions = self._driver.run_on_loop(
            lambda: self._driver.scheduler.read_models.list_questions(self.id, None, _UNLIMITED_PAGE_SIZE)
        ).items
        call_ids = [call.id for call in self.calls] if len(questions) > 1 else [question.id for question in questions]
        return sorted(questions, key=lambda question: call_ids.index(question.id))

    @property
    def children(self) -> list[Run]:
        """The child executions that this execution started."""
        return [Run(self._driver, call.child_id) for call in self.calls if call.child_id]

    def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> None:
        """Send a signal to the execution.

        Args:
            name: The name that the flow passes to `wait_for`.
            payload: The signal's value, which must be serializable as JSON.
            key: A deduplication key. Signals with the same key are delivered once.

        Raises:
            InvalidPayload: `payload` does not match the type that the flow is waiting for.
            Conflict: The execution has ended.
        """
        signals = self._driver.scheduler.signal_service
        run_checked_action(
            self._driver,
            lambda: signals.send_signal(
                self.id, validate_name(name), round_trip_json(payload), key, OPERATOR_PRINCIPAL
            ),
        )

    def cancel(self) -> None:
        """Cancel the execution and its children.

        Raises:
            Conflict: The execution has already completed or failed.
        """
        run_checked_action(
            self._driver, lambda: self._driver.scheduler.executions.cancel_execution(self.id, OPERATOR_PRINCIPAL)
        )

    def retry(self, *, release: bool = False, reuse: bool = False) -> None:
        """Retry an execution that failed or needs attention.

        Args:
            release: Resume an execution that the nondeterminism check stopped. A repeated effect is applied again.
            reuse: Return the first result to a node that requested an applied effect again.

        Raises:
            Conflict: The execution can't be retried, for example because it has not failed or has undone effects.
        """
        run_checked_action(
            self._driver,
            lambda: self._driver.scheduler.executions.retry_execution(self.id, OPERATOR_PRINCIPAL, release, reuse),
        )


def run_checked_action(driver: SimulationDriver, action: Callable[[], Awaitable[object]]) -> None:
    """Run `action` until the mesh is idle, and raise `NotDeterministic` if an execution diverged."""
    for execution_id in driver.run_action(action):
        execution = (run := Run(driver, execution_id)).execution
        if (attention := execution.attention) and attention.reason == "diverged":
            node = next((call.node for call in run.calls if call.id in attention.calls), None)
            if node is None:  # The flow's factory is the cause.
                raise NotDeterministic(attention.message, run)
            message = f"The node '{node}' of the flow '{execution.flow}' is not deterministic. {attention.message}"
            raise NotDeterministic(message, run)


def round_trip_json(value: Any) -> Any:
    """Return `value` as the API would receive it in a JSON request body."""
    return from_json(VALUE_CODEC.encode(value, by_alias=True))


def _describe_wait(call: http.CallRecord, required_votes: int) -> str:
    next_step, failure = _NEXT_STEPS.get(call.waits_for or ""), call.history[-1].message if call.history else None
    failure_text = f", after an attempt that failed ({failure})" if failure else ""
    vote_text = f" ({len(call.votes)} of {required_votes} given)" if required_votes > 1 else ""
    if call.waits_for == "nested":
        return f"'{call.name}' is suspended."
    if call.waits_for == "key":
        return f"'{call.name}' waits for the result of call {call.key_holder}."
    return f"'{call.name}' waits for {call.waits_for or 'its handler'}{vote_text}{failure_text}" + (
        f": {next_step}." if next_step else "."
    )
