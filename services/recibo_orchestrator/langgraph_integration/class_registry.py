"""The names under which checkpoints refer to Recibo's own classes.

A stored name is part of the storage format. When a class is moved or renamed, change the value of its entry and never
the key. LangGraph's default serializer imports a stored name, so a public class must stay importable under it.
"""

from recibo import agents, contracts, handlers, policies
from recibo import errors as sdk_errors
from recibo.plans import base, deliberation, fitting, loop, patterns, turns, workflow
from recibo_contracts import durations, errors, events, http, messages
from recibo_contracts.calls import models
from recibo_contracts.config import agents as agent_entries
from recibo_contracts.config import base as entries
from recibo_contracts.http import summaries
from recibo_contracts.outbox import StartReference
from recibo_orchestrator import failures
from recibo_platform.encryption import keyring

type ClassName = tuple[str, str]
"""A module name and a qualified class name."""

STORED_CLASSES: dict[ClassName, type] = {
    ("recibo", "StartReference"): StartReference,
    ("recibo_contracts.http", "Hold"): http.Hold,
    ("recibo.agents", "AgentEvent"): agents.AgentEvent,
    ("recibo.agents", "AgentTurn"): agents.AgentTurn,
    ("recibo.contracts", "Applied"): contracts.Applied,
    ("recibo.contracts", "Approval"): contracts.Approval,
    ("recibo.errors", "ApiError"): sdk_errors.ApiError,
    ("recibo.errors", "CallFailed"): sdk_errors.CallFailed,
    ("recibo.errors", "ExecutionFailed"): sdk_errors.ExecutionFailed,
    ("recibo.errors", "Expired"): sdk_errors.Expired,
    ("recibo.errors", "InvalidOutput"): sdk_errors.InvalidOutput,
    ("recibo.errors", "KeyConflict"): sdk_errors.KeyConflict,
    ("recibo.errors", "NonRetryable"): sdk_errors.NonRetryable,
    ("recibo.errors", "NotApplied"): sdk_errors.NotApplied,
    ("recibo.errors", "Rejected"): sdk_errors.Rejected,
    ("recibo.errors", "RetryAfter"): sdk_errors.RetryAfter,
    ("recibo.errors", "Skipped"): sdk_errors.Skipped,
    ("recibo.handlers", "Context"): handlers.Context,
    ("recibo.handlers", "EngineModel"): handlers.EngineModel,
    ("recibo.handlers", "Model"): handlers.Model,
    ("recibo.handlers", "Relay"): handlers.Relay,
    ("recibo.plans.base", "Outcome"): base.Outcome,
    ("recibo.plans.base", "Plan"): base.Plan,
    ("recibo.plans.deliberation", "DeliberationPlan"): deliberation.DeliberationPlan,
    ("recibo.plans.deliberation", "DeliberationResult"): deliberation.DeliberationResult,
    ("recibo.plans.fitting", "PlanError"): fitting.PlanError,
    ("recibo.plans.loop", "AgenticLoopPlan"): loop.AgenticLoopPlan,
    ("recibo.plans.loop", "LoopResult"): loop.LoopResult,
    ("recibo.plans.patterns", "CritiquePlan"): patterns.CritiquePlan,
    ("recibo.plans.patterns", "DraftResult"): patterns.DraftResult,
    ("recibo.plans.patterns", "VotePlan"): patterns.VotePlan,
    ("recibo.plans.patterns", "VoteResult"): patterns.VoteResult,
    ("recibo.plans.turns", "Built"): turns.Built,
    ("recibo.plans.turns", "Contribution"): turns.Contribution,
    ("recibo.plans.turns", "Conversation"): turns.Conversation,
    ("recibo.plans.turns", "Critique"): turns.Critique,
    ("recibo.plans.turns", "DeliberationState"): turns.DeliberationState,
    ("recibo.plans.turns", "Extensible"): turns.Extensible,
    ("recibo.plans.turns", "FinalDocument"): turns.FinalDocument,
    ("recibo.plans.turns", "Message"): turns.Message,
    ("recibo.plans.turns", "PeerReview"): turns.PeerReview,
    ("recibo.plans.turns", "ResearchOutput"): turns.ResearchOutput,
    ("recibo.plans.turns", "Review"): turns.Review,
    ("recibo.plans.turns", "RouterDecision"): turns.RouterDecision,
    ("recibo.plans.turns", "Turn"): turns.Turn,
    ("recibo.plans.turns", "Vote"): turns.Vote,
    ("recibo.plans.workflow", "CompositePlan"): workflow.CompositePlan,
    ("recibo.plans.workflow", "MapReducePlan"): workflow.MapReducePlan,
    ("recibo.plans.workflow", "SubRun"): workflow.SubRun,
    ("recibo.plans.workflow", "WorkflowPlan"): workflow.WorkflowPlan,
    ("recibo.policies", "Policy"): policies.Policy,
    ("recibo.policies", "Step"): policies.Step,
    ("recibo_contracts.agents", "McpServerBinding"): agent_entries.McpServerBinding,
    ("recibo_contracts.durations", "NotADuration"): durations.NotADuration,
    ("recibo_contracts.entries", "ApprovalEntry"): entries.ApprovalEntry,
    ("recibo_contracts.entries", "Breaker"): entries.Breaker,
    ("recibo_contracts.entries", "Budget"): entries.Budget,
    ("recibo_contracts.entries", "Retry"): entries.Retry,
    ("recibo_contracts.errors", "Conflict"): errors.Conflict,
    ("recibo_contracts.errors", "Failure"): errors.Failure,
    ("recibo_contracts.errors", "Forbidden"): errors.Forbidden,
    ("recibo_contracts.errors", "InvalidPayload"): errors.InvalidPayload,
    ("recibo_contracts.errors", "LimitExceeded"): errors.LimitExceeded,
    ("recibo_contracts.errors", "NotFound"): errors.NotFound,
    ("recibo_contracts.errors", "ReciboError"): errors.ReciboError,
    ("recibo_contracts.errors", "SetupError"): errors.SetupError,
    ("recibo_contracts.errors", "Unavailable"): errors.Unavailable,
    ("recibo_contracts.errors", "UsageError"): errors.UsageError,
    ("recibo_contracts.events", "Event"): events.Event,
    ("recibo_contracts.events", "ExecutionEvent"): events.ExecutionEvent,
    ("recibo_contracts.http", "Action"): http.Action,
    ("recibo_contracts.http", "AttemptRecord"): http.AttemptRecord,
    ("recibo_contracts.http", "Attention"): http.Attention,
    ("recibo_contracts.http", "CallRecord"): http.CallRecord,
    ("recibo_contracts.http", "CapabilityStatus"): http.CapabilityStatus,
    ("recibo_contracts.http", "Checkpoint"): http.Checkpoint,
    ("recibo_contracts.http", "Conversation"): http.Conversation,
    ("recibo_contracts.http", "DecisionRecord"): http.DecisionRecord,
    ("recibo_contracts.http", "Execution"): http.Execution,
    ("recibo_contracts.http", "Fallback"): http.Fallback,
    ("recibo_contracts.http", "Flow"): http.Flow,
    ("recibo_contracts.http", "FlowVersion"): http.FlowVersion,
    ("recibo_contracts.http", "Frame"): http.Frame,
    ("recibo_contracts.http", "Handled"): http.Handled,
    ("recibo_contracts.http", "ModelRequestRecord"): http.ModelRequestRecord,
    ("recibo_contracts.http", "Page"): http.Page,
    ("recibo_contracts.http", "Problem"): http.Problem,
    ("recibo_contracts.http", "Question"): http.Question,
    ("recibo_contracts.http", "ScheduleStatus"): http.ScheduleStatus,
    ("recibo_contracts.http", "Selection"): http.Selection,
    ("recibo_contracts.http", "SetAside"): http.SetAside,
    ("recibo_contracts.http", "SinkStatus"): http.SinkStatus,
    ("recibo_contracts.http", "Turn"): http.Turn,
    ("recibo_contracts.overviews", "CallGroup"): summaries.CallGroup,
    ("recibo_contracts.overviews", "QuestionInFull"): summaries.QuestionInFull,
    ("recibo_contracts.receipts", "RemoteTask"): models.RemoteTask,
    ("recibo_contracts.wire", "Remembered"): messages.Remembered,
    ("recibo_orchestrator.failures", "InvalidInput"): failures.InvalidInput,
    ("recibo_platform.vault", "Damaged"): keyring.Damaged,
    ("recibo_platform.vault", "MissingKey"): keyring.MissingKey,
}
_STORED_NAMES = {cls: name for name, cls in STORED_CLASSES.items()}


def get_stored_name(cls: type) -> ClassName:
    """Return the registered name of one of Recibo's classes, or the import path of any other class."""
    return _STORED_NAMES.get(cls) or (cls.__module__, cls.__qualname__)
