"""Loads a workspace's flows and handlers, and applies the overrides that a test passes to `Mesh`."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from recibo import Capability, Effect, EffectPort, Model, SpecialistPort, effect, specialist
from recibo.contracts import Contract, validate_name
from recibo.handlers import Handler
from recibo_contracts import messages
from recibo_contracts.config.flows import FlowEntry
from recibo_contracts.config.workspace import Engine, WorkerEntry, Workspace
from recibo_contracts.errors import SetupError, UsageError
from recibo_contracts.ids import suggest_name
from recibo_orchestrator.loading.flow_dependencies import FlowDependencies
from recibo_orchestrator.loading.flow_loader import load_flows
from recibo_platform.config.workspace_loader import load_workspace, locate_config_errors
from recibo_platform.observability.tracing import TraceContext
from recibo_testing.in_memory.store import InMemoryDatabase
from recibo_worker.handler_loader import LoadedHandler, load_handler
from recibo_worker.model_access import ModelNotConfigured, WorkerModelAccess
lazy from recibo_testing.fake_provider.gateway_emulation import SPECIALIST_TOKEN_PREFIX
lazy from recibo_testing.fake_provider.server import Provider

HandlerPort = SpecialistPort[Any, Any] | EffectPort[Any, Any]
type HandlerOverrides = Mapping[Any, HandlerPort | Handler[Any, Any]] | Iterable[HandlerPort]
"""Decorated handlers, or a mapping from a contract or its name to a function."""

_OVERRIDES_MODULE = "recibo_test_overrides"


class WorkspaceOverrides:
    def __init__(
        self,
        workspace_file: Path | None,
        flows: Mapping[str, Any],
        handlers: HandlerOverrides,
        provider: Provider | None,
    ) -> None:
        self.workspace_file = (workspace_file or Path("recibo.yaml")).resolve()
        self._declared_workspace = load_workspace(workspace_file) if workspace_file else Workspace(name="test")
        self._provider = provider
        self.gateway_url = provider.gateway_url if provider else None
        """The URL at which models in nodes reach the provider, with no gateway process."""
        self._loaded_handlers: dict[str, LoadedHandler] = {}
        pairs = handlers.items() if isinstance(handlers, Mapping) else [(None, port) for port in handlers]
        for key, handler in pairs:
            loaded_handler = self._load_handler_override(key, handler)
            self._loaded_handlers[loaded_handler.contract.name] = loaded_handler
        self.workspace = self._apply_overrides(flows)
        self.specialists_with_presumed_effects = (
            self.workspace.specialists.keys() - self._declared_workspace.specialists
        )
        """The specialists that have no entry in `recibo.yaml`, and have requested no effect so far."""
        for entry in self.workspace.flows.values():
            self._reject_module_name_conflict(entry.graph)
        self._module_attributes = {_build_attribute_name("flow", name): graph for name, graph in flows.items()}
        self._module_attributes |= {
            _build_attribute_name("contract", name): loaded_handler.contract
            for name, loaded_handler in self._loaded_handlers.items()
        }
        with self._install_overrides_module():
            self.flows = load_flows(self.workspace_file, self.workspace, self.specialists_with_presumed_effects)

    @contextlib.contextmanager
    def attach_provider(self, database: InMemoryDatabase) -> Iterator[None]:
        """Let the provider, if there is one, act as the gateway for the calls in `database` until the context exits."""
        with contextlib.ExitStack() as attachments:
            if provider := self._provider:
                # A test's handler replaces its entry, and the declared entry's `engines` and `data` still apply.
                workspace = self._declared_workspace.model_copy(update={"flows": self.workspace.flows})
                attachments.enter_context(provider.reply_journal.attach_database(database))
                attachments.enter_context(provider.engine_policies.attach_workspace(database, workspace))
            yield

    @contextlib.contextmanager
    def _install_overrides_module(self) -> Iterator[None]:
        """Expose the test's graphs and contracts as module attributes, so that they load by import path like others."""
        sys.modules[_OVERRIDES_MODULE] = module = ModuleType(_OVERRIDES_MODULE)
        vars(module).update(self._module_attributes)
        try:
            yield
        finally:
            del sys.modules[_OVERRIDES_MODULE]

    def load_handler(self, name: str) -> LoadedHandler:
        """Return the handler of `name`. It is imported on first use, so a handler that a test replaces never is."""
        if name not in self._loaded_handlers:
            self._reject_module_name_conflict(self.workspace.workers[name].handler)
            with self._install_overrides_module():
                loaded_handler = load_handler(self.workspace_file, self.workspace, name)
            self._loaded_handlers[name] = dataclasses.replace(
                loaded_handler, model_access=self._create_model_access(name)
            )
        return self._loaded_handlers[name]

    def _create_model_access(self, name: str) -> WorkerModelAccess:
        return _ScriptedModelAccess(self._declared_workspace, name, self._provider)

    def _load_handler_override(self, key: Any, handler: Any) -> LoadedHandler:
        if _get_handler_contract(handler) is None:
            contract = self._resolve_contract(key, handler)
            handler = effect(contract)(handler) if isinstance(contract, Effect) else specialist(contract)(handler)
        handler_contract = _get_handler_contract(handler)
        if key is not None and handler_contract.name != (name := getattr(key, "name", key)):
            raise UsageError(f"The handler passed for '{name}' handles '{handler_contract.name}'.")
        return LoadedHandler(
            handler_contract,
            handler.handle,
            getattr(handler, "lookup", None),
            1,
            self._create_model_access(handler_contract.name),
        )

    def _resolve_contract(self, key: Any, handler: Any) -> Any:
        if not callable(handler) or not isinstance(key, str | Capability | Effect):
            raise UsageError(
                f"{handler!r} is not a handler. Pass a list of decorated handlers, "
                "or a mapping from contracts to functions, as in handlers={pay: lambda order, ctx: ...}."
            )
        if isinstance(key, str) and key not in self._declared_workspace.workers:
            suggestion = suggest_name(key, self._declared_workspace.workers)
            raise UsageError(
                f"The workspace has no specialist or effect '{key}'. {suggestion} "
                "Or pass its Capability or Effect instead of the name."
            )
        if not isinstance(key, str):
            return key
        entry = self._declared_workspace.workers[key]
        self._reject_module_name_conflict(entry.contract or entry.handler)
        with locate_config_errors(self.workspace_file):
            config_path = ("effects" if key in self._declared_workspace.effects else "specialists", key)
            return FlowDependencies(self.workspace_file, self._declared_workspace).load_contract(key, config_path)

    def _apply_overrides(self, graphs: Mapping[str, Any]) -> Workspace:
        """Return the workspace with the test's flows and handlers, and without flow control, which would add waits."""
        declared = self._declared_workspace
        flows = dict(declared.flows)
        for name in graphs:
            path = f"{_OVERRIDES_MODULE}:{_build_attribute_name('flow', name)}"
            flows[name] = flows.get(name, FlowEntry(graph=path)).model_copy(update={"graph": path})
        kinds = dict.fromkeys(declared.specialists, "delegation") | dict.fromkeys(declared.effects, "effect")
        kinds |= {name: loaded_handler.contract.kind for name, loaded_handler in self._loaded_handlers.items()}
        unlimited = {"max_concurrency": None, "rate": None}
        entries = {name: entry.model_copy(update=unlimited) for name, entry in declared.workers.items()}
        all_effects = tuple(name for name in kinds if kinds[name] == "effect")
        for name in self._loaded_handlers:
            entry = entries.get(name) or WorkerEntry()
            entries[name] = WorkerEntry(
                handler=f"{_OVERRIDES_MODULE}:{_build_attribute_name('contract', name)}",
                repeatable=entry.repeatable,
                effects=all_effects if kinds[name] == "delegation" and name not in declared.workers else entry.effects,
            )
        sections = {
            section: {name: entries[name] for name in kinds if kinds[name] == kind}
            for section, kind in (("specialists", "delegation"), ("effects", "effect"))
        }
        engines = declared.engines or ({"scripted": Engine(**self._provider.engine)} if self._provider else {})
        return declared.model_copy(update={"flows": flows, "engines": engines, "fairness": None, **sections})

    def _reject_module_name_conflict(self, import_path: str | None) -> None:
        """Raise `SetupError` if Python would resolve `import_path` to another workspace's module of the same name."""
        if not import_path:
            return
        package_name = import_path.partition(":")[0].partition(".")[0]
        workspace_spec, imported_file = (
            PathFinder.find_spec(package_name, [str(self.workspace_file.parent)]),
            getattr(sys.modules.get(package_name), "__file__", ""),
        )
        if (
            workspace_spec
            and workspace_spec.origin
            and imported_file
            and Path(imported_file).resolve() != Path(workspace_spec.origin).resolve()
        ):
            raise SetupError(
                f"Can't import {workspace_spec.origin}: "
                f"this process has already imported {imported_file} as '{package_name}'. "
                "Run each workspace's tests in a separate process, or rename one of the modules."
            )


def _get_handler_contract(handler: Any) -> Any:
    contract = getattr(handler, "effect", None) or getattr(handler, "capability", None)
    return contract if isinstance(contract, Contract) else None


def _build_attribute_name(kind: str, name: str) -> str:
    return f"{kind}_" + validate_name(name).replace("_", "__").replace("-", "_0")


class _ScriptedModelAccess(WorkerModelAccess):
    """Directs a handler's model requests to the scripted provider, with no gateway process."""

    def __init__(self, workspace: Workspace, worker: str, provider: Provider | None) -> None:
        super().__init__(workspace, worker, provider.gateway_url if provider else None)
        self._worker = worker
        self._provider = provider

    def get_model(self, grant: messages.Grant, span: TraceContext | None) -> Model:
        if self._provider is None:
            raise ModelNotConfigured(f"'{self._worker}' needs a model. Pass a provider: Mesh(..., provider=provider).")
        default_engine = next(iter(self._engines), "scripted")
        return self._build_model(
            f"{self._provider.gateway_url}/v1",
            f"{SPECIALIST_TOKEN_PREFIX}{grant.call}.{grant.token}",
            default_engine,
            {},
        )
