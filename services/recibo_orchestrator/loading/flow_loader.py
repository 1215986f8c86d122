"""Loads the workspace's graphs, and derives each flow's fingerprint, codecs and serializer."""

import contextlib
import dataclasses
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel, ConfigDict, PydanticUserError, with_config
from pydantic_core import to_json

from recibo._internal.runtime_protocol import DelegationRunner
from recibo.plans import Plan
from recibo.plans._graph_builder import PlanGraph
from recibo.policies import CallRules
from recibo_contracts.config.base import ConfigError
from recibo_contracts.config.plans import PlanEntry
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import InvalidPayload, SetupError, describe_error
from recibo_contracts.graph_compatibility import GraphSignature, NodeSignature
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.type_hints import complete_model, create_typed_dict, get_hints
from recibo_orchestrator.failures import InvalidInput
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.local_classes import name_local_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.loading.context_schema import CALLER_FIELD, ContextSchema
from recibo_orchestrator.loading.field_types import build_message_field_overrides, resolve_input_field_type
from recibo_orchestrator.loading.flow_dependencies import FlowDependencies
from recibo_orchestrator.loading.graph_factories import GraphFactory, is_factory
from recibo_orchestrator.loading.graph_topology import build_topology
from recibo_orchestrator.loading.plan_loader import load_declared_plan
from recibo_orchestrator.loading.plan_validation import validate_plan_members
from recibo_platform.config.user_imports import import_object
from recibo_platform.config.workspace_loader import locate_config_errors
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.runtime.lazy_imports import resolve_lazy_imports

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class LoadedFlow:
    """One version of a flow, with everything that is needed to run its executions."""

    name: str
    version: str
    is_current: bool
    """False for a version that is draining."""
    graph: Graph
    fingerprint: str
    input_codec: Codec[Any]
    output_codec: Codec[Any]
    serializer: StateSerializer
    context_schema: ContextSchema
    factory: GraphFactory | None = None
    """Builds the graph of each run. If it is set, `graph` defines only the schemas and the fingerprint."""
    rules: CallRules = dataclasses.field(default_factory=CallRules)
    delegation_runners: Mapping[str, DelegationRunner] = dataclasses.field(default_factory=dict)
    specialists_with_memory: frozenset[str] = frozenset()
    specialists_with_presumed_effects: Container[str] = ()
    """The specialists for which the test kit lists every effect, and that have requested none so far."""

    @property
    def graph_signature(self) -> GraphSignature:
        def build_node_signature(node: Any) -> NodeSignature:
            subgraphs = [_describe_structure(subgraph) for subgraph in node.subgraphs if isinstance(subgraph, Pregel)]
            channels = [type(self.graph.channels[trigger]).__name__ for trigger in sorted(node.triggers)]
            return NodeSignature(
                triggers=tuple(sorted(node.triggers)), inside=hash_parts(repr((subgraphs, channels)))[:20]
            )

        return {name: build_node_signature(node) for name, node in self.graph.nodes.items()}

    async def register(self, database: Database, registry: SchemaRegistry) -> None:
        await registry.save_schema(schema := self.input_codec.validation_schema)
        await queries.registry.register_graph(
            database,
            flow=self.name,
            version=self.version,
            fingerprint=self.fingerprint,
            is_current=self.is_current,
            signature=to_json(self.graph_signature).decode(),
            topology=build_topology(self.graph).model_dump_json(),
            input_schema=schema.digest,
            has_custom_validators=self.context_schema.has_validation or not self.input_codec.is_schema_exhaustive,
        )

    def decode_input(self, data: bytes) -> Any:
        try:
            value = self.input_codec.decode(data)
        except InvalidPayload as error:
            raise InvalidInput(str(error)) from None
        if isinstance(value, BaseModel):
            # Defaults must not overwrite the state that an earlier execution of the conversation stored.
            return {
                name: getattr(value, name) for name in type(value).model_fields if self._is_input_field(value, name)
            }
        return value

    @staticmethod
    def _is_input_field(value: BaseModel, name: str) -> bool:
        # A default from a factory, such as an id, would otherwise be generated again for every node.
        factory = type(value).model_fields[name].default_factory
        return name in value.model_fields_set or factory not in (None, list, dict, set, tuple, frozenset)


