"""Rounds of contribution, peer review and consolidation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import SerializeAsAny

from recibo.plans._state import INPUT_CHANNEL, OUTPUT_CHANNEL, PlanState
from recibo.plans.base import (
    Outcome,
    ParticipantCapability,
    Plan,
    check_count,
    check_participant,
    check_participants,
    delegate_turn,
    gather_or_cancel,
)
from recibo.plans.turns import Contribution, DeliberationState, FinalDocument, Review, StringTuple, Turn
lazy from recibo.plans._graph_builder import PlanGraph


# The output of DeliberationPlan. The docstring is part of a stored JSON Schema and must not change.
class DeliberationResult(Outcome):
    """The contributions and reviews are the last round's."""

    reason: Literal["sufficient", "max_rounds"] = "max_rounds"
    rounds: int = 0
    document: SerializeAsAny[FinalDocument] | None = None
    state: SerializeAsAny[DeliberationState] | None = None
    contributions: tuple[SerializeAsAny[Contribution], ...] = ()
    reviews: tuple[SerializeAsAny[Review], ...] = ()

    def follow_ups(self, author: str) -> StringTuple:
        """Return the reviewers' concerns and questions about a contribution.

        Args:
            author: The name of the participant that wrote the contribution.

        Returns:
            The non-empty concerns and questions, without duplicates.
        """
        reviews = [review for review in self.reviews if review.target == author]
        comments = (comment.strip() for review in reviews for comment in (*review.concerns, *review.questions))
        return tuple(dict.fromkeys(filter(None, comments)))


@dataclass(frozen=True, kw_only=True, eq=False)
class DeliberationPlan(Plan):
    """Runs rounds of contribution, peer review and consolidation, and then has the leader write a document.

    The output is a DeliberationResult.

    Args:
        topic: The subject of the deliberation.
        participants: The capabilities that contribute and review each other's contributions.
        leader: The capability that consolidates each round and writes the document. The default is the first
            participant.
        max_rounds: The maximum number of rounds. The plan stops earlier if the leader reports a sufficient result.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: `participants` is empty or has a duplicate, a capability cannot take its turns, or `max_rounds` is
            out of range.
    """

    topic: str
    participants: Sequence[ParticipantCapability]
    leader: ParticipantCapability | None = None
    max_rounds: int = 3

    @property
    def output_type(self) -> Any:
        return DeliberationResult

    @property
    def _leader(self) -> ParticipantCapability:
        return self.participants[0] if self.leader is None else self.leader

    def check(self) -> None:
        """Validate `max_rounds`, the participants and the leader.

        Raises:
            PlanError: An argument is invalid.
        """
        check_count(self.max_rounds, "max_rounds")
        check_participants(self.participants, ("contribute", "review"), "participants")
        check_participant(self._leader, ("consolidate", "write"), "leader")

    def lay_out(self, graph: PlanGraph) -> None:
        """Add a loop of the nodes `contribute`, `review` and `consolidate` to `graph`, followed by `write`."""
        graph.add_plan_node("contribute", self._contribute, self.participants, after=["begin"])
        graph.add_plan_node("review", self._review, self.participants, after=["contribute"])
        graph.add_plan_node("consolidate", self._consolidate_round, [self._leader], after=["review"])
        graph.add_plan_node("write", self._write_document, [self._leader]).add_edge("write", "finish")
        graph.add_branch("consolidate", self._is_finished, "write", "contribute")

    def _is_finished(self, result: DeliberationResult) -> bool:
        return result.reason == "sufficient" or result.rounds >= self.max_rounds

    def _build_turn(self, state: PlanState, **fields: Any) -> Turn:
        result = state[OUTPUT_CHANNEL] or DeliberationResult()
        return Turn(
            **{"topic": self.topic, "material": state[INPUT_CHANNEL], "round": result.rounds, "state": result.state}
            | fields
        )

    async def _contribute(self, state: PlanState) -> PlanState:
        previous = state[OUTPUT_CHANNEL] or DeliberationResult()

        async def contribute(participant: ParticipantCapability) -> Any:
            own_contributions = [entry for entry in previous.contributions if entry.participant == participant.name]
            follow_ups = previous.follow_ups(participant.name)
            turn = self._build_turn(
                state,
                task="contribute",
                round=previous.rounds + 1,
                contributions=own_contributions,
                follow_ups=follow_ups,
            )
            output = await delegate_turn(participant, turn)
            return output and output.model_copy(update={"participant": participant.name})

        contributions = tuple(filter(None, await gather_or_cancel(map(contribute, self.participants))))
        return {
            OUTPUT_CHANNEL: DeliberationResult(
                rounds=previous.rounds + 1, state=previous.state, contributions=contributions
            )
        }

    async def _review(self, state: PlanState) -> PlanState:
        async def review(participant: ParticipantCapability, contribution: Contribution) -> Any:
            output = await delegate_turn(
                participant, self._build_turn(state, task="review", contributions=[contribution])
            )
            return output and output.model_copy(
                update={"reviewer": participant.name, "target": contribution.participant}
            )

        result = state[OUTPUT_CHANNEL]
        pairs = [
            (participant, contribution) for participant in self.participants for contribution in result.contributions
        ]
        reviews = await gather_or_cancel(
            review(participant, contribution)
            for participant, contribution in pairs
            if contribution.participant != participant.name
        )
        return {OUTPUT_CHANNEL: result.model_copy(update={"reviews": tuple(filter(None, reviews))})}

    async def _consolidate_round(self, state: PlanState) -> PlanState:
        result = state[OUTPUT_CHANNEL]
        turn = self._build_turn(state, task="consolidate", contributions=result.contributions, reviews=result.reviews)
        if (consolidated_state := await delegate_turn(self._leader, turn)) is None:
            return {OUTPUT_CHANNEL: result}
        reason = "sufficient" if consolidated_state.is_sufficient else "max_rounds"
        return {OUTPUT_CHANNEL: result.model_copy(update={"state": consolidated_state, "reason": reason})}

    async def _write_document(self, state: PlanState) -> PlanState:
        turn = self._build_turn(state, task="write", contributions=state[OUTPUT_CHANNEL].contributions)
        return {
            OUTPUT_CHANNEL: state[OUTPUT_CHANNEL].model_copy(
                update={"document": await delegate_turn(self._leader, turn)}
            )
        }
