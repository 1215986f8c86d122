"""Generates the `recibo.yaml` that `recibo init` writes for a project that has a `langgraph.json`."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from pydantic import ValidationError

from recibo.langchain._project_config import PROJECT_CONFIG_FILE, LangGraphProject, normalize_path_separators
from recibo_cli.dev_server.environment import read_project_variables
from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE
from recibo_contracts.config.flows import FlowEntry
from recibo_contracts.config.workspace import DEFAULT_API_KEY_VARIABLES, Workspace
from recibo_contracts.errors import Conflict, SetupError, UsageError
from recibo_orchestrator.loading.flow_loader import load_flows
from recibo_platform.config.project_notices import list_ignored_keys
from recibo_platform.config.user_imports import import_object

_JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")


@dataclass
class ProjectImportResult:
    flows: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """Maps the name of each graph that cannot be a flow to the reason."""
    warnings: list[str] = field(default_factory=list)


def import_langgraph_project(root: Path, project: LangGraphProject) -> ProjectImportResult:
    """Write `recibo.yaml` in `root`, and no other file. Each graph is loaded as an orchestrator would load it."""
    file = root / WORKSPACE_FILE
    if file.exists() or file.is_symlink():
        raise Conflict(f"{root} already has {WORKSPACE_FILE}, so nothing was written. `recibo dev` runs it.")
    if not project.graphs:
        raise SetupError(f"{root / PROJECT_CONFIG_FILE} has no `graphs`, so there is no flow to write.")
    result = ProjectImportResult(warnings=_collect_warnings(root, project))
    os.environ.update(read_project_variables(root, os.environ))
    with contextlib.redirect_stdout(sys.stderr):  # The project's modules may print during import.
        for name, reference in project.graphs.items():
            try:
                _add_flow(result, file, name, normalize_path_separators(reference))
            except SetupError as error:
                result.refused[name] = str(error)
    if not result.flows:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in result.refused.items())
        raise SetupError(f"No graph of {root / PROJECT_CONFIG_FILE} can be a flow, so nothing was written.{reasons}")
    flows = {name: {"graph": graph} for name, graph in result.flows.items()}
    text = yaml.safe_dump({"name": _sanitize_name(root.name) or "project", "flows": flows}, sort_keys=False)
    try:
        file.write_text(f"# Keep {PROJECT_CONFIG_FILE}: its `dependencies` and `env` still apply.\n{text}")
    except OSError as error:
        raise UsageError(f"Can't write {file}: {error.strerror}. Check the directory's owner and mode.") from None
    return result


def _add_flow(result: ProjectImportResult, file: Path, graph_name: str, reference: str) -> None:
    source, flow_name = reference.partition(":")[0], _sanitize_name(graph_name)
    if source.endswith(_JAVASCRIPT_SUFFIXES):
        raise SetupError("It is JavaScript, and flows are Python. Serve it over HTTP, as a specialist.")
    if not flow_name or flow_name in result.flows:
        raise SetupError(
            f"Its name yields no unique flow name. Rename it in {PROJECT_CONFIG_FILE}, with letters and digits."
        )
    try:
        workspace = Workspace(name="project", flows={flow_name: FlowEntry(graph=reference)})
    except ValidationError:
        raise SetupError(f"{reference!r} must be './file.py:attribute' or 'module:attribute'.") from None
    if source.endswith(".py") and "/" in source and not (file.parent / source).is_file():
        raise SetupError(f"There is no file {source}.")
    try:
        import_object(file, reference, f"the flow '{flow_name}'")
    except SetupError as error:  # The usual cause is a missing package or API key, not a defect in the graph.
        result.warnings.append(f"The graph '{graph_name}' is unchecked, and must import before `recibo dev`. {error}")
    else:
        load_flows(file, workspace)
    if flow_name != graph_name:
        result.warnings.append(f"The graph {graph_name!r} is the flow '{flow_name}'.")
    result.flows[flow_name] = reference


def _sanitize_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).lstrip("-_").rstrip("-")[:63]


def _collect_warnings(root: Path, project: LangGraphProject) -> list[str]:
    warnings = list_ignored_keys(project)
    for dependency in map(normalize_path_separators, project.dependencies):
        if dependency.startswith(".") and not (root / dependency).exists():
            warnings.append(f"The dependency {dependency} is missing.")
        elif dependency.startswith(".."):
            warnings.append(f"The dependency {dependency} is outside the project, so `recibo dev` doesn't watch it.")
    if (env := project.get_env_file(root)) and not env.is_file():
        warnings.append(f"The `env` file, {project.env}, is missing.")
    variables = project.load_env_variables(root)
    if recibo_variables := [name for name in variables if name.upper().startswith("RECIBO_")]:
        warnings.append(
            f"`env` sets {', '.join(recibo_variables)}. Recibo's own settings are read only from the shell."
        )
    if api_key_variables := [name for name in DEFAULT_API_KEY_VARIABLES.values() if variables.get(name)]:
        warnings.append(
            f"Models that use {' or '.join(api_key_variables)} themselves have no budget, journal or provenance. "
            "recibo.chat_model() gives them those."
        )
    return warnings
