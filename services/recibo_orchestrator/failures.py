"""Converts the exception that ended a graph to the execution's `Failure`, and a crash to its `Attention`."""

from pathlib import Path

from langgraph.errors import GraphRecursionError

from recibo import CallFailed
from recibo_contracts.errors import (
    FailureCategory,
    InvalidPayload,
    LimitExceeded,
    describe_error,
    sanitize_text,
)
from recibo_contracts.graph_failure import GraphFailure
from recibo_contracts.http import Action, Attention
from recibo_platform.config.user_imports import format_error_location
from recibo_platform.engine.stored_tracebacks import prepare_stored_traceback
from recibo_platform.observability.tracebacks import format_traceback


class InvalidInput(InvalidPayload):
    """The flow's input or context is invalid. No node has run, so only this error warrants a new execution."""


def build_failure(error: BaseException, workspace_file: Path, node: str | None) -> GraphFailure:
    """Categorize `error`. The message of a `graph_error` includes its location in the workspace's code."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    category: FailureCategory = "graph_error"
    if isinstance(error, CallFailed):
        category = error.category
    elif isinstance(error, LimitExceeded | GraphRecursionError):
        category = "limit"
    elif isinstance(error, InvalidInput):
        category = "invalid_input"
    attempts = error.attempts if isinstance(error, CallFailed) else 0
    message = sanitize_text(
        describe_error(error) + (format_error_location(error, workspace_file) if category == "graph_error" else "")
    )
    causes = _list_call_failures(error)
    return GraphFailure(
        node=node,
        traceback=prepare_stored_traceback(format_traceback(error)),
        category=category,
        message=message,
        attempts=attempts,
        calls=tuple(cause.call_id for cause in causes if cause.call_id),
        applied_effects=tuple(dict.fromkeys(effect for cause in causes for effect in cause.applied_effects)),
    )


def build_crash_attention(execution_id: str, message: str) -> Attention:
    description = (
        "Fix the cause first. The orchestrator's log has the stack trace, unless the process was killed or called "
        "os._exit. Then run"
    )
    actions = [Action(description=description, command=f"recibo retry {execution_id}")]
    return Attention.from_actions(reason="crashing", message=message, actions=actions)


def _list_call_failures(error: BaseException | None, depth: int = 0) -> list[CallFailed]:
    """Return the failures of the calls that caused `error`.

    A failure that the node caught and handled is not a cause: a retry could apply both that call and its fallback.
    """
    if isinstance(error, CallFailed):
        return [error]
    if error is None or depth > 16:
        return []
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__,)
    return [failure for cause in causes for failure in _list_call_failures(cause, depth + 1)]
