"""Specialists and effect handlers: the code that workers run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Union, get_args, get_origin

from recibo.contracts import Capability, Effect
from recibo_contracts.errors import UsageError
from recibo_contracts.serialization.type_hints import get_signature, resolve_alias
lazy from recibo_contracts.calls.models import RemoteTask
lazy from recibo_contracts.messages import Remembered
lazy from recibo_contracts.tenants import get_tenant


class EngineModel(NamedTuple):
    """The model behind an engine, as recibo.yaml declares it."""

    provider: str
    model: str
    base_url: str | None = None


@dataclass(frozen=True, slots=True)
class Model:
    """The gateway's connection settings for an OpenAI client. `api_key` is valid until this attempt's deadline."""

    base_url: str
    api_key: str = field(repr=False)
    name: str
    """The default engine. A request's `model` may name any other engine that the workspace allows this handler."""
    headers: dict[str, str] = field(default_factory=dict)
    """Trace context headers, which make the gateway's span a child of the attempt's span."""
    engines: Mapping[str, EngineModel] = field(default_factory=dict, repr=False)
    """The engines that this handler may use, by name. If it is empty, as in a test, `name` serves every model."""
    replace_models: bool = False
    """The field of the same name in the handler's entry in recibo.yaml."""
    allow_direct_requests: bool = False
    """The field of the same name in the handler's entry in recibo.yaml."""


def _raise_missing_model() -> Model:
    raise UsageError("This context has no model. Pass `find_model` when you create a Context in a test.")


type MemoryAccessor = Callable[[int, Remembered | None], Awaitable[Sequence[Remembered]]]


async def _access_empty_memory(turn_count: int, new_entry: Remembered | None) -> Sequence[Remembered]:
    return ()


@dataclass(frozen=True, slots=True)
class Relay:
    """The state that the attempts of one call to a remote service share."""

    task: RemoteTask | None = None
    """The remote task that an earlier attempt saved."""
    keep: Callable[[RemoteTask, str], None] = lambda task, message: None
    """Saves the task for later attempts, and adds the message to the execution's timeline."""
    is_last: Callable[[], bool] = lambda: True
    """Returns whether no attempt would follow if this attempt ended now with no result."""
    waits: int = 0
    """The number of earlier attempts that were deferred, and so did not count towards the attempt limit."""


@dataclass(frozen=True, slots=True)
class Context:
    """The call that a handler is serving. Of its values, only `attempt` and `deadline` change between retries.

    Attributes:
        conversation_id: The id of the execution's conversation. A tenant's has a prefix that makes it unique.
        execution_id: The id of the execution that made the call.
        delegation_id: The call's id.
        attempt: The attempt number, starting at 1.
        idempotency_key: The key to send to the target system, so that it can deduplicate retries.
        deadline: When this attempt times out.
        progress: Adds a message to the execution's timeline. It is non-blocking and thread-safe.
        find_model: Returns the value of `model`. A test passes it to supply a model.
        ask_memory: Accesses the built-in memory of declared agents: it returns the requested number of earlier turns,
            or saves the turn that is passed.
        relay: The state that the attempts of a call to a remote service share.
    """

    conversation_id: str
    execution_id: str
    delegation_id: str
    attempt: int
    idempotency_key: str
    deadline: datetime
    progress: Callable[[str], None] = field(default=lambda message: None, repr=False)
    find_model: Callable[[], Model] = field(default=_raise_missing_model, repr=False)
    ask_memory: MemoryAccessor = field(default=_access_empty_memory, repr=False)
    relay: Relay = field(default=Relay(), repr=False)

    @property
    def tenant(self) -> str | None:
        """The execution's tenant, or None if it has none."""
        return get_tenant(self.conversation_id)

    @property
    def model(self) -> Model:
        """The gateway's connection settings for this attempt.

        Raises:
            UsageError: The context was created without `find_model`.
        """
        return self.find_model()


