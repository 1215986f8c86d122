"""The interface between durable calls and the runtime that executes the graph."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from recibo._internal.callbacks import await_if_needed
from recibo_contracts.calls.models import CallKind, CallPolicy, NestedCallRules, UndoSpec
from recibo_contracts.messages import CallResult
from recibo_contracts.serialization.codec import Codec, SchemaDocument

type DelegationRunner = Callable[[Any, Any], Awaitable[Any]]
"""Takes a capability and a valid input, makes the calls that implement one delegation, and returns the output."""


@dataclass(slots=True)
class CallRequest:
    kind: CallKind
    name: str
    input: bytes
    identity: str
    """The digest of the canonical input. Together with the graph task, it determines the call id."""
    policy: CallPolicy
    schema: SchemaDocument | None = None
    key: str | None = None
    undo: UndoSpec | None = None
    labels: dict[str, str] | None = None
    undo_schemas: tuple[SchemaDocument, ...] = ()
    input_codec: Codec[Any] | None = None
    has_output_validation: bool = False
    format_1_identity: str | None = None
    """The identity as storage format 1 computed it. A call that is recorded under it also matches this request."""
    repeatable: bool = False
    """The value of `Effect.repeatable`. It is not part of the call id."""
    from_model: bool = False
    """The value of `requested_by_model`."""
    from_tool: bool = False
    """Whether the call is an effect that a LangChain tool's code requests while it serves a model's tool call."""
    nested_rules: NestedCallRules | None = None
    """For a delegation, the rules for the effects that its specialist requests."""
    evidence: bytes | None = None
    """For an effect, the JSON that approvers read. It is not part of the call id."""

    @property
    def is_deduplicated(self) -> bool:
        """Whether the call reuses the result of an earlier call in its execution with the same effect and input."""
        return (self.from_model or self.from_tool) and not (self.repeatable or self.key)

    @property
    def key_schema(self) -> SchemaDocument | None:
        """The input's schema, if format 1 may have stored an equal input under the business key in another encoding."""
        has_other_encodings = self.key and self.format_1_identity not in (None, self.identity)
        return self.input_codec.validation_schema if has_other_encodings and self.input_codec else None

    @property
    def input_schema(self) -> SchemaDocument | None:
        """The input's schema, if approvers may edit the input."""
        editable_fields = self.policy.rule and self.policy.rule.editable
        return self.input_codec.validation_schema if editable_fields and self.input_codec else None

    def mark_repeatable(self) -> None:
        self.repeatable = True

    def mark_from_tool(self) -> None:
        self.from_tool = True

    def mark_specialist_with_effects(self, *, is_from_tool: bool) -> None:
        fields = {"lists_effects": True, "is_from_tool": is_from_tool}
        self.nested_rules = (self.nested_rules or NestedCallRules()).model_copy(update=fields)


class ModelAccess:
    """The gateway's connection settings for an OpenAI client.

    It is deliberately not a dataclass, so that its token can't be serialised into a checkpoint.
    """

    __slots__ = ("api_key", "base_url", "name")

    def __init__(self, base_url: str, api_key: str, name: str) -> None:
        self.base_url = base_url
        self.api_key = api_key
        self.name = name
        """The flow's default engine."""


class CallRuntime(Protocol):
    """The runtime of one attempt of a graph task or of a specialist. `perform`, `ask` and `blocking` need no more."""

    unawaited_calls: dict[Any, None]
    """The ordered set of `PendingCall` objects not yet awaited. The execution fails if the task returns with any."""
    bridged_tasks: set[asyncio.Task[Any]]
    """The asyncio tasks that threads wait for in `blocking`. They are cancelled when this attempt ends."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    def is_replaying_format_1(self) -> bool:
        """Return whether the task has yet to replay a call that format 1 recorded with less input validation."""

    async def submit_call(self, request: CallRequest) -> CallResult: ...

    async def raise_if_stale(self) -> None:
        """Raise `CancelledError` if the execution was parked or this attempt of the task is stale."""

    async def report_invalid_result(self, result: CallResult, reason: str) -> NoReturn:
        """Stop the execution for an operator: the call took effect, so it can't fail, but its result is invalid."""


class TaskRuntime(CallRuntime, Protocol):
    """The runtime of one attempt of one graph task."""

    @property
    def task_location(self) -> tuple[str, str, str]:
        """The task's node name, execution id and conversation id."""

    @property
    def delegation_runners(self) -> Mapping[str, DelegationRunner]: ...

    def has_memory(self, specialist: str) -> bool:
        """Return whether the ledger stores the conversation turns of `specialist`."""

    def has_effects(self, specialist: str) -> bool:
        """Return whether the entry of `specialist` lists effects."""

    async def record_value[T](
        self, name: str, produce: Callable[[], Awaitable[T]], identity: str = "", format_1_identity: str | None = None
    ) -> T: ...

    async def get_model_access(self) -> ModelAccess: ...


current_runtime: ContextVar[TaskRuntime | None] = ContextVar("recibo.current_runtime", default=None)
enclosing_runtime: ContextVar[TaskRuntime | None] = ContextVar("recibo.enclosing_runtime", default=None)
"""Like `current_runtime`, but it remains set inside the function that is passed to `record`."""
blocked_runtime: ContextVar[CallRuntime | None] = ContextVar("recibo.blocked_runtime", default=None)
"""The runtime of the graph task whose thread waits in `blocking` for the current coroutine."""
requested_by_model: ContextVar[bool] = ContextVar("recibo.requested_by_model", default=False)
"""Whether the effect is a model's tool call, which may be a duplicate. A reused result is reported to the model."""


def disable_durable_calls(produce: Callable[[], Any]) -> Callable[[], Awaitable[Any]]:
    """Wrap `produce` so that it can't make durable calls, which would be lost because a replay skips `produce`."""

    async def produce_without_runtime() -> Any:
        with current_runtime.set(None):
            # A synchronous node may block, so its `produce` may too, and must not run on the event loop.
            is_called_from_thread = (
                blocked_runtime.get() is not None and blocked_runtime.get() is enclosing_runtime.get()
            )
            return await await_if_needed(await asyncio.to_thread(produce) if is_called_from_thread else produce())

    return produce_without_runtime
