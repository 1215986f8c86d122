"""The model of `recibo.yaml`."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from recibo_contracts.config.agents import AgentEntry, AgentTool, McpServerBinding
from recibo_contracts.config.base import (
    Budget,
    ConfigEntry,
    ConfigError,
    ConfigPath,
    Dollars,
    EngineFields,
    EnvironmentVariableName,
    ImportPath,
    PolicyFields,
    PositiveCount,
    Url,
)
from recibo_contracts.config.cron import validate_cron, validate_timezone
from recibo_contracts.config.engine_parameters import EngineParameters
from recibo_contracts.config.flows import FlowEntry
from recibo_contracts.config.outboxes import OutboxEntry
from recibo_contracts.config.remotes import RemoteFields
from recibo_contracts.durations import PositiveSeconds, Rate
from recibo_contracts.events import EventType
from recibo_contracts.ids import Label, Labels, Name, Priority, suggest_name
from recibo_contracts.tenants import Tenant

DEFAULT_API_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GOOGLE_API_KEY"}


class Price(ConfigEntry):
    """US dollars per million tokens."""

    input: Dollars
    output: Dollars = Decimal(0)


class Engine(ConfigEntry):
    provider: Literal["openai", "anthropic", "google", "openai-compatible"]
    model: Annotated[str, StringConstraints(min_length=1)]
    base_url: Url | None = None
    api_key_env: EnvironmentVariableName | None = None
    """The environment variable that contains the API key. Only the gateway reads it."""
    parameters: EngineParameters = EngineParameters()
    """The values for the parameters that a request does not set."""
    fallback: tuple[Name, ...] = ()
    data: tuple[Name, ...] = ()
    """The data classifications that may be sent to the engine, in addition to unclassified data."""
    price: Price | None = None
    max_output_tokens: PositiveCount = 4096
    """The output limit for a request that sets none, if a budget or a rate limit needs an upper bound."""
    timeout: PositiveSeconds = 120
    requests_per_minute: PositiveCount | None = None
    tokens_per_minute: PositiveCount | None = None
    cache: PositiveSeconds | None = None

    @model_validator(mode="after")
    def _validate_base_url(self) -> Self:
        if self.provider == "openai-compatible" and not self.base_url:
            raise ValueError("an openai-compatible engine needs a `base_url`, such as http://127.0.0.1:11434/v1")
        return self

    @property
    def api_key_variable(self) -> str | None:
        return self.api_key_env or DEFAULT_API_KEY_VARIABLES.get(self.provider)


class WorkerEntry(EngineFields, RemoteFields):
    handler: ImportPath | None = None
    agent: AgentEntry | None = None
    """A declared agent, as an alternative to a specialist's `handler`."""
    contract: ImportPath | None = None
    """The import path of the `Capability` or `Effect`, so that an orchestrator need not import the handler."""
    effects: tuple[Name, ...] = ()
    """The effects that a specialist's code may request, including their undos. The ledger refuses any other."""
    concurrency: Annotated[int, Field(ge=1, le=100_000)] = 16
    max_concurrency: PositiveCount | None = None
    """The maximum number of concurrent calls, across all workers of this entry."""
    rate: Rate | None = None
    """The maximum rate at which attempts start, across all workers of this entry, such as `10/s`."""
    repeatable: bool = False
    """`Effect.repeatable`, for an effect that has no `handler` and no `contract`."""
    replace_models: bool = False
    """Whether the default engine replaces an agent's own model if no engine has that model."""
    allow_direct_requests: bool = False
    """Whether a specialist's handler may send model requests that bypass the gateway, and so any budget."""

    @property
    def queue_window_size(self) -> int:
        """The number of calls that the FIFO JetStream queue may hold. Further calls wait in the admission queue."""
        return 0 if self.max_concurrency or self.rate else max(self.concurrency, 64)


