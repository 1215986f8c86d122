"""Plans with a fixed order of steps: workflow, map-reduce and composite."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from recibo.errors import Skipped
from recibo.plans._state import INPUT_CHANNEL, OUTPUT_CHANNEL, STEP_OUTPUTS_CHANNEL, PlanState
from recibo.plans.base import (
    Plan,
    PlanStep,
    check_count,
    check_nonempty_list,
    check_step,
    gather_or_cancel,
    get_input_type,
    get_output_type,
    get_step_name,
    needs_input,
)
from recibo.plans.fitting import PlanError, coerce_value, get_type_at_path
from recibo_contracts.config.plans import MAX_PLAN_CONCURRENCY
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import NAME_PATTERN, NAME_RULE, suggest_name
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.type_hints import create_typed_dict
lazy from recibo.plans._graph_builder import PlanGraph, StepRunner

_ITEMS_CODEC: Codec[list[Any]] = Codec(list[Any], "The input of a map-reduce")


async def _run_or_pass_through(run_step: StepRunner, value: Any) -> Any:
    """Return the step's output for `value`, or `value` itself if an interceptor skips the step."""
    try:
        return await run_step(value)
    except Skipped:
        return value


async def _run_chained_step(source_channel: str, state: PlanState, run_step: StepRunner) -> PlanState:
    return {OUTPUT_CHANNEL: await _run_or_pass_through(run_step, state[source_channel])}


def _add_final_step(graph: PlanGraph, previous_node: str, name: str, step: PlanStep | None) -> None:
    """Connect `previous_node` to `finish`, through a node `name` that runs `step` if there is one."""
    if step:
        previous_node = graph.add_step_node(
            name, step, functools.partial(_run_chained_step, OUTPUT_CHANNEL), after=[previous_node]
        )
    graph.add_edge(previous_node, "finish")


@dataclass(frozen=True, kw_only=True, eq=False)
class WorkflowPlan(Plan):
    """Runs steps in sequence, passing each step's output to the next step, or runs them concurrently.

    Args:
        steps: The capabilities or plans to run.
        fan_out: If True, every step receives the plan's input, and the result is the list of the steps' outputs.
        synthesiser: An optional final step that receives the result and returns the plan's output.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: `steps` is empty, a step is not a capability or a plan, or a step cannot accept its input type.
    """

    steps: Sequence[PlanStep]
    fan_out: bool = False
    synthesiser: PlanStep | None = None

    @property
    def input_type(self) -> Any:
        input_types = [get_input_type(step) for step in (self.steps if self.fan_out else self.steps[:1])]
        # Validating the input as one step's type would drop the fields that only another step declares.
        return input_types[0] if all(input_type == input_types[0] for input_type in input_types) else Any

    @property
    def needs_input(self) -> bool:
        return any(map(needs_input, self.steps if self.fan_out else self.steps[:1]))

    @property
    def output_type(self) -> Any:
        return get_output_type(self.synthesiser) if self.synthesiser else self._gathered_type

    @property
    def _gathered_type(self) -> Any:
        return tuple[*map(get_output_type, self.steps)] if self.fan_out else get_output_type(self.steps[-1])  # type: ignore[misc]

    def check(self) -> None:
        """Validate `steps` and `synthesiser`, including the types that are passed between them.

        Raises:
            PlanError: An argument is invalid, or a step cannot accept its input type.
        """
        check_nonempty_list(self.steps, "steps")
        for index, step in enumerate(self.steps):
            check_step(
                step, get_output_type(self.steps[index - 1]) if index and not self.fan_out else Any, "steps", index
            )
        if self.synthesiser is not None:
            check_step(self.synthesiser, self._gathered_type, "synthesiser")

    def check_input(self, source_type: Any, *path: str | int) -> None:
        """Check that the first step, or every step if `fan_out` is true, can accept `source_type`.

        Args:
            source_type: The type of the value that the plan would receive.
            *path: The path of the argument to report in the error.

        Raises:
            PlanError: A step cannot accept `source_type`.
        """
        for step in self.steps if self.fan_out else self.steps[:1]:
            check_step(step, source_type, *path)

    def lay_out(self, graph: PlanGraph) -> None:
        """Add the steps to `graph`, in parallel if `fan_out` is true and else in sequence, then any synthesiser."""

        async def run_parallel_step(index: int, state: PlanState, run_step: StepRunner) -> PlanState:
            return {STEP_OUTPUTS_CHANNEL: {index: await _run_or_pass_through(run_step, state[INPUT_CHANNEL])}}

        async def gather_outputs(state: PlanState) -> PlanState:
            return {OUTPUT_CHANNEL: [state[STEP_OUTPUTS_CHANNEL][index] for index in range(len(self.steps))]}

        node_names = [f"{index}-{get_step_name(step)}" for index, step in enumerate(self.steps, 1)]
        for index, (name, step) in enumerate(zip(node_names, self.steps, strict=True)):
            if self.fan_out:
                graph.add_step_node(name, step, functools.partial(run_parallel_step, index), after=["begin"])
            else:
                source_channel, previous_node = (
                    (OUTPUT_CHANNEL, node_names[index - 1]) if index else (INPUT_CHANNEL, "begin")
                )
                graph.add_step_node(
                    name, step, functools.partial(_run_chained_step, source_channel), after=[previous_node]
                )
        if self.fan_out:
            graph.add_plan_node("gather", gather_outputs, after=node_names)
        _add_final_step(graph, "gather" if self.fan_out else node_names[-1], "synthesise", self.synthesiser)


