"""Loads the handler that a worker serves from its entry in `recibo.yaml`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from recibo.contracts import Capability, Contract, Effect
from recibo.handlers import Handler
from recibo_contracts import messages
from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.config.remotes import format_redacted_url
from recibo_contracts.config.workspace import WorkerEntry, Workspace
from recibo_contracts.errors import SetupError, UsageError
from recibo_contracts.ids import suggest_name
from recibo_platform.config.user_imports import import_object
from recibo_platform.config.workspace_loader import locate_config_errors
from recibo_worker.direct_request_guard import guard_handler
from recibo_worker.model_access import WorkerModelAccess
lazy from recibo.agents._contracts import ObjectLoader, load_contract
lazy from recibo_worker.handlers.declared_agent import DeclaredAgent
lazy from recibo_worker.handlers.mcp_server import McpServer
lazy from recibo_worker.handlers.remote.a2a_agent import A2aAgent
lazy from recibo_worker.handlers.remote.http_service import HttpService


@dataclass(frozen=True)
class LoadedHandler:
    """A handler with its contract and the settings of its entry."""

    contract: Contract[Any, Any]
    handle: Handler[Any, Any]
    lookup: Handler[Any, Any] | None
    concurrency: int
    model_access: WorkerModelAccess
    remote_address: str | None = None
    """The address of a remote service or agent, redacted for use in messages."""
    is_transactional: bool = False
    """Whether the handler was declared with `postgres_effect`."""

    @property
    def worker_policy(self) -> messages.WorkerPolicy:
        return messages.WorkerPolicy(
            kind=self.contract.kind,
            policy=self.contract.policy,
            has_lookup=self.lookup is not None,
            is_transactional=self.is_transactional,
        )

    @property
    def contract_message(self) -> messages.WorkerContract:
        return messages.WorkerContract(
            worker_policy=self.worker_policy,
            input_schema=from_json(self.contract.input.validation_schema.text),
            output_schema=from_json(self.contract.output.serialization_schema.text),
        )


def load_handler(
    workspace_file: Path, workspace: Workspace, name: str, gateway_url: str | None = None
) -> LoadedHandler:
    """Import or construct the handler of a specialist or an effect.

    Args:
        workspace_file: The path of `recibo.yaml`.
        workspace: The parsed contents of `workspace_file`.
        name: The name of the specialist or effect.
        gateway_url: The URL of the model gateway, or None if it is not configured.

    Returns:
        The handler, with the input and output types of its contract resolved.

    Raises:
        SetupError: `name` is not declared, its entry is invalid, or its handler does not match the entry.
    """
    entry = workspace.workers.get(name)
    if entry is None:
        raise SetupError(
            f"{workspace_file} has no specialist or effect '{name}'. {suggest_name(name, workspace.workers)}"
        )
    role, contract_attribute, contract_type = (
        ("effect", "effect", Effect) if name in workspace.effects else ("specialist", "capability", Capability)
    )
    if entry.handler:
        handler = import_object(workspace_file, entry.handler, f"the {role} '{name}'")
    else:
        handler = _create_builtin_handler(workspace_file, workspace, name)
    contract = getattr(handler, contract_attribute, None)
    if (
        not isinstance(contract, Contract)
        or not isinstance(contract, contract_type)
        or not callable(getattr(handler, "handle", None))
    ):
        raise SetupError(f"'{entry.handler}' is listed under `{role}s`, so it must be decorated with @{role}(...).")
    if contract.name != name:
        raise SetupError(f"'{entry.handler}' handles '{contract.name}', but {workspace_file} lists it as '{name}'.")
    contract.input.resolve_type()
    contract.output.resolve_type()
    model_access = WorkerModelAccess(workspace, name, gateway_url)
    is_guarded = role == "specialist" and entry.handler and not entry.allow_direct_requests
    return LoadedHandler(
        contract,
        guard_handler(name, handler.handle) if is_guarded else handler.handle,
        getattr(handler, "lookup", None),
        entry.concurrency,
        model_access,
        _format_remote_address(entry),
        getattr(handler, "is_transactional", False),
    )


def _format_remote_address(entry: WorkerEntry) -> str | None:
    if entry.agent and entry.agent.is_a2a:
        return format_redacted_url(entry.agent.a2a, entry.agent.a2a_env)
    return format_redacted_url(entry.url or entry.a2a, entry.url_env or entry.a2a_env) if entry.is_remote else None


def _create_builtin_handler(workspace_file: Path, workspace: Workspace, name: str) -> object:
    """Create the handler of a remote, a declared agent or an MCP server.

    The modules of these handlers are imported lazily, so that other workers start without loading them.
    """

    def load_object(import_path: str, config_path: ConfigPath) -> Any:
        try:
            return import_object(workspace_file, import_path, f"the agent '{name}'" if entry.agent else f"'{name}'")
        except SetupError as error:
            raise ConfigError(config_path, str(error)) from None

    workspace_directory, entry = workspace_file.resolve().parent, workspace.workers[name]
    with locate_config_errors(workspace_file):
        if entry.is_remote:
            return _create_remote_handler(workspace, name, load_object)
        if agent := entry.agent:
            return DeclaredAgent(workspace, name, agent, load_object, workspace_directory).as_specialist()
        return McpServer(name, workspace.mcp[name], workspace_directory).as_effect()


def _create_remote_handler(workspace: Workspace, name: str, load_object: ObjectLoader) -> object:
    entry, config_path = workspace.workers[name], ("effects" if name in workspace.effects else "specialists", name)
    contract = load_contract(workspace, name, (*config_path, "contract"), load_object)
    if entry.is_a2a:
        return A2aAgent(name, entry).as_specialist(contract)
    try:
        return HttpService(contract, entry).as_handler()
    except UsageError as error:
        raise ConfigError(config_path, str(error)) from None
