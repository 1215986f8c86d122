"""`recibo graph`."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_cli.dev_server.discovery import find_workspace_file
lazy from recibo_contracts.errors import NotFound
lazy from recibo_contracts.ids import suggest_name
lazy from recibo_orchestrator.loading.flow_loader import get_plan_members, load_graph
lazy from recibo_orchestrator.loading.graph_topology import build_topology
lazy from recibo_platform.config.workspace_loader import load_workspace, locate_config_errors

_TERMINAL_NODE_LABELS = {"__start__": "start", "__end__": "end"}


def print_graph(
    flow: Annotated[str, typer.Argument(metavar="FLOW")],
    version: Annotated[str | None, typer.Option(help="A draining version. Default: the current version.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a flow's graph as Mermaid. It needs no running mesh."""
    file = find_workspace_file()
    workspace = load_workspace(file)
    if (entry := workspace.flows.get(flow)) is None:
        raise NotFound(f"There is no flow '{flow}'. {suggest_name(flow, workspace.flows)}")
    if (version := version or entry.version) not in (versions := [entry.version, *entry.draining]):
        raise NotFound(f"'{flow}' has no version '{version}'. {suggest_name(version, versions)}")
    # Output that user code prints during import must not be mixed into the diagram.
    with locate_config_errors(file), contextlib.redirect_stdout(sys.stderr):
        description = _describe_graph(load_graph(file, workspace, flow, version))
    mermaid = "\n".join(["flowchart TD", *_render_mermaid_lines(description, "n", "  ")])
    if as_json:
        print_json({"flow": flow, "version": version, **description, "mermaid": mermaid})
    else:
        typer.echo(mermaid)


def _describe_graph(graph: Any) -> dict[str, Any]:
    members, nodes = get_plan_members(graph), []
    for name in [name for name in graph.nodes if name not in _TERMINAL_NODE_LABELS]:
        subgraphs = [
            _describe_graph(subgraph) for subgraph in graph.nodes[name].subgraphs if hasattr(subgraph, "nodes")
        ]
        nodes.append({"name": name, "calls": members.get(name, []), "subgraph": subgraphs[0] if subgraphs else None})
    edges = [
        {"from": edge.source, "to": edge.target, "conditional": edge.conditional}
        for edge in build_topology(graph).edges
    ]
    return {"nodes": nodes, "edges": edges}


def _render_mermaid_lines(description: dict[str, Any], prefix: str, indent: str) -> Iterator[str]:
    """Yield the Mermaid lines for `description`.

    Node IDs are numeric and names appear only in quoted labels, because a node's name can be any string.
    """
    node_ids = {name: f"{prefix}_{label}" for name, label in _TERMINAL_NODE_LABELS.items()}
    yield from (f'{indent}{node_ids[name]}(["{label}"])' for name, label in _TERMINAL_NODE_LABELS.items())
    for index, node in enumerate(description["nodes"]):
        node_id = node_ids[node["name"]] = f"{prefix}_{index}"
        label = _escape_label(node["name"])
        if node["subgraph"]:
            yield f'{indent}subgraph {node_id} ["{label}"]'
            yield from _render_mermaid_lines(node["subgraph"], node_id, f"{indent}  ")
            yield f"{indent}end"
        else:
            calls = f"<br>{', '.join(node['calls'])}" if node["calls"] else ""
            yield f'{indent}{node_id}["{label}{calls}"]'
    for edge in description["edges"]:
        yield f"{indent}{node_ids[edge['from']]} {'-.->' if edge['conditional'] else '-->'} {node_ids[edge['to']]}"


def _escape_label(text: str) -> str:
    return re.sub(r"[^\w .,-]", lambda match: f"#{ord(match[0])};", text)
