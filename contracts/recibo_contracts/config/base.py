"""The base classes, field types and policy entries that the sections of `recibo.yaml` share."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints

from recibo_contracts.durations import PositiveSeconds, Seconds
from recibo_contracts.errors import FrozenModel
from recibo_contracts.ids import Label, Name

ImportPath = Annotated[str, StringConstraints(pattern=r"^(\w+(\.\w+)*|[^:\x00-\x1f]+\.py):\w+(\.\w+)*$")]
Url = Annotated[str, StringConstraints(pattern=r"^https?://[^\s@/]+(/\S*)?$")]
EnvironmentVariableName = Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")]
PositiveCount = Annotated[int, Field(ge=1, le=10**15)]
Dollars = Annotated[Decimal, Field(ge=0, le=10**9)]
ConfigPath = tuple[str, ...]


class ConfigError(ValueError):
    """An error at `config_path` that is detected only by comparing entries, or by importing the user's code."""

    def __init__(self, config_path: ConfigPath, message: str) -> None:
        super().__init__(message)
        self.config_path = config_path


class ConfigEntry(FrozenModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Budget(ConfigEntry):
    """The maximum that one execution may spend on model requests."""

    tokens: PositiveCount | None = None
    usd: Dollars | None = None

    def limit_to(self, other: Budget | None) -> Budget:
        """Return a budget with the lower of the two budgets' limits for tokens and for dollars."""
        tokens = [budget.tokens for budget in (self, other) if budget and budget.tokens]
        usd = [budget.usd for budget in (self, other) if budget and budget.usd is not None]
        return Budget(tokens=min(tokens, default=None), usd=min(usd, default=None))


class Retry(ConfigEntry):
    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    backoff: Seconds = 1


class Breaker(ConfigEntry):
    """A circuit breaker that all executions share.

    After `failures` consecutive failed attempts, calls fail immediately until `reset` has elapsed.
    """

    failures: Annotated[int, Field(ge=1, le=10**6)] = 5
    reset: PositiveSeconds = 30


class ApprovalEntry(ConfigEntry):
    """The arguments of `recibo.Approval`."""

    roles: Annotated[tuple[Label, ...], Field(min_length=1)]
    expires: PositiveSeconds = 7 * 86400
    count: int = 1
    exclude_requester: bool = True
    threshold: tuple[str, Decimal] | None = None
    editable: tuple[str, ...] = ()
    escalate_after: PositiveSeconds | None = None
    escalate_to: tuple[Label, ...] = ()


class PolicyEntry(ConfigEntry):
    """The arguments of `recibo.Policy`."""

    calls: tuple[Name, ...] | None = None
    """The specialists, effects and flows to which the policy applies. If unset, it applies to all."""
    allow: tuple[Name, ...] | None = None
    timeout: PositiveSeconds | None = None
    retry: Retry | None = None
    budget: Budget | None = None
    validation: ImportPath | None = None
    approval: ApprovalEntry | None = None
    breaker: Breaker | None = None


class PolicyFields(ConfigEntry):
    """The interceptors and policies that apply to the calls of one workspace entry."""

    interceptors: tuple[ImportPath, ...] = ()
    policies: tuple[PolicyEntry, ...] = ()


class EngineFields(ConfigEntry):
    engines: tuple[Name, ...] | None = None
    """The engines that the entry may use, with its default first. If unset, it may use any engine."""
    data: Name | None = None
    """The classification of the data that the entry handles."""

    def list_allowed_engines(self, engines: Mapping[str, Any]) -> list[str]:
        names = engines if self.engines is None else self.engines
        return [name for name in names if self.data is None or self.data in engines[name].data]
