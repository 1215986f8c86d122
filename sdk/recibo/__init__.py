"""Recibo: LangGraph workflows whose steps run in other processes, and whose effects happen once."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recibo.adapters import (
        agno_embedder,
        agno_model,
        agno_specialist,
        crewai_llm,
        crewai_specialist,
        current_input,
        graph_specialist,
    )
    from recibo.agents import AgentDriver, AgentEvent, AgentHook, AgentTurn, MemoryProvider
    from recibo.bridge import blocking
    from recibo.calls import ask, delegate, perform, record, run_flow, sleep, wait_for
    from recibo.client import AsyncClient, Client, Selection
    from recibo.contracts import Applied, Approval, Capability, Effect
    from recibo.errors import (
        ApiError,
        CallFailed,
        ExecutionFailed,
        Expired,
        InvalidOutput,
        KeyConflict,
        NonRetryable,
        NotApplied,
        Rejected,
        RetryAfter,
        Skipped,
    )
    from recibo.handlers import Context, EffectPort, Model, SpecialistPort, effect, specialist
    from recibo.langchain_tools import capability_tool, effect_tool
    from recibo.node_models import chat_model, model_access
    from recibo.plans import (
        AgenticLoopPlan,
        CompositePlan,
        Contribution,
        Conversation,
        Critique,
        CritiquePlan,
        DeliberationPlan,
        DeliberationResult,
        DeliberationState,
        DraftResult,
        FinalDocument,
        LoopResult,
        MapReducePlan,
        Participant,
        PeerReview,
        ResearchOutput,
        Review,
        RouterDecision,
        SubRun,
        Turn,
        Vote,
        VotePlan,
        VoteResult,
        WorkflowPlan,
    )
    from recibo.policies import Policy, RuntimeInterceptor, Step, governed
    from recibo_contracts.agents import McpServerBinding
    from recibo_contracts.entries import Breaker, Budget, Retry
    from recibo_contracts.errors import Failure, InvalidPayload, LimitExceeded, ReciboError, UsageError
    from recibo_contracts.events import ExecutionEvent

__all__ = [
    "AgentDriver",
    "AgentEvent",
    "AgentHook",
    "AgentTurn",
    "AgenticLoopPlan",
    "ApiError",
    "Applied",
    "Approval",
    "AsyncClient",
    "Breaker",
    "Budget",
    "CallFailed",
    "Capability",
    "Client",
    "CompositePlan",
    "Context",
    "Contribution",
    "Conversation",
    "Critique",
    "CritiquePlan",
    "DeliberationPlan",
    "DeliberationResult",
    "DeliberationState",
    "DraftResult",
    "Effect",
    "EffectPort",
    "ExecutionEvent",
    "ExecutionFailed",
    "Expired",
    "Failure",
    "FinalDocument",
    "InvalidOutput",
    "InvalidPayload",
    "KeyConflict",
    "LimitExceeded",
    "LoopResult",
    "MapReducePlan",
    "McpServerBinding",
    "MemoryProvider",
    "Model",
    "NonRetryable",
    "NotApplied",
    "Participant",
    "PeerReview",
    "Policy",
    "ReciboError",
    "Rejected",
    "ResearchOutput",
    "Retry",
    "RetryAfter",
    "Review",
    "RouterDecision",
    "RuntimeInterceptor",
    "Selection",
    "Skipped",
    "SpecialistPort",
    "Step",
    "SubRun",
    "Turn",
    "UsageError",
    "Vote",
    "VotePlan",
    "VoteResult",
    "WorkflowPlan",
    "agno_embedder",
    "agno_model",
    "agno_specialist",
    "ask",
    "blocking",
    "capability_tool",
    "chat_model",
    "crewai_llm",
    "crewai_specialist",
    "current_input",
    "delegate",
    "effect",
    "effect_tool",
    "governed",
    "graph_specialist",
    "model_access",
    "perform",
    "record",
    "run_flow",
    "sleep",
    "specialist",
    "wait_for",
]

# A module loads when one of its names is first used: a client pays for no graph's code, and a handler for no client's.
_HOMES = {
    "recibo.adapters": "agno_embedder agno_model agno_specialist crewai_llm crewai_specialist current_input "
    "graph_specialist",
    "recibo.agents": "AgentDriver AgentEvent AgentHook AgentTurn MemoryProvider",
    "recibo.bridge": "blocking",
    "recibo.calls": "ask delegate perform record run_flow sleep wait_for",
    "recibo.client": "AsyncClient Client Selection",
    "recibo.contracts": "Applied Approval Capability Effect",
    "recibo.errors": "ApiError CallFailed ExecutionFailed Expired InvalidOutput KeyConflict NonRetryable NotApplied "
    "Rejected RetryAfter Skipped",
    "recibo.handlers": "Context EffectPort Model SpecialistPort effect specialist",
    "recibo.langchain_tools": "capability_tool effect_tool",
    "recibo.node_models": "chat_model model_access",
    "recibo.policies": "Policy RuntimeInterceptor Step governed",
    "recibo_contracts.agents": "McpServerBinding",
    "recibo_contracts.entries": "Breaker Budget Retry",
    "recibo_contracts.errors": "Failure InvalidPayload LimitExceeded ReciboError UsageError",
    "recibo_contracts.events": "ExecutionEvent",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'recibo' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names.split()), "recibo.plans")
        return globals().setdefault(name, getattr(importlib.import_module(home), name))

    def __dir__() -> list[str]:
        return __all__