@dataclass(frozen=True, kw_only=True, eq=False)
class MapReducePlan(Plan):
    """Runs a step for each item of a list, and optionally reduces the outputs.

    Args:
        mapper: The capability or plan that receives each item. A skipped item has no output.
        reducer: Receives the list of outputs, in the order of the items. Without it, that list is the plan's output.
        concurrency: The maximum number of items in progress.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: A step is not a capability or a plan, `reducer` cannot accept the outputs, or `concurrency` is out of
            range.
    """

    mapper: PlanStep
    reducer: PlanStep | None = None
    concurrency: int = 8

    @property
    def input_type(self) -> Any:
        return list[get_input_type(self.mapper)]  # type: ignore[misc]

    @property
    def needs_input(self) -> bool:
        return True

    @property
    def output_type(self) -> Any:
        return get_output_type(self.reducer) if self.reducer else list[get_output_type(self.mapper)]  # type: ignore[misc]

    def check(self) -> None:
        """Validate `concurrency`, `mapper` and `reducer`.

        Raises:
            PlanError: An argument is invalid, or a step cannot accept its input type.
        """
        check_count(self.concurrency, "concurrency", maximum=MAX_PLAN_CONCURRENCY)
        check_step(self.mapper, Any, "mapper")
        if self.reducer is not None:
            check_step(self.reducer, list[get_output_type(self.mapper)], "reducer")  # type: ignore[misc]

    def lay_out(self, graph: PlanGraph) -> None:
        """Add the node `map` to `graph`, followed by `reduce` if the plan has a reducer."""

        async def map_all(state: PlanState, run_step: StepRunner) -> PlanState:
            pending_items, outputs = enumerate(coerce_value(state[INPUT_CHANNEL], _ITEMS_CODEC)), {}

            async def keep_mapping() -> None:
                for index, item in pending_items:
                    with contextlib.suppress(Skipped):
                        outputs[index] = await run_step(item)

            await gather_or_cancel(keep_mapping() for _ in range(self.concurrency))
            return {OUTPUT_CHANNEL: [outputs[index] for index in sorted(outputs)]}

        _add_final_step(
            graph, graph.add_step_node("map", self.mapper, map_all, after=["begin"]), "reduce", self.reducer
        )


