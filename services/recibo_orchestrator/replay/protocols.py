"""The parts of an execution that a replay reads and writes. The classes that implement them are in higher layers."""

from collections.abc import Mapping, Set
from typing import Any, Protocol

from recibo._internal.runtime_protocol import CallRequest
from recibo_orchestrator.replay.progress import ReplayProgress
from recibo_orchestrator.state.call_history import CallEntry, CallHistory
from recibo_orchestrator.state.execution_control import ExecutionControl


class StepRecordStore(Protocol):
    """Stores what a replay of the current step needs besides LangGraph's state. `BufferedCheckpointer` is one."""

    @property
    def step_records(self) -> Mapping[str, Any]: ...

    @property
    def recoverable_checkpoint_ids(self) -> Set[str]: ...

    def put_step_record(self, key: str, value: Any) -> None: ...


class CallRecorder(Protocol):
    """Adds calls to the execution's next commit. `CallOpener` implements it."""

    def open_call(
        self,
        call_id: str,
        request: CallRequest,
        node: str,
        task_path: str,
        recorded: tuple[bytes, bytes] | None = None,
        reused_call_id: str | None = None,
    ) -> CallEntry: ...

    def record_diagnostic(self, call_id: str, name: str, node: str, details: dict[str, Any]) -> None: ...


class ReplayedExecution(ExecutionControl, Protocol):
    """An execution together with the record of its current step."""

    @property
    def call_history(self) -> CallHistory: ...

    @property
    def replay_progress(self) -> ReplayProgress: ...

    @property
    def checkpointer(self) -> StepRecordStore: ...

    @property
    def call_opener(self) -> CallRecorder: ...

    @property
    def released_call_ids(self) -> Set[str]:
        """The ids of the calls that an operator has released with `recibo retry --release`."""
