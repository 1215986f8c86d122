"""The `Failure` record that is stored and sent, and the exceptions that all packages share."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from recibo_contracts import limits
from recibo_contracts.redaction import redact_secrets

MAX_DESCRIBED_ERRORS = 10

FailureCategory = Literal[
    "handler_error",
    "timeout",
    "worker_lost",
    "restored",
    "not_applied",
    "invalid_input",
    "invalid_output",
    "rejected",
    "expired",
    "unapproved",
    "key_conflict",
    "cancelled",
    "deadline",
    "forbidden",
    "skipped",
    "circuit_open",
    "graph_error",
    "limit",
    "model_unavailable",
    "model_auth",
    "model_rejected",
    "model_forbidden",
    "budget_exceeded",
    "suspended",
]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Failure(FrozenModel):
    """Why a call or an execution failed."""

    category: FailureCategory
    message: str
    attempts: int = 0
    calls: tuple[str, ...] = ()
    """For an execution, the ids of the failed calls that caused its failure."""
    applied_effects: tuple[tuple[str, str], ...] = Field(default=(), exclude_if=lambda effects: not effects)
    """For a delegation, the name and the call id of each effect that its specialist had applied.

    For an execution or a child flow's call, those of the delegations that caused its failure.
    """


ErrorCode = Literal[
    "idempotency_key_reused",
    "idempotency_key_number_mismatch",
    "idempotency_key_erased",
    "invalid_effect_output",
    "repeat_effects_required",
]


class ProblemMembers(TypedDict, total=False):
    """The structured fields that the API adds to an error's response. `http.Problem` describes each one."""

    code: ErrorCode
    summary: str
    execution_id: str
    schema: Any
    fields: list[str]


class ReciboError(Exception):
    """The base class of Recibo's errors. The message is self-contained, so it is shown without a traceback."""

    _problem_members: ProblemMembers | None = None

    def with_problem_members(self, **members: Unpack[ProblemMembers]) -> Self:
        """Attach structured fields to this error and return it, so that no caller has to parse its message."""
        self._problem_members = self.get_problem_members() | members
        return self

    def get_problem_members(self) -> ProblemMembers:
        return self._problem_members or {}


class SetupError(ReciboError):
    """A process cannot start because its workspace, its settings or a server is misconfigured."""


class UsageError(ReciboError):
    """Recibo's API was used incorrectly, or in a way for which it cannot keep its guarantees."""


class InvalidPayload(ReciboError, ValueError):
    """A value is invalid for its type, or cannot be stored without loss."""


class LimitExceeded(InvalidPayload):
    """A value or a graph exceeds a documented limit."""


class Conflict(ReciboError):
    """The request conflicts with the current state of the resource."""


class Forbidden(ReciboError):
    """The caller lacks a required role."""


class NotFound(ReciboError):
    """No resource has the requested name or id."""


class Unavailable(ReciboError):
    """A server did not respond. If the request was a write, it may or may not have been applied."""


def escape_unstorable_text(text: str) -> str:
    """Escape the characters that UTF-8 or PostgreSQL cannot store."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def sanitize_text(text: str) -> str:
    """Truncate `text` to `MAX_MESSAGE_CHARS`, and escape the characters that UTF-8 or PostgreSQL cannot store."""
    text = escape_unstorable_text(text[: limits.MAX_MESSAGE_CHARS + 1])
    return text if len(text) <= limits.MAX_MESSAGE_CHARS else text[: limits.MAX_MESSAGE_CHARS - 1] + "…"


def describe_error(error: BaseException) -> str:
    """Return a short description of `error`, with secrets masked. A validation error lists fields, never values."""
    if isinstance(error, ValidationError):
        details = error.errors(include_url=False, include_input=False)
        return sanitize_text(
            "; ".join(prefix_with_path(detail["loc"], detail["msg"]) for detail in details[:MAX_DESCRIBED_ERRORS])
        )
    try:
        text = redact_secrets(str(error))
    except Exception:  # The error must be reported even if its `__str__` raises.
        return type(error).__name__
    return sanitize_text(
        text if isinstance(error, ReciboError) else f"{type(error).__name__}: {text}".removesuffix(": ")
    )


def list_field_paths(paths: Iterable[Sequence[int | str]]) -> list[str]:
    """Return each distinct path in dotted form. The empty path, which is that of the whole value, is omitted."""
    return list(dict.fromkeys(sanitize_text(".".join(map(str, path))) for path in paths if path))


def prefix_with_path(path: tuple[int | str, ...] | list[int | str], message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
