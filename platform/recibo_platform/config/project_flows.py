"""Relates the `graphs` of a project's `langgraph.json` to the flows of its workspace."""

from recibo.langchain._project_config import LangGraphProject, normalize_path_separators
from recibo_contracts.config.workspace import Workspace


def map_graphs_to_flows(project: LangGraphProject, workspace: Workspace) -> dict[str, str | None]:
    """Return the flow with each graph's name, or else the first one with its path, because a flow may be renamed."""
    flows_by_path = {entry.graph: name for name, entry in reversed(workspace.flows.items())}
    return {
        name: name if name in workspace.flows else flows_by_path.get(normalize_path_separators(path))
        for name, path in project.graphs.items()
    }


def list_public_flows(project: LangGraphProject | None, workspace: Workspace) -> list[str]:
    """Return the flows that the project's users may start. Another flow may trust its caller, as a child flow does."""
    if not (project and project.graphs):
        return list(workspace.flows)
    public_names = {*map_graphs_to_flows(project, workspace).values(), *(entry.name for entry in workspace.expose)}
    return [name for name in workspace.flows if name in public_names]