class Schedule(ConfigEntry):
    flow: Name
    cron: Annotated[str, AfterValidator(validate_cron)]
    timezone: Annotated[str, AfterValidator(validate_timezone)] = "UTC"
    overlap: Literal["skip", "wait", "cancel", "allow"] = "skip"
    """The action to take if the schedule's previous execution has not ended."""
    input: Any = {}  # noqa: RUF012
    labels: Labels = {}  # noqa: RUF012
    priority: Priority = 0
    tenant: Tenant | None = Field(default=None, exclude_if=lambda tenant: tenant is None)
    """The tenant to which the schedule and its executions belong."""


class Sink(ConfigEntry):
    """A destination for events. It has exactly one of `webhook`, `webhook_env`, `handler` and `log`."""

    webhook: Url | None = None
    webhook_env: EnvironmentVariableName | None = None
    """The environment variable that contains the webhook's URL."""
    secret_env: EnvironmentVariableName | None = None
    """The environment variable that contains the webhook's signing key."""
    handler: ImportPath | None = None
    log: bool = False
    events: tuple[EventType | Literal["*"], ...] = (
        *("question.opened", "question.escalated", "execution.needs_attention", "call.in_doubt", "call.alert"),
        *("execution.completed", "execution.failed", "execution.cancelled", "schedule.skipped"),
    )
    timeout: PositiveSeconds = 10

    @model_validator(mode="after")
    def _validate_destination(self) -> Self:
        if sum(map(bool, (self.webhook, self.webhook_env, self.handler, self.log))) != 1:
            raise ValueError("a sink has exactly one of `webhook`, `webhook_env`, `handler` and `log`")
        if bool(self.webhook or self.webhook_env) != bool(self.secret_env):
            raise ValueError("a webhook, and nothing else, needs `secret_env`: the variable that holds its signing key")
        return self


class Exposure(ConfigEntry):
    """A flow or a specialist that is exposed as an A2A agent and an MCP tool."""

    name: Name
    description: Annotated[str, StringConstraints(min_length=1)] | None = None
    text_field: Label | None = None
    """The input field that receives a message's text, if the input's type does not determine it."""


_NAME_SHORTHAND = BeforeValidator(lambda entry: {"name": entry} if isinstance(entry, str) else entry, Name | Exposure)


