"""The context in which a specialist's attempt requests effects and questions."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from recibo._internal.runtime_protocol import CallRuntime
from recibo._internal.wait_scopes import WaitScope, enter_context_scope
from recibo_contracts.errors import UsageError


class SpecialistRuntime(CallRuntime, Protocol):
    """The runtime of one attempt of a specialist."""

    def fail_attempt(self, error: UsageError) -> None:
        """Fail the attempt with `error`, even if its handler catches the exception. Any thread may call this."""


@dataclass(slots=True)
class MarkedToolCall:
    tool_name: str
    id: str | None
    reused_effect_names: list[str] = field(default_factory=list)
    """The effects that the tool requested, and that got the result of an earlier call instead of being sent."""
    scope: WaitScope = field(default_factory=WaitScope)

    @contextlib.contextmanager
    def enter_context(self) -> Iterator[None]:
        """Run the block as this tool call, which ends with the block."""
        try:
            with current_tool_call.set(self), enter_context_scope(self.scope):
                yield
        finally:
            self.scope.has_ended = True


specialist_runtime: ContextVar[SpecialistRuntime | None] = ContextVar("recibo.specialist_runtime", default=None)
current_tool_call: ContextVar[MarkedToolCall | None] = ContextVar("recibo.marked_tool_call", default=None)
runtimes_by_thread = weakref.WeakKeyDictionary[threading.Thread, weakref.ref[SpecialistRuntime]]()
"""The attempt that started each thread. It gets the thread's usage errors if the thread has no context."""


@contextlib.contextmanager
def mark_tool_call(tool_name: str, tool_call_id: str | None = None) -> Iterator[MarkedToolCall]:
    """Attribute the block's nested calls to a model's tool call.

    Their receipts name the tool call. A model may ask twice, so an effect that repeats an earlier one gets its result.
    """
    with (tool_call := MarkedToolCall(tool_name, tool_call_id)).enter_context():
        yield tool_call


def report_usage_error(error: UsageError) -> UsageError:
    """Fail the current specialist's attempt, if any, with `error`. A framework would show it to the model as text."""
    reference = runtimes_by_thread.get(threading.current_thread())
    if runtime := specialist_runtime.get(reference() if reference else None):
        runtime.fail_attempt(error)
    return error