def load_flows(
    workspace_file: Path, workspace: Workspace, specialists_with_presumed_effects: Container[str] = ()
) -> list[LoadedFlow]:
    """Load the current and draining versions of every flow in `workspace`."""
    dependencies = FlowDependencies(workspace_file, workspace)
    with locate_config_errors(workspace_file):
        sources = {
            (name, version, version == entry.version): _load_source(workspace_file, workspace, name, version)
            for name, entry in workspace.flows.items()
            for version in (entry.version, *entry.draining)
        }
        graphs = {key: graph for key, (graph, _) in sources.items()}
        workspace_rules, runners = dependencies.load_rules(workspace, ()), dependencies.create_runners()
        rules = {
            name: workspace_rules + dependencies.load_rules(entry, ("flows", name))
            for name, entry in workspace.flows.items()
        }
        for (name, version, is_current), graph in graphs.items():
            # An `allow` may have been narrowed to exclude a specialist that a draining version still calls.
            config_path = ("flows", name) if is_current else ("flows", name, "draining", version)
            validate_plan_members(graph, workspace, rules[name].policies if is_current else (), config_path)
    resolve_lazy_imports(workspace_file)
    allowed_classes = collect_allowed_classes(workspace_file.resolve().parent, graphs.values())
    serializers = {
        key: StateSerializer(allowed_classes | name_local_classes(graph, allowed_classes))
        for key, graph in graphs.items()
    }
    flows = [
        dataclasses.replace(
            create_flow(
                name,
                graph,
                version,
                serializers[name, version, is_current],
                is_current,
                workspace.flows[name].caller_as,
            ),
            factory=sources[name, version, is_current][1],
            rules=rules[name],
            delegation_runners=runners,
            specialists_with_memory=dependencies.list_specialists_with_memory(),
            specialists_with_presumed_effects=specialists_with_presumed_effects,
        )
        for (name, version, is_current), graph in graphs.items()
    ]
    with locate_config_errors(workspace_file):
        _check_schedule_inputs(workspace, {flow.name: flow for flow in flows if flow.is_current})
    return flows


def _check_schedule_inputs(workspace: Workspace, flows: Mapping[str, LoadedFlow]) -> None:
    """Raise `ConfigError` for a field that every scheduled run would drop. Other invalid input fails its execution."""
    for name, schedule in workspace.schedules.items():
        if schedule.flow not in flows:  # `recibo doctor` loads one flow at a time.
            continue
        codec = flows[schedule.flow].input_codec
        try:
            codec.reject_unknown_fields(schedule.input)
        except InvalidPayload as error:
            with contextlib.suppress(InvalidPayload):
                codec.decode_value(schedule.input)
                raise ConfigError(("schedules", name, "input"), str(error)) from None


def create_flow(
    name: str,
    graph: Graph,
    version: str,
    serializer: StateSerializer,
    is_current: bool = True,
    caller_as: str = CALLER_FIELD,
) -> LoadedFlow:
    try:
        input_codec: Codec[Any] = Codec(_build_input_type(graph), f"The input of '{name}'")
        input_codec.resolve_type()
    except (PydanticUserError, NameError) as error:
        raise SetupError(f"The input type of the flow '{name}' can't be read: {describe_error(error)}") from None
    fingerprint = hash_parts(name, version, repr(_describe_structure(graph)))[:20]
    context = ContextSchema(name, graph.context_schema, caller_as, is_current)
    return LoadedFlow(
        name,
        version,
        is_current,
        graph,
        fingerprint,
        input_codec,
        Codec(Any, f"The output of '{name}'"),
        serializer,
        context,
    )


def load_graph(workspace_file: Path, workspace: Workspace, name: str, version: str) -> Graph:
    """Return the compiled graph of `version` of the flow `name`.

    Raises:
        ConfigError: The flow is a declared plan, and its entry is invalid.
        SetupError: The graph cannot be imported or compiled.
    """
    return _load_source(workspace_file, workspace, name, version)[0]


