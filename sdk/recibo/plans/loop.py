"""A conversation in which a router selects the participant for each turn."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import SerializeAsAny

from recibo._internal.durable_calls import sleep
from recibo.plans._state import INPUT_CHANNEL, OUTPUT_CHANNEL, PlanState
from recibo.plans.base import (
    Outcome,
    ParticipantCapability,
    Plan,
    check_count,
    check_participant,
    check_participants,
    delegate_turn,
)
from recibo.plans.fitting import PlanError
from recibo.plans.turns import Conversation, RouterDecision, Turn
from recibo.policies import TimeLimit, current_time_limit
from recibo_contracts.durations import Duration, parse_duration
lazy from recibo.plans._graph_builder import PlanGraph

TerminationReason = Literal["terminated", "max_turns", "timeout", "stagnation", "skipped"]


# The output of AgenticLoopPlan. A docstring would change the stored JSON Schema.
class LoopResult(Outcome):
    reason: TerminationReason
    conversation: Conversation
    decisions: tuple[SerializeAsAny[RouterDecision], ...]


@dataclass
class _Transcript:
    conversation: Conversation = field(default_factory=Conversation)
    decisions: list[RouterDecision] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class AgenticLoopPlan(Plan):
    """Has a router select the participant that replies next, until the router terminates or a limit is reached.

    The output is a LoopResult, whose `reason` tells why the loop stopped.

    Args:
        goal: The goal of the conversation.
        router: The capability that selects the next participant or terminates the loop.
        participants: The capabilities that the router can select.
        max_turns: The maximum number of routing decisions.
        timeout: The maximum duration of the loop, or None for no limit.
        stagnation_window: The loop stops after this many consecutive decisions with the same `next_agent` and
            `missing_information`. The minimum is 2.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: `participants` is empty or has a duplicate, a capability cannot take its turns, or a limit is out of
            range.
    """

    goal: str
    router: ParticipantCapability
    participants: Sequence[ParticipantCapability]
    max_turns: int = 8
    timeout: Duration | None = None
    stagnation_window: int = 2

    @property
    def output_type(self) -> Any:
        return LoopResult

    def check(self) -> None:
        """Validate `max_turns`, `stagnation_window`, `router`, `participants` and `timeout`.

        Raises:
            PlanError: An argument is invalid.
        """
        check_count(self.max_turns, "max_turns")
        check_count(self.stagnation_window, "stagnation_window", minimum=2)
        check_participant(self.router, ("route",), "router")
        check_participants(self.participants, ("reply",), "participants")
        if self.timeout is not None and not parse_duration(self.timeout):
            raise PlanError(("timeout",), f"must be greater than zero, not {self.timeout!r}.")

    def lay_out(self, graph: PlanGraph) -> None:
        """Add the node `converse`, which runs every turn, to `graph`."""
        graph.add_plan_node("converse", self._run_with_timeout, [self.router, *self.participants], after=["begin"])
        graph.add_edge("converse", "finish")

    async def _run_with_timeout(self, state: PlanState) -> PlanState:
        """Run the whole loop in one node.

        A replay preserves the order in which a turn and the timer finish only within one LangGraph task.
        """
        transcript = _Transcript()
        time_limit = None if self.timeout is None else TimeLimit(self.timeout)
        timers = [asyncio.create_task(_wait_for_timeout(time_limit))] if time_limit else []
        # The name `_converse` is hashed into stored caller paths: see `gather_or_cancel`.
        with current_time_limit.set(time_limit):
            conversation_task = asyncio.create_task(self._converse(state[INPUT_CHANNEL], transcript))
        try:
            done, _ = await asyncio.wait([conversation_task, *timers], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (conversation_task, *timers):
                task.cancel()
        reason = (conversation_task if conversation_task in done else timers[0]).result() or "timeout"
        return {
            OUTPUT_CHANNEL: LoopResult(
                reason=reason, conversation=transcript.conversation, decisions=tuple(transcript.decisions)
            )
        }

    async def _converse(self, input: Any, transcript: _Transcript) -> TerminationReason:
        participants_by_name = {participant.name: participant for participant in self.participants}
        for round_number in range(1, self.max_turns + 1):
            turn_fields = {
                "topic": self.goal,
                "material": input,
                "round": round_number,
                "conversation": transcript.conversation,
            }
            decision = await delegate_turn(
                self.router, Turn(task="route", options=tuple(participants_by_name), **turn_fields)
            )
            if decision is None:
                return "skipped"
            transcript.decisions.append(decision)
            if decision.terminate:
                return "terminated"
            recent_routes = [
                (entry.next_agent, entry.missing_information)
                for entry in transcript.decisions[-self.stagnation_window :]
            ]
            if recent_routes.count(recent_routes[0]) == self.stagnation_window:
                return "stagnation"
            follow_ups = (decision.missing_information,) if decision.missing_information else ()
            reply = await delegate_turn(
                participants_by_name[decision.next_agent], Turn(task="reply", follow_ups=follow_ups, **turn_fields)
            )
            if reply is not None:
                transcript.conversation = transcript.conversation.add_message(decision.next_agent, reply)
        return "max_turns"


async def _wait_for_timeout(time_limit: TimeLimit) -> None:
    await sleep(time_limit.seconds)
    await time_limit.effect_lock.acquire()
