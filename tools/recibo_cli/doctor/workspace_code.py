"""Loads the code in the workspace directory in the same way as the services."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from recibo._internal.extras import MODULES_BY_EXTRA, require_extra
from recibo.contracts import Contract
from recibo_cli.doctor.check_result import CheckResult
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import SetupError, describe_error
from recibo_orchestrator.loading.flow_loader import LoadedFlow, load_flows
from recibo_platform.config.user_imports import get_user_modules, import_object
from recibo_worker.handler_loader import load_handler


@dataclass
class WorkspaceCode:
    """The loaded graphs and contracts. Code that was skipped or failed to import is checked by name only."""

    workspace: Workspace
    flows_by_fingerprint: dict[str, LoadedFlow] = field(default_factory=dict)
    """The current and the draining graphs."""
    worker_contracts: dict[str, Contract[Any, Any]] = field(default_factory=dict)
    """The contracts that the handlers declare, by capability name."""
    graph_contracts: list[Contract[Any, Any]] = field(default_factory=list)
    """The contracts in the graphs' modules. A draining graph may use an earlier version of a contract."""

    def get_current_flow(self, name: str) -> LoadedFlow | None:
        return next(
            (flow for flow in self.flows_by_fingerprint.values() if flow.name == name and flow.is_current), None
        )

    def load_and_check(self, workspace_file: Path) -> Iterator[CheckResult]:
        error_messages = [
            *self._load_flows(workspace_file),
            *self._load_handlers(workspace_file),
            *self._find_missing_extras(),
        ]
        yield from (CheckResult("code", "failed", message) for message in error_messages)
        if not error_messages:
            yield CheckResult("code", "ok", "Every graph and handler loads.")
        yield from self._check_schedules()

    def _load_flows(self, workspace_file: Path) -> Iterator[str]:
        """Load the flows, and yield an error message for each flow that fails to load.

        This must run before `_load_handlers`: an orchestrator does not import handlers, so a checkpoint cannot refer to
        their classes.
        """
        loadable_entries = {}
        for name, entry in self.workspace.flows.items():
            try:
                load_flows(workspace_file, self.workspace.model_copy(update={"flows": {name: entry}}))
                loadable_entries[name] = entry
            except SetupError as error:
                yield str(error)
        flows = load_flows(workspace_file, self.workspace.model_copy(update={"flows": loadable_entries}))
        self.flows_by_fingerprint = {flow.fingerprint: flow for flow in flows}
        for module in get_user_modules(workspace_file.resolve().parent).values():
            self.graph_contracts += [member for member in vars(module).values() if isinstance(member, Contract)]

    def _load_handlers(self, workspace_file: Path) -> Iterator[str]:
        for name in self.workspace.workers:
            try:
                self.worker_contracts[name] = load_handler(workspace_file, self.workspace, name).contract
            except SetupError as error:
                yield str(error)
        for name, sink in self.workspace.sinks.items():
            try:
                if sink.handler:
                    import_object(workspace_file, sink.handler, f"the sink '{name}'")
            except SetupError as error:
                yield str(error)

    def _find_missing_extras(self) -> Iterator[str]:
        for name, engine in self.workspace.engines.items():
            try:
                if engine.provider in MODULES_BY_EXTRA:
                    require_extra(engine.provider, f"The engine '{name}'")
            except SetupError as error:
                yield str(error)

    def _check_schedules(self) -> Iterator[CheckResult]:
        for name, schedule in self.workspace.schedules.items():
            try:
                if flow := self.get_current_flow(schedule.flow):
                    flow.decode_input(to_json(schedule.input))
            except Exception as error:  # A user's validator may raise anything.
                yield CheckResult(
                    "schedules", "failed", f"Every firing of '{name}' would fail. {describe_error(error)}"
                )
