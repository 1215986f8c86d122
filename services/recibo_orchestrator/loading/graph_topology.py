"""Extracts a graph's nodes and edges for display."""

import itertools
from collections.abc import Iterator
from typing import Any

from langgraph.graph import END, START

from recibo_contracts.http.summaries import Edge, GraphTopology


def build_topology(graph: Any) -> GraphTopology:
    node_names = [name for name in graph.nodes if name not in (START, END)]
    edges = sorted(set(_iterate_edges(graph, node_names)))
    return GraphTopology(
        nodes=tuple(node_names),
        edges=tuple(
            Edge(source=source, target=target, conditional=is_conditional) for source, target, is_conditional in edges
        ),
    )


def _iterate_edges(graph: Any, node_names: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield the source and target of each edge, and whether it is conditional.

    LangGraph's `get_graph` omits a branch that does not list its targets. Here such a branch has an edge to every node.
    """
    if (builder := getattr(graph, "builder", None)) is None:  # An `@entrypoint`.
        yield from ((source, target, False) for source, target in itertools.pairwise([START, *node_names, END]))
        return
    edges = [(source, target, False) for source, target in builder.edges]
    edges += [(source, target, False) for sources, target in builder.waiting_edges for source in sources]
    edges += [(name, target, True) for name, node in builder.nodes.items() for target in node.ends or ()]
    for source, branches in builder.branches.items():
        for branch in branches.values():
            edges += [
                (source, target, True) for target in (branch.ends.values() if branch.ends else [*node_names, END])
            ]
    yield from edges
    yield from ((name, END, False) for name in set(node_names) - {source for source, _, _ in edges})
    yield from (
        (name, node.error_handler_node, True) for name, node in builder.nodes.items() if node.error_handler_node
    )
