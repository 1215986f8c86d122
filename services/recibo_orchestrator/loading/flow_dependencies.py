"""Loads the workspace entries that flows depend on: contracts, call rules, and agents' tool loops."""

from pathlib import Path
from typing import Any

from recibo._internal.runtime_protocol import DelegationRunner
from recibo.agents._contracts import load_contract
from recibo.agents._tool_loop import ToolLoop
from recibo.contracts import Contract
from recibo.policies import CallRules
from recibo_contracts.config.base import ConfigError, ConfigPath, PolicyFields
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import SetupError, UsageError
from recibo_contracts.ids import suggest_name
from recibo_platform.config.user_imports import import_object


class FlowDependencies:
    """A method raises `ConfigError` for an invalid entry. `config_path` locates the entry in the workspace file."""

    def __init__(self, workspace_file: Path, workspace: Workspace) -> None:
        self._workspace_file = workspace_file
        self._workspace = workspace

    def import_object(self, path: str, config_path: ConfigPath) -> Any:
        try:
            return import_object(self._workspace_file, path, "this entry")
        except SetupError as error:
            raise ConfigError(config_path, str(error)) from None

    def load_contract(self, name: str, config_path: ConfigPath) -> Contract[Any, Any]:
        contract: Contract[Any, Any] = load_contract(self._workspace, name, config_path, self.import_object)
        return contract

    def load_rules(self, entry: PolicyFields, config_path: ConfigPath) -> CallRules:
        declared_names = {*self._workspace.workers, *self._workspace.flows}
        for index, policy in enumerate(entry.policies):
            for field in ("calls", "allow"):
                for name in set(getattr(policy, field) or ()) - declared_names:
                    message = f"there is no specialist, effect or flow '{name}'. {suggest_name(name, declared_names)}"
                    raise ConfigError((*config_path, "policies", str(index), field), message)
        try:
            return CallRules.from_config(entry, config_path, self.import_object)
        except UsageError as error:
            raise ConfigError((*config_path, "policies"), str(error)) from None

    def list_specialists_with_memory(self) -> frozenset[str]:
        """Return the names of the agents whose conversation memory the ledger stores."""
        memories = {name: entry.agent and entry.agent.memory for name, entry in self._workspace.specialists.items()}
        return frozenset(name for name, memory in memories.items() if memory and not memory.provider)

    def create_runners(self) -> dict[str, DelegationRunner]:
        """Return, by specialist name, the tool loops that run in the calling graph task and make durable calls."""
        runners: dict[str, DelegationRunner] = {}
        for name, entry in self._workspace.specialists.items():
            tools = [tool for tool in self._workspace.list_tools(name) if tool.uses_ledger]
            if entry.agent and tools:
                contracts = [(tool, self.load_contract(tool.source, tool.config_path)) for tool in tools]
                rules = self.load_rules(entry.agent, ("specialists", name, "agent"))
                runners[name] = ToolLoop(contracts, rules, entry.agent.max_turns)
        return runners
