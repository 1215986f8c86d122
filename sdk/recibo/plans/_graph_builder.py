"""Compiles a plan to a LangGraph graph."""

import operator
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Protocol

from langgraph.channels import EphemeralValue
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from recibo._internal.durable_calls import delegate
from recibo.contracts import Capability
from recibo.plans._state import INPUT_CHANNEL, OUTPUT_CHANNEL, STEP_OUTPUTS_CHANNEL, PlanState
from recibo.plans.fitting import coerce_value
from recibo.policies import Policy, governed
from recibo_contracts.errors import UsageError
from recibo_contracts.serialization.type_hints import create_typed_dict

type StepRunner = Callable[[Any], Awaitable[Any]]


class CompilablePlan(Protocol):
    """The members of `Plan` that PlanGraph uses. `Plan` imports this module, so this module cannot import `Plan`."""

    @property
    def interceptors(self) -> Sequence[object]: ...

    @property
    def policies(self) -> Sequence[Policy]: ...

    @property
    def input_type(self) -> Any: ...

    @property
    def needs_input(self) -> bool: ...

    def graph(self) -> CompiledStateGraph[Any]: ...

    def lay_out(self, graph: PlanGraph) -> None: ...


class PlanGraph(StateGraph[Any]):
    """The graph builder for one plan. It starts with the nodes `begin` and `finish`, which the plan connects.

    Node names are stored in checkpoints and hashed into call ids, so they must not change.

    Args:
        plan: The plan to compile.
        input_key: The state key that `begin` reads.
        output_key: The state key that `finish` writes.

    Raises:
        UsageError: `input_key` or `output_key` is the name of a reserved channel.
    """

    def __init__(self, plan: CompilablePlan, input_key: str, output_key: str) -> None:
        if {input_key, output_key} & {INPUT_CHANNEL, OUTPUT_CHANNEL, STEP_OUTPUTS_CHANNEL}:
            raise UsageError(
                f"The state keys {INPUT_CHANNEL}, {OUTPUT_CHANNEL} and {STEP_OUTPUTS_CHANNEL} are reserved for plans. "
                "Use another `input_key` or `output_key`."
            )
        channels = {
            INPUT_CHANNEL: Any,
            OUTPUT_CHANNEL: Any,
            STEP_OUTPUTS_CHANNEL: Annotated[dict[int, Any], operator.or_],
            output_key: Any,
        }
        # The input channel is ephemeral, so that the next execution in a conversation cannot read a stale input.
        state_schema = create_typed_dict("State", channels | {input_key: Annotated[Any, EphemeralValue]}, set())
        required_keys = {input_key} if plan.needs_input else set()
        super().__init__(
            state_schema,
            input_schema=create_typed_dict("Input", {input_key: plan.input_type}, required_keys),
            output_schema=create_typed_dict("Output", {output_key: Any}, set()),
        )
        self.capabilities_by_node: dict[str, list[Capability[Any, Any]]] = {}
        """The capabilities that each node calls. They determine call names, so the fingerprint includes them."""
        self.plan = plan
        self._subgraphs: dict[str, CompiledStateGraph[Any]] = {}

        async def read_input(state: PlanState) -> PlanState:
            if required_keys - state.keys():  # LangGraph does not validate a subgraph's input.
                raise UsageError(f"This {type(plan).__name__} needs an input, and the state has no '{input_key}'.")
            return {INPUT_CHANNEL: state.get(input_key), OUTPUT_CHANNEL: None}

        async def write_output(state: PlanState) -> PlanState:
            return {output_key: state[OUTPUT_CHANNEL]}

        self.add_plan_node("begin", read_input, after=[START])
        self.add_plan_node("finish", write_output).add_edge("finish", END)

    def add_plan_node(
        self,
        name: str,
        action: Callable[[PlanState], Awaitable[PlanState]],
        capabilities: Sequence[Capability[Any, Any]] = (),
        *,
        after: Sequence[str] = (),
    ) -> PlanGraph:
        """Add a node that runs under the plan's interceptors and policies.

        Args:
            name: The node name.
            action: Receives the state and returns a state update.
            capabilities: The capabilities that `action` may call.
            after: The nodes that must all finish before this node starts.

        Returns:
            This builder.
        """

        async def run_with_call_rules(state: Any) -> PlanState:
            with governed(interceptors=self.plan.interceptors, policies=self.plan.policies):
                return await action(state)

        self.capabilities_by_node[name] = list(capabilities)
        self.add_node(name, run_with_call_rules)
        return self.add_edge(after[0] if len(after) == 1 else list(after), name) if after else self

    def add_step_node(
        self,
        name: str,
        step: Capability[Any, Any] | CompilablePlan,
        action: Callable[[PlanState, StepRunner], Awaitable[PlanState]],
        *,
        after: Sequence[str],
    ) -> str:
        """Add a node that runs a capability or a nested plan.

        Args:
            name: The node name.
            step: The capability or plan.
            action: Receives the state and a function that runs `step` on a value, and returns a state update.
            after: The nodes that must all finish before this node starts.

        Returns:
            `name`.
        """
        if not isinstance(step, Capability):
            self._subgraphs[name] = step.graph()

        async def run_step(value: Any) -> Any:
            if not isinstance(step, Capability):
                return (await self._subgraphs[name].ainvoke({"input": value}))["output"]
            return await delegate(step, coerce_value(value, step.input))

        capabilities = [step] if isinstance(step, Capability) else []
        self.add_plan_node(name, lambda state: action(state, run_step), capabilities, after=after)
        return name

    def add_branch(self, source: str, predicate: Callable[[Any], object], true_node: str, false_node: str) -> None:
        """Route from `source` to `true_node` if `predicate` accepts the intermediate output, else to `false_node`."""

        async def select_node(state: Any) -> str:
            return true_node if predicate(state[OUTPUT_CHANNEL]) else false_node

        self.add_conditional_edges(source, select_node, [true_node, false_node])

    def compile_plan(self) -> CompiledStateGraph[Any]:
        """Add the plan's nodes and return the compiled graph."""
        self.plan.lay_out(self)
        graph = self.compile(name=type(self.plan).__name__)
        for name, subgraph in self._subgraphs.items():
            # LangGraph detects subgraphs by inspecting a node's source, which does not reference these directly.
            graph.nodes[name].subgraphs = [subgraph]
        return graph
