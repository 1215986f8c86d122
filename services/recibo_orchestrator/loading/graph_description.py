"""Describes a graph in the formats of the Agent Server API."""

from collections.abc import Callable
from typing import Any

from langgraph.channels import AnyValue, EphemeralValue, LastValue, UntrackedValue
from pydantic import TypeAdapter

from recibo_contracts.project_messages import GraphDescriptionRequest
from recibo_orchestrator.loading.flow_loader import Graph


def describe_graph(graph: Graph, request: GraphDescriptionRequest) -> dict[str, Any]:
    match request.kind:
        case "graph":
            return graph.get_graph(xray=request.xray).to_json()
        case "schemas":
            return _build_schemas(request.flow, graph)
        case "subgraphs":
            subgraphs = graph.get_subgraphs(namespace=request.namespace, recurse=request.recurse)
            return {namespace: _build_schemas(request.flow, subgraph) for namespace, subgraph in subgraphs}
        case "reducer_fields":
            return {"names": [name for name, channel in graph.channels.items() if _has_reducer(channel)]}


def _has_reducer(channel: Any) -> bool:
    return not isinstance(channel, LastValue | AnyValue | EphemeralValue | UntrackedValue)


def _build_schemas(flow: str, graph: Any) -> dict[str, Any]:
    context_schema = _generate_schema(lambda: graph.get_context_jsonschema())
    return {
        "graph_id": flow,
        "input_schema": _generate_schema(lambda: graph.get_input_jsonschema()),
        "output_schema": _generate_schema(lambda: graph.get_output_jsonschema()),
        "state_schema": _generate_schema(lambda: TypeAdapter(graph.builder.state_schema).json_schema()),
        "config_schema": context_schema,  # A run's `configurable` values also form its context.
        "context_schema": context_schema,
    }


def _generate_schema(generate: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
    """Return the result of `generate`, or None for a type that has no JSON Schema, as the SDK specifies."""
    try:
        return generate()
    except Exception:
        return None
