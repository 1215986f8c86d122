"""The draft-and-critique plan and the majority vote plan."""

from collections import Counter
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
from recibo.plans.fitting import PlanError
from recibo.plans.turns import Critique, Turn, Vote
lazy from recibo.plans._graph_builder import PlanGraph


# The output of CritiquePlan. A docstring would change the stored JSON Schema.
class DraftResult(Outcome):
    reason: Literal["accepted", "max_rounds", "skipped"] = "max_rounds"
    rounds: int = 0
    draft: str | None = None
    critique: SerializeAsAny[Critique] | None = None
    """The critique of `draft`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CritiquePlan(Plan):
    """Has `drafter` revise a text until `critic` accepts it. The output is a DraftResult.

    Args:
        topic: The description of the text to write.
        drafter: The capability that writes and revises the draft.
        critic: The capability that accepts the draft or returns feedback.
        max_rounds: The maximum number of drafts.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: A capability cannot take its turns, or `max_rounds` is out of range.
    """

    topic: str
    drafter: ParticipantCapability
    critic: ParticipantCapability
    max_rounds: int = 3

    @property
    def output_type(self) -> Any:
        return DraftResult

    def check(self) -> None:
        """Validate `max_rounds`, `drafter` and `critic`.

        Raises:
            PlanError: An argument is invalid.
        """
        check_count(self.max_rounds, "max_rounds")
        check_participant(self.drafter, ("draft",), "drafter")
        check_participant(self.critic, ("critique",), "critic")

    def lay_out(self, graph: PlanGraph) -> None:
        """Add a loop of the nodes `draft` and `critique` to `graph`."""
        graph.add_plan_node("draft", self._request_draft, [self.drafter], after=["begin"])
        graph.add_plan_node("critique", self._request_critique, [self.critic])
        graph.add_branch("draft", lambda result: result.reason == "skipped", "finish", "critique")
        graph.add_branch("critique", self._is_finished, "finish", "draft")

    def _is_finished(self, result: DraftResult) -> bool:
        return result.reason != "max_rounds" or result.rounds >= self.max_rounds

    async def _request_draft(self, state: PlanState) -> PlanState:
        previous = state[OUTPUT_CHANNEL] or DraftResult()
        follow_ups = (previous.critique.feedback,) if previous.critique else ()
        round_number = previous.rounds + 1
        turn = Turn(
            task="draft",
            topic=self.topic,
            material=state[INPUT_CHANNEL],
            round=round_number,
            draft=previous.draft,
            follow_ups=follow_ups,
        )
        if (draft := await delegate_turn(self.drafter, turn)) is None:
            return {OUTPUT_CHANNEL: previous.model_copy(update={"reason": "skipped"})}
        return {OUTPUT_CHANNEL: DraftResult(rounds=round_number, draft=draft)}

    async def _request_critique(self, state: PlanState) -> PlanState:
        result = state[OUTPUT_CHANNEL]
        turn = Turn(
            task="critique", topic=self.topic, material=state[INPUT_CHANNEL], round=result.rounds, draft=result.draft
        )
        critique = await delegate_turn(self.critic, turn)
        reason = "skipped" if critique is None else "accepted" if critique.accepted else "max_rounds"
        return {OUTPUT_CHANNEL: result.model_copy(update={"critique": critique, "reason": reason})}


# The output of VotePlan. A docstring would change the stored JSON Schema.
class VoteResult(Outcome):
    winner: str | None
    """The choice of more than half of the votes cast, if there is one."""
    tally: dict[str, int]
    votes: tuple[SerializeAsAny[Vote], ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class VotePlan(Plan):
    """Collects votes concurrently and finds the choice with an absolute majority. The output is a VoteResult.

    Args:
        topic: The question to vote on.
        voters: The capabilities that vote. A capability votes once for each time that it is listed.
        options: The allowed choices. If it is empty, any choice is allowed, and the tally ignores case and surrounding
            whitespace.
        interceptors: Interceptors for this plan's calls.
        policies: Policies for this plan's calls.

    Raises:
        PlanError: `voters` is empty, a capability cannot take its turn, or `options` is not a list of strings.
    """

    topic: str
    voters: Sequence[ParticipantCapability]
    options: Sequence[str] = ()

    @property
    def output_type(self) -> Any:
        return VoteResult

    def check(self) -> None:
        """Validate `voters` and `options`.

        Raises:
            PlanError: An argument is invalid.
        """
        check_participants(self.voters, ("vote",), "voters", distinct=False)
        if isinstance(self.options, str) or not all(isinstance(option, str) for option in self.options):
            raise PlanError(("options",), f"must be a list of strings, not {self.options!r}.")

    def lay_out(self, graph: PlanGraph) -> None:
        """Add the node `vote`, which delegates to all voters concurrently, to `graph`."""
        graph.add_plan_node("vote", self._vote, self.voters, after=["begin"]).add_edge("vote", "finish")

    async def _vote(self, state: PlanState) -> PlanState:
        async def vote(voter: ParticipantCapability) -> Any:
            turn = Turn(task="vote", topic=self.topic, material=state[INPUT_CHANNEL], options=tuple(self.options))
            output = await delegate_turn(voter, turn)
            return output and output.model_copy(update={"voter": voter.name})

        votes = tuple(filter(None, await gather_or_cancel(map(vote, self.voters))))
        tally = Counter(entry.choice if self.options else entry.choice.strip().casefold() for entry in votes)
        winner = next((choice for choice, count in tally.items() if count * 2 > len(votes)), None)
        return {OUTPUT_CHANNEL: VoteResult(winner=winner, tally=dict(tally.most_common()), votes=votes)}