@dataclass(frozen=True)
class SubRun:
    """One run of a CompositePlan.

    Args:
        plan: The capability or plan to run.
        input_key: `input` or an earlier run's `output_key`, optionally followed by a field path, as in
            `report.document.body`. The default is the previous run's output, or the plan's input for the first run.
        output_key: The key of this run's output, for later runs and in the composite's output.
    """

    plan: PlanStep
    _: KW_ONLY
    input_key: str | None = None
    output_key: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class CompositePlan(Plan):
    """Runs capabilities or plans in sequence. A run can read the output of any earlier run.

    The output maps each `output_key` to that run's output. The last run's default key is `result`.

    Args:
        runs: The runs, in order.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: `runs` is empty or has an entry that is not a SubRun, a key is invalid, or a run cannot accept its
            input type.
    """

    runs: Sequence[SubRun]

    @property
    def input_type(self) -> Any:
        input_readers = [run for run in self.runs[1:] if (run.input_key or "").partition(".")[0] == "input"]
        return (
            Any if input_readers or self.runs[0].input_key not in (None, "input") else get_input_type(self.runs[0].plan)
        )

    @property
    def needs_input(self) -> bool:
        sources = [self.runs[0].input_key or "input", *(run.input_key or "" for run in self.runs[1:])]
        pairs = zip(sources, self.runs, strict=True)
        return any(key.startswith("input.") or (key == "input" and needs_input(run.plan)) for key, run in pairs)

    @property
    def output_type(self) -> Any:
        fields = {key: get_output_type(run.plan) for key, run in zip(self._output_keys, self.runs, strict=True) if key}
        return create_typed_dict("Outputs", fields, set(fields))

    @property
    def _output_keys(self) -> list[str | None]:
        return [*(run.output_key for run in self.runs[:-1]), self.runs[-1].output_key or "result"]

    def check(self) -> None:
        """Validate `runs`, including their keys and the types that are passed between them.

        Raises:
            PlanError: An argument is invalid, or a step cannot accept its input type.
        """
        check_nonempty_list(self.runs, "runs")
        for index, run in enumerate(self.runs):
            if not isinstance(run, SubRun):
                raise PlanError(("runs", index), f"must be a SubRun(plan), not {run!r}.")
        self.check_input(Any)

    def check_input(self, source_type: Any, *path: str | int) -> None:
        """Check that each run can accept its input when the plan receives `source_type`.

        Args:
            source_type: The type of the value that the plan would receive.
            *path: The path of the argument to report in the error.

        Raises:
            PlanError: A run has an invalid key or cannot accept its input type.
        """
        types_by_key = {"input": source_type}
        for index, (key, run) in enumerate(zip(self._output_keys, self.runs, strict=True)):
            error_path = path or ("runs", index, "plan" if run.input_key is None else "input_key")
            if run.input_key is not None:
                root_key, *field_names = run.input_key.split(".")
                if root_key not in types_by_key:
                    raise PlanError(
                        error_path, f"no earlier run writes '{root_key}'. {suggest_name(root_key, types_by_key)}"
                    )
                source_type = get_type_at_path(types_by_key[root_key], field_names, error_path)
            check_step(run.plan, source_type, *error_path)
            source_type = get_output_type(run.plan)
            if key is not None:
                if key in types_by_key or not re.fullmatch(NAME_PATTERN, key):
                    raise PlanError(("runs", index, "output_key"), f"'{key}' must be a new name, of {NAME_RULE}.")
                types_by_key[key] = source_type

    def lay_out(self, graph: PlanGraph) -> None:
        """Add a node for each run to `graph`, in sequence, and collect the outputs."""

        def get_named_outputs(state: PlanState, run_count: int) -> PlanState:
            return {
                key: state[STEP_OUTPUTS_CHANNEL][index]
                for index, key in enumerate(self._output_keys[:run_count])
                if key
            }

        async def execute_sub_run(index: int, state: PlanState, run_step: StepRunner) -> PlanState:
            value = state[STEP_OUTPUTS_CHANNEL][index - 1] if index else state[INPUT_CHANNEL]
            if key := self.runs[index].input_key:
                value = _get_value_at_key(get_named_outputs(state, index) | {"input": state[INPUT_CHANNEL]}, key)
            return {STEP_OUTPUTS_CHANNEL: {index: await _run_or_pass_through(run_step, value)}}

        async def gather_outputs(state: PlanState) -> PlanState:
            return {OUTPUT_CHANNEL: get_named_outputs(state, len(self.runs))}

        previous_node = "begin"
        for index, run in enumerate(self.runs):
            name = f"{index + 1}-{run.output_key or get_step_name(run.plan)}"
            previous_node = graph.add_step_node(
                name, run.plan, functools.partial(execute_sub_run, index), after=[previous_node]
            )
        graph.add_plan_node("gather", gather_outputs, after=[previous_node]).add_edge("gather", "finish")


def _get_value_at_key(value: Any, key: str) -> Any:
    for name in key.split("."):
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        if name not in fields and name not in getattr(value, "__dataclass_fields__", ()):
            raise InvalidPayload(f"Cannot resolve the input_key '{key}': this {type(value).__name__} has no '{name}'.")
        value = fields[name] if name in fields else getattr(value, name)
    return value
