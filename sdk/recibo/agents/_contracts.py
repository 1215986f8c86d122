"""The contracts that `recibo.yaml` implies, and the messages between an agent's worker and the caller's tool loop."""

from collections.abc import Callable
from typing import Any

from recibo.agents import Message
from recibo.agents._remote_contracts import create_untyped_contract
from recibo.contracts import Approval, Capability, Contract, Effect
from recibo.plans.turns import create_untyped_capability
from recibo_contracts.config.agents import McpServerBinding
from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import FrozenModel, UsageError
from recibo_contracts.ids import suggest_name

IDEMPOTENCY_KEY_META_FIELD = "recibo/idempotency-key"
"""The field of an MCP request's `_meta` that carries the idempotency key."""

type ObjectLoader = Callable[[str, ConfigPath], Any]
"""Imports a `module:name` path. An import error is reported at the given location in `recibo.yaml`."""


class McpCall(FrozenModel):
    """The input of an MCP server's effect."""

    tool: str
    arguments: dict[str, Any]
    tool_call_id: str | None = None


class ToolCall(FrozenModel):
    id: str
    name: str
    arguments: dict[str, Any]


class TurnRequest(FrozenModel):
    input: str
    """The input of the task, as JSON."""
    messages: tuple[Message, ...] = ()
    """The messages that the earlier turns added."""
    results: tuple[Message, ...] = ()
    """The results of the previous turn's pending tool calls."""
    number: int = 1
    withheld: tuple[str, ...] = ()
    """The tools that a policy of the caller forbids."""


class TurnResult(FrozenModel):
    output: str | None = None
    """The output of the task as JSON, or None until the agent has answered."""
    messages: tuple[Message, ...] = ()
    pending: tuple[ToolCall, ...] = ()


def create_turn_capability(
    capability: Capability[Any, Any], input_type: Any = TurnRequest
) -> Capability[Any, TurnResult]:
    """Return the single-turn capability that the worker serves for an agent whose tools go through the ledger."""
    turn_capability = Capability(capability.name, input_type, TurnResult)
    turn_capability.policy = capability.policy
    return turn_capability


def create_mcp_effect(name: str, server: McpServerBinding, *, repeatable: bool = False) -> Effect[McpCall, str]:
    """Return the effect for the tool calls of the MCP server `name`. Raise `ConfigError` for an invalid `approval`."""
    try:
        approval = Approval(**dict(server.approval)) if server.approval else None
        return Effect(name, McpCall, str, timeout=server.timeout, approval=approval, repeatable=repeatable)
    except UsageError as error:
        raise ConfigError(("mcp", name, "approval"), str(error)) from None


def load_contract(workspace: Workspace, name: str, config_path: ConfigPath, import_object: ObjectLoader) -> Any:
    """Return the contract of a specialist or an effect.

    The contract comes from the entry's `contract` or is derived from its declaration. For an entry with only a
    `handler`, the handler is imported, which also imports the handler's framework.

    Args:
        workspace: The parsed `recibo.yaml`.
        name: The name of the specialist or effect.
        config_path: The location in `recibo.yaml` that refers to `name`, for error messages.
        import_object: Imports the objects that the entry names.

    Raises:
        ConfigError: `name` is not declared, or its entry does not yield a valid contract with that name.
    """
    entry = workspace.get_worker(name)
    if entry is None:
        raise ConfigError(
            config_path, f"there is no specialist or effect '{name}'. {suggest_name(name, workspace.workers)}"
        )
    if import_path := entry.contract or entry.handler:
        imported = import_object(import_path, config_path)
        contract = getattr(imported, "capability", None) or getattr(imported, "effect", None) or imported
        expected_type: type[Contract[Any, Any]] = Effect if name in workspace.effects else Capability
        if not isinstance(contract, expected_type) or contract.name != name:
            raise ConfigError(config_path, f"'{import_path}' is not the contract of '{name}'")
        return contract
    if entry.is_remote:
        return create_untyped_contract(name, name in workspace.effects, repeatable=entry.repeatable)
    if (agent := entry.agent) is None:
        return create_mcp_effect(name, workspace.mcp[name], repeatable=entry.repeatable)
    if not (agent.input or agent.output):
        return create_untyped_capability(name, timeout=agent.timeout, attempts=agent.attempts)
    config_path = ("specialists", name, "agent")
    input_type: Any = import_object(agent.input, (*config_path, "input")) if agent.input else Any
    output_type = import_object(agent.output, (*config_path, "output")) if agent.output else str
    try:
        return Capability(name, input_type, output_type, timeout=agent.timeout, attempts=agent.attempts)
    except UsageError as error:
        raise ConfigError(config_path, str(error)) from None
