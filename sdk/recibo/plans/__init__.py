"""Plans coordinate specialists. Each plan compiles to a LangGraph graph whose turns are ordinary delegations."""

from recibo.plans.base import Plan
from recibo.plans.deliberation import DeliberationPlan, DeliberationResult
from recibo.plans.loop import AgenticLoopPlan, LoopResult
from recibo.plans.patterns import CritiquePlan, DraftResult, VotePlan, VoteResult
from recibo.plans.turns import (
    Contribution,
    Conversation,
    Critique,
    DeliberationState,
    FinalDocument,
    Message,
    Participant,
    PeerReview,
    ResearchOutput,
    Review,
    RouterDecision,
    Turn,
    Vote,
)
from recibo.plans.workflow import CompositePlan, MapReducePlan, SubRun, WorkflowPlan

__all__ = [
    "AgenticLoopPlan",
    "CompositePlan",
    "Contribution",
    "Conversation",
    "Critique",
    "CritiquePlan",
    "DeliberationPlan",
    "DeliberationResult",
    "DeliberationState",
    "DraftResult",
    "FinalDocument",
    "LoopResult",
    "MapReducePlan",
    "Message",
    "Participant",
    "PeerReview",
    "Plan",
    "ResearchOutput",
    "Review",
    "RouterDecision",
    "SubRun",
    "Turn",
    "Vote",
    "VotePlan",
    "VoteResult",
    "WorkflowPlan",
]
