"""Interceptors and policies: rules for calls, declared separately from the graphs and plans that make them."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from recibo._member_names import find_misspelled_member
from recibo.contracts import Approval, validate_name
from recibo.errors import CallFailed
from recibo_contracts.calls import models
from recibo_contracts.config.base import Breaker, Budget, ConfigError, ConfigPath, PolicyFields, Retry
from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import UsageError, describe_error

INTERCEPTOR_HOOK_NAMES = ("before_step", "should_execute", "after_step", "on_error")


@dataclass(frozen=True)
class Step:
    """The delegation that an interceptor receives.

    Attributes:
        capability: The capability's name.
        input: The validated input.
        node: The name of the graph node that delegates.
        execution_id: The execution's id.
        conversation_id: The id of the execution's conversation.
    """

    capability: str
    input: Any
    node: str
    execution_id: str
    conversation_id: str


class RuntimeInterceptor(Protocol):
    """Hooks that run around each delegation. Every member is optional, and every method may be async.

    Attributes:
        priority: Interceptors run in descending order of priority. The default is 0.
    """

    priority: int

    def before_step(self, step: Step) -> Any:
        """Inspect or replace the input before the delegation is sent.

        Args:
            step: The delegation.

        Returns:
            The input to use, or None to keep it.
        """

    def should_execute(self, step: Step) -> bool | Awaitable[bool]:
        """Decide whether the delegation is sent.

        Args:
            step: The delegation, after every `before_step`.

        Returns:
            False to skip the step, which makes `delegate` raise `Skipped`.
        """

    def after_step(self, step: Step, output: Any) -> Any:
        """Inspect or replace the output of a successful delegation.

        Args:
            step: The delegation.
            output: The output, after the interceptors that ran earlier.

        Returns:
            The output to use, or None to keep it.
        """

    def on_error(self, step: Step, error: CallFailed) -> Any:
        """Handle a failed delegation.

        Args:
            step: The delegation.
            error: The failure.

        Returns:
            A fallback output, or None to pass the failure on.
        """


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Rules for the calls that `calls` names, or for all calls.

    Args:
        calls: The names of the capabilities and effects to which the policy applies. The default is all.
        allow: The only names that may be called. It excludes `calls`.
        timeout: The time limit of each attempt, which overrides the contract's.
        retry: The attempt limit and backoff, which override the contract's.
        budget: The limit on model tokens and cost.
        validation: A function that receives a specialist's output, and rejects it by raising `ValueError` or returning
            False.
        approval: The approval that the calls require.
        breaker: The circuit breaker's settings.

    Raises:
        UsageError: An argument is invalid, or both `calls` and `allow` are set.
    """

    calls: Sequence[str] | None = None
    allow: Sequence[str] | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
    budget: Budget | None = None
    validation: Callable[[Any], object] | None = None
    approval: Approval | None = None
    breaker: Breaker | None = None

    def __post_init__(self) -> None:
        for names in (self.calls, self.allow):
            if isinstance(names, str):
                raise UsageError(f"A policy takes a list of names, such as [{names!r}].")
            for name in names or ():
                validate_name(name)
        if self.calls is not None and self.allow is not None:
            raise UsageError("`allow` applies to all calls, so put it in a policy with no `calls`.")
        if self.timeout is not None and not parse_duration(self.timeout):
            raise UsageError("A policy's timeout must be above zero.")
        if not (self.validation is None or callable(self.validation)):
            raise UsageError(f"A policy's `validation` is a function, not {self.validation!r}.")
        field_types = {"retry": Retry, "budget": Budget, "approval": Approval, "breaker": Breaker}
        for field, field_type in field_types.items():
            if not isinstance(getattr(self, field), field_type | None):
                raise UsageError(
                    f"A policy's `{field}` is a recibo.{field_type.__name__}, not {getattr(self, field)!r}."
                )

    def matches_call(self, name: str) -> bool:
        """Return whether the policy applies to the capability or effect `name`."""
        return self._rule.matches_call(name)

    def merge_into_call_policy(self, name: str, call_policy: models.CallPolicy) -> models.CallPolicy:
        """Merge this policy into the policy of one call.

        Args:
            name: The name of the capability or effect, for error messages.
            call_policy: The call's current policy.

        Returns:
            A copy of `call_policy` with this policy's settings.

        Raises:
            UsageError: `call_policy` already requires a different approval.
        """
        return self._rule.merge_into_call_policy(name, call_policy)

    @functools.cached_property
    def _rule(self) -> models.PolicyRule:
        return models.PolicyRule(
            calls=None if self.calls is None else tuple(self.calls),
            allow=None if self.allow is None else tuple(self.allow),
            timeout=None if self.timeout is None else parse_duration(self.timeout),
            retry=self.retry,
            budget=self.budget,
            breaker=self.breaker,
            approval=models.CallPolicy(**self.approval.call_policy_fields) if self.approval else None,
        )


