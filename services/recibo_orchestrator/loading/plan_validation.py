"""Checks at load time that every specialist that a flow's plans call is declared, and is allowed by the policies."""

from collections.abc import Iterator
from typing import Any

from recibo.plans._graph_builder import PlanGraph
from recibo.policies import Policy
from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import suggest_name


def validate_plan_members(
    graph: Any, workspace: Workspace, policies: tuple[Policy, ...], config_path: ConfigPath
) -> None:
    for node, name, active_policies in _iterate_calls(graph, policies, ""):
        if name not in workspace.specialists:
            suggestion = suggest_name(name, workspace.specialists)
            raise ConfigError(
                config_path, f"the node '{node}' calls '{name}', which is not under `specialists`. {suggestion}"
            )
        if any(policy.allow is not None and name not in policy.allow for policy in active_policies):
            raise ConfigError(
                config_path,
                f"the node '{node}' calls '{name}', which a policy's `allow` leaves out. Add '{name}' to that list.",
            )


def _iterate_calls(
    graph: Any, policies: tuple[Policy, ...], path: str
) -> Iterator[tuple[str, str, tuple[Policy, ...]]]:
    """Yield the node path, specialist name and active policies of each call in `graph` and its subgraphs."""
    if isinstance(builder := getattr(graph, "builder", None), PlanGraph):
        policies = (*policies, *builder.plan.policies)
        yield from (
            (path + node, capability.name, policies)
            for node, capabilities in builder.capabilities_by_node.items()
            for capability in capabilities
        )
    for name, node in getattr(graph, "nodes", {}).items():
        for subgraph in node.subgraphs:
            yield from _iterate_calls(subgraph, policies, f"{path}{name}/")