type Handler[In, Out] = Callable[[In, Context], Awaitable[Out] | Out]


class SpecialistPort[In, Out](Protocol):
    """The interface that a worker requires of a specialist, whatever its framework.

    Attributes:
        capability: The capability that the specialist serves.
        handle: The function `(input, ctx)` that returns a call's output.
    """

    @property
    def capability(self) -> Capability[In, Out]: ...

    @property
    def handle(self) -> Handler[In, Out]: ...


class EffectPort[In, Out](Protocol):
    """The interface that a worker requires of an effect handler.

    Attributes:
        effect: The effect that the handler applies.
        handle: The function `(input, ctx)` that applies the effect and returns its result.
        lookup: The `lookup` argument of `recibo.effect`, or None.
    """

    @property
    def effect(self) -> Effect[In, Out]: ...

    @property
    def handle(self) -> Handler[In, Out]: ...

    @property
    def lookup(self) -> Handler[In, Out | None] | None: ...


@dataclass(frozen=True)
class _CallableHandler[In, Out]:
    handle: Handler[In, Out]

    def __call__(self, input: In, ctx: Context) -> Any:
        return self.handle(input, ctx)


@dataclass(frozen=True)
class Specialist[In, Out](_CallableHandler[In, Out]):
    capability: Capability[In, Out]


@dataclass(frozen=True)
class EffectHandler[In, Out](_CallableHandler[In, Out]):
    effect: Effect[In, Out]
    lookup: Handler[In, Out | None] | None


def specialist[In, Out](capability: Capability[In, Out]) -> Callable[[Handler[In, Out]], Specialist[In, Out]]:
    """Declare the decorated `function(input, ctx)` as a specialist. A synchronous function runs in a thread.

    Args:
        capability: The capability that the function serves.

    Returns:
        A decorator that returns a callable `SpecialistPort`.

    Raises:
        UsageError: `capability` is not a `Capability`, or the function doesn't take two arguments.
    """
    if not isinstance(capability, Capability):
        raise UsageError(f"@specialist takes a Capability, not {capability!r}. For an Effect, use @effect.")
    return lambda function: Specialist(_validate_signature(function), capability)


def effect[In, Out](
    effect: Effect[In, Out], *, lookup: Handler[In, Out | None] | None = None
) -> Callable[[Handler[In, Out]], EffectHandler[In, Out]]:
    """Declare the decorated `function(input, ctx)` as the handler of an effect.

    Args:
        effect: The effect that the function applies.
        lookup: A function `(input, ctx)` that queries the target after an unknown outcome. It returns the effect's
            result, or None if the effect was not applied.

    Returns:
        A decorator that returns a callable `EffectPort`.

    Raises:
        UsageError: `effect` is not an `Effect`, a function doesn't take two arguments, or `lookup` is set and the
            output type allows None.
    """
    if not isinstance(effect, Effect):
        raise UsageError(f"@effect takes an Effect, not {effect!r}. For a Capability, use @specialist.")
    if lookup and _allows_none(effect.output.value_type):
        raise UsageError(
            f"'{effect.name}' has a lookup, whose None means that nothing was applied, so its result can't be None. "
            "Return a receipt, or True."
        )
    return lambda function: EffectHandler(_validate_signature(function), effect, lookup and _validate_signature(lookup))


def _allows_none(annotation: Any) -> bool:
    annotation = resolve_alias(annotation)
    if get_origin(annotation) in (Union, UnionType, Annotated, Literal):
        return any(map(_allows_none, get_args(annotation)))
    return annotation is None or annotation is NoneType


def _validate_signature[In, Out](function: Handler[In, Out]) -> Handler[In, Out]:
    # A wrong signature that was detected only at the first call would leave an effect in doubt.
    try:
        get_signature(function).bind(None, None)
    except TypeError:
        name = getattr(function, "__name__", function)
        raise UsageError(f"The handler '{name}' must take two arguments: the input and the context.") from None
    return function
