"""Tells a patch which graph task of which execution has called it."""

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar
from types import CodeType
from typing import Any, Protocol

from langgraph._internal import _constants as keys
from langgraph._internal._config import patch_configurable

from recibo_contracts.turn_options import TurnOptions
from recibo_orchestrator.conversations.turn_start import TurnStart
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.retry_state import RetryState
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.langgraph_integration.untracked_values import UntrackedValues
from recibo_orchestrator.replay.invocation_matcher import InvocationMatcher
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.state.task_attempt import is_stale_attempt
from recibo_orchestrator.tasks.protocols import TaskServices
from recibo_orchestrator.tasks.task_context import TaskContext
from recibo_platform.engine.executions.failed_turns import TurnCall


class ConversationTurn(Protocol):
    """How an execution continues its conversation."""

    @property
    def options(self) -> TurnOptions | None: ...

    def take_start(self) -> TurnStart | None:
        """Return, only once, what the root graph must do with the other turn's checkpoint that it starts from."""

    async def load_conversation_calls(self) -> Sequence[TurnCall]:
        """Return the outstanding effects of all turns, including this one."""


class GraphExecution(TaskServices, Protocol):
    """What the patches need from an execution, in addition to what its tasks need."""

    @property
    def checkpointer(self) -> BufferedCheckpointer: ...

    @property
    def serializer(self) -> StateSerializer: ...

    @property
    def untracked_values(self) -> UntrackedValues: ...

    @property
    def turn(self) -> ConversationTurn: ...

    @property
    def nodes_by_error_id(self) -> dict[int, str]:
        """The root graph's node that raised each exception. A reference to the exception would retain its frames."""

    def transfer_call_ownership(self, entry: CallEntry, owner_path: str) -> None: ...


@dataclasses.dataclass(slots=True)
class TaskState:
    """What the patches store for one graph task."""

    retry_state: RetryState | None
    """None for a task with no `RetryPolicy`."""
    matcher: InvocationMatcher | None = None

    def ensure_matcher(self, context: TaskContext, helper_coroutines: frozenset[CodeType]) -> InvocationMatcher:
        """Return the matcher of the current attempt of `context`, and create it if that attempt has none."""
        if self.matcher is None or self.matcher.attempt is not context.attempt:
            self.matcher = InvocationMatcher(context, context.execution.tasks, helper_coroutines)
        return self.matcher


current_task_context: ContextVar[TaskContext | None] = ContextVar("recibo.task_context", default=None)
current_execution: ContextVar[GraphExecution] = ContextVar("recibo.execution")
"""Set wherever `current_task_context` is."""
current_task_state: ContextVar[TaskState] = ContextVar("recibo.task_state")


def get_task_context(task_id: str | None) -> TaskContext | None:
    """Return the current task context if it has `task_id` and the calling code belongs to its latest attempt."""
    task_context = current_task_context.get()
    return task_context if task_context and task_context.task_id == task_id and not is_stale_attempt() else None


def is_durable_graph(checkpointer: Any, durability: str, config: Any) -> bool:
    """Return whether a graph with these options saves each step with the current execution."""
    execution = current_execution.get()
    is_same_thread = config[keys.CONF].get(keys.CONFIG_KEY_THREAD_ID) == execution.conversation_id
    return checkpointer is execution.checkpointer and durability != "exit" and is_same_thread


def replace_subgraph_counter(config: Any, counter: Any) -> Any:
    """Return a copy of `config` in which LangGraph numbers subgraphs by calling `counter`."""
    scratchpad = dataclasses.replace(config[keys.CONF][keys.CONFIG_KEY_SCRATCHPAD], subgraph_counter=counter)
    return patch_configurable(config, {keys.CONFIG_KEY_SCRATCHPAD: scratchpad})