@dataclass(frozen=True)
class CallRules:
    """The interceptors and policies that are active in one scope, outermost first."""

    interceptors: tuple[Any, ...] = ()
    policies: tuple[Policy, ...] = ()

    def __post_init__(self) -> None:
        for interceptor in self.interceptors:
            if message := find_misspelled_member(interceptor, (*INTERCEPTOR_HOOK_NAMES, "priority")):
                raise UsageError(message)
            if isinstance(interceptor, type) or not any(
                callable(getattr(interceptor, hook, None)) for hook in INTERCEPTOR_HOOK_NAMES
            ):
                raise UsageError(
                    f"{interceptor!r} is no interceptor: pass an instance that has at least one of the methods "
                    f"{', '.join(INTERCEPTOR_HOOK_NAMES)}."
                )
        for policy in self.policies:
            if not isinstance(policy, Policy):
                raise UsageError(f"{policy!r} is not a recibo.Policy.")

    def __add__(self, inner: CallRules) -> CallRules:
        return CallRules(self.interceptors + inner.interceptors, self.policies + inner.policies)

    def __bool__(self) -> bool:
        return bool(self.interceptors or self.policies)

    @property
    def policy_rules(self) -> tuple[models.PolicyRule, ...]:
        return tuple(policy._rule for policy in self.policies)

    def get_hooks(self, name: str) -> list[Callable[..., Any]]:
        """Return the interceptors' methods named `name`, by descending `priority` and then in declaration order."""
        by_priority = sorted(self.interceptors, key=lambda interceptor: -getattr(interceptor, "priority", 0))
        return [getattr(interceptor, name) for interceptor in by_priority if hasattr(interceptor, name)]

    @classmethod
    def from_config(
        cls, entry: PolicyFields, config_path: ConfigPath, import_object: Callable[[str, ConfigPath], Any]
    ) -> CallRules:
        """Build the rules that `entry` declares at `config_path`.

        `import_object` resolves an import path. An interceptor class is instantiated with no arguments.
        """
        interceptors: list[Any] = []
        policies = []
        for index, import_path in enumerate(entry.interceptors):
            imported = import_object(import_path, interceptor_path := (*config_path, "interceptors", str(index)))
            try:
                interceptors += cls((imported() if isinstance(imported, type) else imported,)).interceptors
            except (UsageError, TypeError) as error:
                raise ConfigError(interceptor_path, describe_error(error)) from None
        for index, policy in enumerate(entry.policies):
            fields = dict(policy)
            fields["validation"] = policy.validation and import_object(
                policy.validation, (*config_path, "policies", str(index), "validation")
            )
            fields["approval"] = policy.approval and Approval(**dict(policy.approval))
            policies.append(Policy(**fields))
        return cls(tuple(interceptors), tuple(policies))


active_rules: ContextVar[CallRules] = ContextVar("recibo.rules", default=CallRules())  # noqa: B039


@contextlib.contextmanager
def governed(*, interceptors: Sequence[object] = (), policies: Sequence[Policy] = ()) -> Iterator[None]:
    """Apply rules to the calls that a node, its subgraphs and its tasks make inside the `with` block.

    Args:
        interceptors: `RuntimeInterceptor` objects, in addition to the flow's.
        policies: Policies, in addition to the flow's.

    Returns:
        A context manager.

    Raises:
        UsageError: An item is not an interceptor or a `Policy`, or an interceptor has a misspelled hook.
    """
    with active_rules.set(active_rules.get() + CallRules(tuple(interceptors), tuple(policies))):
        yield


class TimeLimit:
    """The time after which a plan stops waiting for its turns.

    The plan still waits for an open effect, because the effect may have started.
    """

    def __init__(self, limit: Duration) -> None:
        self.seconds = parse_duration(limit)
        self.effect_lock = asyncio.Lock()

    def apply_to_policy(self, call_policy: models.CallPolicy) -> models.CallPolicy:
        """Return `call_policy` with its approval's expiry capped, so that no approval exceeds the plan's limit."""
        if not call_policy.roles or (call_policy.expires is not None and call_policy.expires <= self.seconds):
            return call_policy
        rule = call_policy.rule
        if rule and (rule.escalate_after or 0) >= self.seconds:
            rule = rule.model_copy(update={"escalate_after": None, "escalate_to": ()})
        return call_policy.model_copy(update={"expires": self.seconds, "rule": rule})


current_time_limit: ContextVar[TimeLimit | None] = ContextVar("recibo.time_limit", default=None)
effects_allowed: ContextVar[bool] = ContextVar("recibo.effects_allowed", default=True)
"""Whether agents receive their effects as tools."""
