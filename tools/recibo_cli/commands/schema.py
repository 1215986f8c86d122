"""`recibo schema`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo.plans.turns import Participant, get_turn_output_codec
lazy from recibo_cli.dev_server.discovery import find_workspace_file
lazy from recibo_contracts.config.workspace import Workspace
lazy from recibo_contracts.errors import NotFound
lazy from recibo_contracts.ids import suggest_name
lazy from recibo_contracts.serialization.codec import SchemaDocument
lazy from recibo_orchestrator.loading.flow_dependencies import FlowDependencies
lazy from recibo_orchestrator.loading.flow_loader import load_flows
lazy from recibo_platform.config.workspace_loader import load_workspace, locate_config_errors

_JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def print_schemas(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Only the flow, specialist or effect with this name.")
    ] = None,
    as_json: JsonFlag = True,
) -> None:
    """Print the workspace's contracts as JSON Schema. It needs no running mesh."""
    file = find_workspace_file()
    workspace = load_workspace(file)
    if name is not None and name not in (declared_names := {*workspace.flows, *workspace.workers}):
        raise NotFound(f"There is no flow, specialist or effect '{name}'. {suggest_name(name, declared_names)}")
    # Output that user code prints during import must not be mixed into the JSON document.
    with locate_config_errors(file), contextlib.redirect_stdout(sys.stderr):
        schemas = {"flows": _build_flow_schemas(file, workspace, name)}
        for section in ("specialists", "effects"):
            names = [entry_name for entry_name in getattr(workspace, section) if name in (None, entry_name)]
            schemas[section] = {
                entry_name: _build_worker_schemas(file, workspace, section, entry_name) for entry_name in names
            }
    print_json(schemas)


def _build_flow_schemas(file: Path, workspace: Workspace, name: str | None) -> dict[str, Any]:
    selected_flows = {entry_name: entry for entry_name, entry in workspace.flows.items() if name in (None, entry_name)}
    flows = load_flows(file, workspace.model_copy(update={"flows": selected_flows})) if selected_flows else []
    return {
        flow.name: {"input": _build_schema_document(flow.input_codec.validation_schema)}
        for flow in flows
        if flow.is_current
    }


def _build_worker_schemas(file: Path, workspace: Workspace, section: str, name: str) -> dict[str, Any]:
    """Return the schemas of the input that a service receives and of the output that it may return."""
    contract = FlowDependencies(file, workspace).load_contract(name, (section, name))
    schemas = {
        "input": _build_schema_document(contract.input.serialization_schema),
        "output": _build_schema_document(contract.output.validation_schema),
    }
    if isinstance(contract, Participant):
        answers = contract.answers.items()
        schemas["answers"] = {
            task: _build_schema_document(get_turn_output_codec(name, answer_type).validation_schema)
            for task, answer_type in answers
        }
    return schemas


def _build_schema_document(schema: SchemaDocument) -> dict[str, Any]:
    return {"$schema": _JSON_SCHEMA_DIALECT, **json.loads(schema.text)}
