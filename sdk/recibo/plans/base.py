"""The base class of plans, the validation of their arguments, and the delegation of turns."""

import abc
import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

lazy from langgraph.graph.state import CompiledStateGraph

from recibo._internal.durable_calls import delegate
from recibo.contracts import Capability
from recibo.errors import CallFailed, Skipped
from recibo.plans.fitting import PlanError, check_type_compatibility, coerce_value
from recibo.plans.turns import (
    OUTPUT_TYPES_BY_TASK,
    Built,
    Participant,
    Turn,
    TurnTask,
    UntypedCapability,
    get_turn_output_codec,
)
from recibo.policies import CallRules, Policy, effects_allowed
from recibo_contracts.config.plans import MAX_ROUNDS
from recibo_contracts.errors import Failure, InvalidPayload
lazy from recibo.plans._graph_builder import PlanGraph

ParticipantCapability = Capability[Any, Any]


class Outcome(Built):
    """The base of plans' results."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(abc.ABC):
    """The base class of plans. A plan validates its arguments when it is constructed.

    Args:
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: An argument is invalid. PlanError is a subclass of UsageError.
    """

    interceptors: Sequence[object] = ()
    policies: Sequence[Policy] = ()

    def __post_init__(self) -> None:
        CallRules(tuple(self.interceptors), tuple(self.policies))
        self.check()

    def graph(self, *, input_key: str = "input", output_key: str = "output") -> CompiledStateGraph[Any]:
        """Compile the plan to a graph that can be a flow or a node of another graph.

        Args:
            input_key: The state key from which the graph reads the plan's input.
            output_key: The state key to which the graph writes the plan's output.

        Returns:
            The compiled graph.

        Raises:
            UsageError: `input_key` or `output_key` is the name of a reserved channel.
        """
        return PlanGraph(self, input_key, output_key).compile_plan()

    @property
    def input_type(self) -> Any:
        """The type of the plan's input."""
        return Any

    @property
    def needs_input(self) -> bool:
        """Whether the input is required. It is optional for a plan that has a topic or a goal."""
        return False

    @property
    @abc.abstractmethod
    def output_type(self) -> Any:
        """The type of the plan's output."""

    @abc.abstractmethod
    def check(self) -> None:
        """Validate the constructor's arguments.

        Raises:
            PlanError: An argument is invalid.
        """

    def check_input(self, source_type: Any, *path: str | int) -> None:
        """Check that the plan can accept an input type.

        Args:
            source_type: The type of the value that the plan would receive.
            *path: The path of the argument to report in the error.

        Raises:
            PlanError: No value of `source_type` can be a valid input.
        """
        check_type_compatibility(source_type, self.input_type, path, f"the input of '{get_step_name(self)}'")

    # Do not rename this method: it is part of the qualified names of the coroutines that an override defines, and
    # those names are hashed into the caller path of recorded values.
    @abc.abstractmethod
    def lay_out(self, graph: PlanGraph) -> None:
        """Add the plan's nodes and edges to `graph`, between its nodes `begin` and `finish`."""


PlanStep = ParticipantCapability | Plan


def get_input_type(step: PlanStep) -> Any:
    """Return the type that `step` accepts."""
    if isinstance(step, Plan):
        return step.input_type
    return Any if isinstance(step, UntypedCapability) else step.input.value_type


def needs_input(step: PlanStep) -> bool:
    """Return whether `step` requires an input."""
    return step.needs_input if isinstance(step, Plan) else True


def get_output_type(step: PlanStep) -> Any:
    """Return the type that `step` returns."""
    if isinstance(step, Plan):
        return step.output_type
    return str if isinstance(step, UntypedCapability) else step.output.value_type


def get_step_name(step: PlanStep) -> str:
    """Return the capability's name or the plan's class name."""
    return type(step).__name__ if isinstance(step, Plan) else step.name