class Workspace(PolicyFields):
    name: Name
    flows: dict[Name, FlowEntry] = {}  # noqa: RUF012
    specialists: dict[Name, WorkerEntry] = {}  # noqa: RUF012
    effects: dict[Name, WorkerEntry] = {}  # noqa: RUF012
    engines: dict[Name, Engine] = {}  # noqa: RUF012
    mcp: dict[Name, McpServerBinding] = {}  # noqa: RUF012
    """A server with tools that are not read-only also declares an effect of the same name, which needs no handler."""
    budget: Budget | None = None
    """The default budget for flows, and the budget for single calls."""
    schedules: dict[Name, Schedule] = {}  # noqa: RUF012
    sinks: dict[Name, Sink] = {}  # noqa: RUF012
    outboxes: dict[Name, OutboxEntry] = {}  # noqa: RUF012
    fairness: Label | None = None
    """The label, such as `tenant`, whose values are served round-robin among waiting work of equal priority."""
    retention: PositiveSeconds | None = None
    """How long an ended execution is retained. If unset, it is retained indefinitely."""
    expose: tuple[Annotated[Exposure, _NAME_SHORTHAND], ...] = ()

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        for name, server in self.mcp.items():
            self._register_mcp_server(name, server)
        if duplicate_names := sorted(self.effects.keys() & self.specialists.keys()):
            raise ConfigError(
                ("effects",), f"'{duplicate_names[0]}' is both a specialist and an effect; give them different names"
            )
        for name, engine in self.engines.items():
            self._check_engines(("engines", name, "fallback"), engine.fallback, None)
        for name, entry in self.workers.items():
            section = "effects" if name in self.effects else "specialists"
            self._check_engines((section, name, "engines"), entry.engines or (), entry.data)
            self._check_implementation((section, name), entry)
            self._check_listed_effects((section, name, "effects"), entry)
        for name, entry in self.specialists.items():
            if entry.agent:
                self._check_agent(name, entry, entry.agent)
        for name, flow in self.flows.items():
            self._check_engines(("flows", name, "engines"), flow.engines or (), flow.data)
            if flow.version in flow.draining:
                raise ConfigError(("flows", name, "draining"), f"'{flow.version}' is the flow's current `version`")
        for name, schedule in self.schedules.items():
            if schedule.flow not in self.flows:
                message = f"there is no flow '{schedule.flow}'. {suggest_name(schedule.flow, self.flows)}"
                raise ConfigError(("schedules", name, "flow"), message)
        for index, exposure in enumerate(self.expose):
            if exposure_error := self._find_exposure_error(exposure.name, self.expose[:index]):
                raise ConfigError(("expose", str(index)), exposure_error)
        return self

    def _find_exposure_error(self, name: str, earlier: tuple[Exposure, ...]) -> str | None:
        if any(name == other.name for other in earlier):
            return f"'{name}' is listed twice"
        if name.startswith("recibo_"):
            return "names that start with 'recibo_' are kept for Recibo's own MCP tools"
        if name in self.flows:
            return None
        if name in self.effects:
            return f"'{name}' is an effect, which only a flow can perform. Expose that flow"
        if name not in self.specialists:
            return f"there is no flow or specialist '{name}'. {suggest_name(name, [*self.flows, *self.specialists])}"
        if any(tool.uses_ledger for tool in self.list_tools(name)):
            return f"the agent '{name}' has tools that go through the ledger, so only a flow can call it"
        if self.specialists[name].effects:
            return f"the specialist '{name}' has `effects`, so only a flow can call it"
        return None

    def _register_mcp_server(self, name: str, server: McpServerBinding) -> None:
        server.check_tools_listed(server.read_only, ("mcp", name, "read_only"))
        effect = self.effects.get(name)
        if name in self.specialists or (effect and (effect.handler or effect.is_remote)):
            raise ConfigError(("mcp", name), f"'{name}' is also a specialist or an effect; give them different names")
        if server.effects:
            self.effects.setdefault(name, WorkerEntry(engines=()))
        elif server.approval:
            raise ConfigError(
                ("mcp", name, "approval"), "all of the server's tools are `read_only`, so `approval` has no effect"
            )

    def _check_implementation(self, config_path: tuple[str, str], entry: WorkerEntry) -> None:
        """Check that a specialist or an effect has exactly one implementation, of a type that its section allows."""
        section, name = config_path
        if entry.agent and (entry.handler or section == "effects"):
            raise ConfigError((*config_path, "agent"), "only a specialist with no `handler` can be an agent")
        if entry.is_remote and (entry.handler or entry.agent):
            raise ConfigError(
                config_path, "a `url` or an `a2a` is used in place of a `handler` or an `agent`, not with one"
            )
        if entry.is_a2a and section == "effects":
            raise ConfigError(config_path, "only a specialist can be an `a2a` agent, since its task may be sent again")
        if entry.repeatable and section != "effects":
            raise ConfigError((*config_path, "repeatable"), "only an effect can be `repeatable`")
        if entry.repeatable and (entry.handler or entry.contract):
            raise ConfigError(
                (*config_path, "repeatable"), "this effect is declared in Python; pass repeatable=True to its Effect"
            )
        if entry.has_lookup and not (entry.is_remote and section == "effects"):
            raise ConfigError(config_path, "only an effect with a `url` can have a `lookup_url`")
        if not (entry.handler or entry.agent or entry.is_remote or (name in self.mcp and self.mcp[name].effects)):
            alternatives = ", or a `url`, an `a2a` or an `agent`" if section == "specialists" else ", or a `url`"
            raise ConfigError((*config_path, "handler"), f"Field required{alternatives} in its place")

    def _check_listed_effects(self, config_path: tuple[str, str, str], entry: WorkerEntry) -> None:
        if entry.effects and (config_path[0] == "effects" or entry.is_remote):
            raise ConfigError(config_path, "only a specialist with a `handler` or an `agent` can request effects")
        for index, name in enumerate(entry.effects):
            if name not in self.effects:
                message = f"there is no effect '{name}'. {suggest_name(name, self.effects)}"
                raise ConfigError((*config_path, str(index)), message)

    def _check_agent(self, name: str, entry: WorkerEntry, agent: AgentEntry) -> None:
        config_path, tools = ("specialists", name, "agent"), self.list_tools(name)
        if entry.contract and (duplicate_fields := agent.model_fields_set & {"input", "output", "timeout", "attempts"}):
            raise ConfigError((*config_path, min(duplicate_fields)), "the specialist's `contract` sets this already")
        if not (agent.cli or agent.driver or agent.is_a2a or self.list_allowed_engines(name)):
            raise ConfigError(
                config_path, "the agent has no engine that it may use. Add one under `engines`, or set `cli`"
            )
        if (agent.policies or agent.interceptors) and not any(tool.uses_ledger for tool in tools):
            message = "these are for the calls that its tools make, and it has no such tool. To govern the agent itself"
            field = "policies" if agent.policies else "interceptors"
            raise ConfigError((*config_path, field), f"{message}, put them on the flow or the workspace")
        for index, tool in enumerate(tools):
            names_by_kind = {"capability": self.specialists.keys(), "effect": self.effects.keys() - self.mcp.keys()}
            if tool.kind in names_by_kind and tool.source not in names_by_kind[tool.kind]:
                message = (
                    f"there is no {tool.kind} '{tool.source}'. {suggest_name(tool.source, names_by_kind[tool.kind])}"
                )
                raise ConfigError(tool.config_path, message)
            if tool.name in (earlier.name for earlier in tools[:index]):
                raise ConfigError(tool.config_path, f"the agent already has a tool called '{tool.name}'")
            if tool.kind == "capability" and name in self._collect_reachable(tool.source, set()):
                raise ConfigError(
                    tool.config_path,
                    f"'{tool.source}' leads back to '{name}', so the agents could call each other without end",
                )

    def _collect_reachable(self, name: str, visited: set[str]) -> set[str]:
        """Add the specialist `name` and all that it can call through tools to `visited`, and return `visited`."""
        visited.add(name)
        for tool in self.list_tools(name):
            if tool.kind == "capability" and tool.source not in visited:
                self._collect_reachable(tool.source, visited)
        return visited

    def list_tools(self, specialist: str) -> list[AgentTool]:
        entry = self.specialists.get(specialist)
        return list(entry.agent.iter_tools(specialist, self.mcp)) if entry and entry.agent else []

    def _check_engines(self, config_path: ConfigPath, names: tuple[str, ...], data: str | None) -> None:
        for name in names:
            if name not in self.engines:
                raise ConfigError(config_path, f"there is no engine '{name}'. {suggest_name(name, self.engines)}")
            if data and data not in self.engines[name].data:
                raise ConfigError(config_path, f"the engine '{name}' may not be sent '{data}' data; see its `data`")

    @property
    def workers(self) -> dict[str, WorkerEntry]:
        return self.specialists | self.effects

    def get_worker(self, name: str) -> WorkerEntry | None:
        return self.specialists.get(name) or self.effects.get(name)

    def list_allowed_engines(self, worker: str) -> list[str]:
        """Return the engines that the specialist or effect `worker` may use, with its default first."""
        entry = self.get_worker(worker)
        return entry.list_allowed_engines(self.engines) if entry else []

    def get_budget(self, flow: str, policy_budget: Budget | None = None) -> Budget | None:
        """Return the budget of `flow`, or else the workspace's, capped by `policy_budget`. `None` means no limit."""
        entry = self.flows.get(flow)
        budget = (entry and entry.budget) or self.budget
        budget = policy_budget.limit_to(budget) if policy_budget else budget
        return budget if budget and (budget.tokens or budget.usd is not None) else None