def _load_source(
    workspace_file: Path, workspace: Workspace, name: str, version: str
) -> tuple[Graph, GraphFactory | None]:
    """Return the graph, and its factory if each run needs a graph of its own."""
    entry = workspace.flows[name]
    path = entry.draining.get(version) or entry.graph or entry
    if isinstance(path, PlanEntry):
        config_path = ("flows", name) if path is entry else ("flows", name, "draining", version)
        return load_declared_plan(path, config_path, FlowDependencies(workspace_file, workspace)).graph(), None
    source = import_object(workspace_file, path, f"the flow '{name}'")
    if not is_factory(source):
        return compile_graph(source, name, f"'{path}'"), None
    factory = GraphFactory(source, f"'{path}', the flow '{name}',")
    graph = compile_graph(factory.build_default_graph(name), name, f"'{path}'")
    return graph, factory if factory.is_per_run else None


def compile_graph(graph: Any, name: str, description: str) -> Graph:
    """Return the plan or graph of the flow `name` as a compiled graph. `description` names its source in an error."""
    if isinstance(graph, Plan):
        return graph.graph()
    try:
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
    except Exception as error:
        raise SetupError(f"The graph of the flow '{name}' doesn't compile: {describe_error(error)}") from None
    if not isinstance(graph, Pregel):
        raise SetupError(
            f"{description}, the flow '{name}', is a {type(graph).__name__} and not a StateGraph or a plan."
        )
    # Recibo supplies the checkpointer with each run, whatever the graph was compiled with.
    return graph if graph.checkpointer is None else graph.copy({"checkpointer": None})


def compute_structure_digest(graph: Graph) -> str:
    return hash_parts(repr(_describe_structure(graph)))[:20]


def _describe_structure(graph: Any) -> Any:
    """Return the structure that task ids depend on. It excludes the nodes' code and the state's fields."""
    nodes = sorted(
        (
            name,
            sorted(node.triggers),
            [_describe_structure(subgraph) for subgraph in node.subgraphs if isinstance(subgraph, Pregel)],
        )
        for name, node in graph.nodes.items()
    )
    if not isinstance(graph, CompiledStateGraph):
        return nodes
    builder = graph.builder
    structure = nodes, sorted(builder.edges), sorted(builder.waiting_edges), sorted(builder.branches)
    return (*structure, get_plan_members(graph)) if isinstance(builder, PlanGraph) else structure


def get_plan_members(graph: Graph) -> dict[str, list[str]]:
    """Return the names of the specialists that each node of a plan delegates to."""
    builder = getattr(graph, "builder", None)
    members = builder.capabilities_by_node if isinstance(builder, PlanGraph) else {}
    return {node: [capability.name for capability in capabilities] for node, capabilities in members.items()}


def _build_input_type(graph: Graph) -> Any:
    if not isinstance(graph, CompiledStateGraph):
        return Any
    schema: Any = graph.builder.input_schema
    strict_config = ConfigDict(extra="forbid")  # LangGraph would silently drop a misspelled field.
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        complete_model(schema)
        config = {} if schema.model_config.get("extra") else {"model_config": strict_config}
        return type(
            schema.__name__,
            (schema,),
            {"__module__": schema.__module__, **config, **build_message_field_overrides(schema)},
        )
    if dataclasses.is_dataclass(schema):
        missing = dataclasses.MISSING
        required_names = {
            field.name
            for field in dataclasses.fields(schema)
            if field.default is missing and field.default_factory is missing
        }
    elif hasattr(schema, "__required_keys__"):
        # A state's keys are set as the graph runs, so only a separate input schema has required keys.
        required_names = set() if schema is graph.builder.state_schema else set(schema.__required_keys__)
    else:
        return Any
    annotations = get_hints(schema)
    fields = {
        name: resolve_input_field_type(annotation)
        for name, annotation in annotations.items()
        if name in graph.builder.channels
    }
    return with_config(strict_config)(create_typed_dict(getattr(schema, "__name__", "Input"), fields, required_names))
