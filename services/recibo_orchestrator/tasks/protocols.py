"""The parts of an execution that the code of its graph tasks uses, in addition to those that a replay uses."""

from collections.abc import Container, Mapping, Set
from typing import Any, Protocol

from recibo._internal.runtime_protocol import DelegationRunner
from recibo_contracts.config.workspace import Workspace
from recibo_orchestrator.concurrency.timeouts import TimeoutTracker
from recibo_orchestrator.concurrency.withdrawals import WithdrawalTracker
from recibo_orchestrator.deduplication.deduplicator import Deduplicator
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.replay.task_registry import TaskRegistry


class ValueSerializer(Protocol):
    """Serializes recorded values. `StateSerializer` implements it."""

    def pack(self, value: Any, description: str, /) -> bytes: ...

    def unpack(self, data: bytes, /) -> Any: ...


class FlowDefinition(Protocol):
    """The settings of a `LoadedFlow` that durable calls depend on."""

    @property
    def name(self) -> str: ...

    @property
    def delegation_runners(self) -> Mapping[str, DelegationRunner]: ...

    @property
    def specialists_with_presumed_effects(self) -> Container[str]: ...

    @property
    def specialists_with_memory(self) -> Set[str]: ...


class TaskServices(ReplayedExecution, Protocol):
    """What a `TaskContext` needs from its execution."""

    @property
    def flow(self) -> FlowDefinition: ...

    @property
    def serializer(self) -> ValueSerializer: ...

    @property
    def workspace(self) -> Workspace: ...

    @property
    def gateway_url(self) -> str | None: ...

    @property
    def tasks(self) -> TaskRegistry: ...

    @property
    def withdrawals(self) -> WithdrawalTracker: ...

    @property
    def timeouts(self) -> TimeoutTracker: ...

    @property
    def deduplicator(self) -> Deduplicator: ...
