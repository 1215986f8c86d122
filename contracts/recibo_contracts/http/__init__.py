"""The request and response bodies of the HTTP API."""

# The imports are lazy so that a CLI command creates only the models of its own requests.
lazy from recibo_contracts.http.audit import AuditLog, Evidence
lazy from recibo_contracts.http.base import Body, OnBehalfOfBody, Page, Problem
lazy from recibo_contracts.http.bulk import Broadcast, Bulk, Erasure, Handled
lazy from recibo_contracts.http.calls import (
    AttemptRecord,
    CallRecord,
    DecisionRecord,
    Fallback,
    ModelRequestRecord,
    Resolution,
    StartCall,
)
lazy from recibo_contracts.http.conversations import Conversation, Turn
lazy from recibo_contracts.http.executions import (
    ENDED,
    Action,
    Attention,
    Checkpoint,
    Execution,
    Fork,
    IfBusy,
    Retry,
    Selection,
    Signal,
    Start,
    Status,
)
lazy from recibo_contracts.http.holds import Hold, PlaceHold
lazy from recibo_contracts.http.questions import Answer, Question, Verdict
lazy from recibo_contracts.http.streams import Frame, FrameType
lazy from recibo_contracts.http.workspace import (
    CapabilityStatus,
    Flow,
    FlowVersion,
    ScheduleStatus,
    SetAside,
    SinkStatus,
)

__all__ = [
    "ENDED",
    "Action",
    "Answer",
    "AttemptRecord",
    "Attention",
    "AuditLog",
    "Body",
    "Broadcast",
    "Bulk",
    "CallRecord",
    "CapabilityStatus",
    "Checkpoint",
    "Conversation",
    "DecisionRecord",
    "Erasure",
    "Evidence",
    "Execution",
    "Fallback",
    "Flow",
    "FlowVersion",
    "Fork",
    "Frame",
    "FrameType",
    "Handled",
    "Hold",
    "IfBusy",
    "ModelRequestRecord",
    "OnBehalfOfBody",
    "Page",
    "PlaceHold",
    "Problem",
    "Question",
    "Resolution",
    "Retry",
    "ScheduleStatus",
    "Selection",
    "SetAside",
    "Signal",
    "SinkStatus",
    "Start",
    "StartCall",
    "Status",
    "Turn",
    "Verdict",
]