def check_step(step: object, source_type: Any, *path: str | int) -> None:
    """Raise PlanError at `path` unless `step` is a capability or a plan that can accept `source_type`."""
    if not isinstance(step, Capability | Plan):
        raise PlanError(path, f"a step must be a Capability or a plan, not {step!r}.")
    if isinstance(step, Plan):
        step.check_input(source_type, *path)
    else:
        check_type_compatibility(source_type, get_input_type(step), path, f"the input of '{step.name}'")


def check_participant(participant: object, tasks: Sequence[TurnTask], *path: str | int) -> None:
    """Raise PlanError at `path` unless `participant` accepts a Turn and can return the output of each of `tasks`."""
    if not isinstance(participant, Capability):
        raise PlanError(path, f"a participant must be a Capability, not {participant!r}.")
    if not isinstance(participant, Participant):
        check_type_compatibility(Turn, participant.input.value_type, path, f"the input of '{participant.name}'")
        for task in tasks:
            check_type_compatibility(
                participant.output.value_type,
                OUTPUT_TYPES_BY_TASK[task],
                path,
                f"the answer of '{participant.name}' to a '{task}' turn",
            )


def check_participants(
    participants: Sequence[ParticipantCapability],
    tasks: Sequence[TurnTask],
    argument_name: str,
    *,
    distinct: bool = True,
) -> None:
    """Raise PlanError if `participants` is empty, has an invalid entry or, with `distinct`, has a duplicate."""
    check_nonempty_list(participants, argument_name)
    for index, participant in enumerate(participants):
        check_participant(participant, tasks, argument_name, index)
        if distinct and participant.name in (previous.name for previous in participants[:index]):
            raise PlanError((argument_name, index), f"'{participant.name}' is listed twice.")


def check_nonempty_list(items: object, argument_name: str) -> None:
    """Raise PlanError for `argument_name` unless `items` is a non-empty list or tuple."""
    if not isinstance(items, list | tuple) or not items:
        raise PlanError((argument_name,), f"must be a non-empty list, not {items!r}.")


def check_count(count: object, argument_name: str, minimum: int = 1, maximum: int = MAX_ROUNDS) -> None:
    """Raise PlanError for `argument_name` unless `count` is an integer from `minimum` to `maximum`."""
    if type(count) is not int or not minimum <= count <= maximum:
        raise PlanError((argument_name,), f"must be an integer from {minimum} to {maximum:,}, not {count!r}.")


async def delegate_turn(participant: ParticipantCapability, turn: Turn) -> Any:
    """Delegate `turn` to `participant`.

    Returns:
        An instance of the task's output type or of a subclass, or None if an interceptor skipped the turn.

    Raises:
        CallFailed: The call failed, or its output is invalid for the task.
    """
    turn_input = coerce_value(turn.model_copy(update={"participant": participant.name}), participant.input)
    # An agent that revises or reviews earlier output has no record of its effects, and would apply them again.
    is_new_work = turn.task == "reply" or (turn.task in ("contribute", "draft") and turn.round == 1)
    try:
        with effects_allowed.set(is_new_work):
            output = await delegate(participant, turn_input)
    except Skipped:
        return None
    try:
        return coerce_value(
            output, get_turn_output_codec(participant.name, OUTPUT_TYPES_BY_TASK[turn.task], turn.options)
        )
    except InvalidPayload as error:  # A plain Capability's output type may accept values that the turn does not.
        raise CallFailed(participant.name, "", Failure(category="invalid_output", message=str(error))) from None


async def gather_or_cancel(coroutines: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
    """Run `coroutines` concurrently and return their results in order.

    The first exception cancels the other coroutines. It propagates without an ExceptionGroup, so that a graph can catch
    `CallFailed`.

    The qualified name of each coroutine's function is hashed into the stored caller path of any `record` call that an
    interceptor makes in it. Renaming that function, or one that encloses it, changes the path on replay.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
