"""The bearer tokens and error markers that the model gateway and its clients share."""

import re
from contextlib import suppress
from typing import Any, Literal, get_args

from recibo_contracts.calls.models import Attempt
from recibo_contracts.errors import FailureCategory
from recibo_contracts.ids import hash_parts

GatewayErrorCategory = Literal[
    "model_unavailable", "model_auth", "model_rejected", "model_forbidden", "budget_exceeded"
]

NODE_MODEL_CALL_NAME = "(model)"
"""The name of the record under which a node's own model requests are stored. No user's call can have this name."""

_MAX_CAUSE_DEPTH = 16
_ERROR_MARKER_PATTERN = re.compile(
    rf"\[recibo:({'|'.join(get_args(GatewayErrorCategory))})\] (.*?) \[/recibo\]", re.DOTALL
)
_ESCAPED_APOSTROPHE_PATTERN = re.compile(r"(?<=\w)`(?=\w)")


def compute_model_token(call_id: str, attempt_token: str) -> str:
    """Return the gateway token for one attempt. It does not reveal `attempt_token`, which can report a result."""
    return f"{call_id}.{hash_parts('model', attempt_token)}"


def get_journal_attempt_id(attempt: Attempt) -> str:
    """Return the id under which the model requests of a worker's attempt are stored."""
    return repr(attempt.started)


def compute_node_token(call_id: str, task_attempt: int, lease_token: str) -> str:
    """Return the gateway token for a node, which is valid while one orchestrator holds the execution's lease.

    `task_attempt` counts the node's runs under that lease.
    """
    return f"{call_id}.{task_attempt}.{hash_parts('node', call_id, str(task_attempt), lease_token)}"


def add_error_marker(category: GatewayErrorCategory, message: str) -> str:
    """Wrap `message` in a marker that `find_gateway_error` parses.

    Frameworks wrap an HTTP error in their own exception, or reduce it to its text. The marker survives both.
    """
    escaped_message = message.translate(str.maketrans({'"': "`", "'": "`", "\\": "/", "\n": " "}))
    return f"[recibo:{category}] {escaped_message} [/recibo]"


def find_gateway_error(error: BaseException | str) -> tuple[FailureCategory, str] | None:
    """Return the category and message of a marker in the text or HTTP response of `error` or one of its causes."""
    cause: BaseException | str | None = error
    for _ in range(_MAX_CAUSE_DEPTH):
        if match := _ERROR_MARKER_PATTERN.search(f"{cause} {_get_response_text(cause)}"):
            return match[1], _ESCAPED_APOSTROPHE_PATTERN.sub("'", match[2])  # type: ignore[return-value]
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else getattr(cause, "__cause__", None)
    return None


def _get_response_text(error: Any) -> str:
    """httpx and requests attach the response to their exception, and omit its body from the message."""
    with suppress(Exception):
        return str(error.response.text)
    return ""
