"""The exceptions that graphs catch, that handlers raise, and that clients raise."""

from collections.abc import Sequence
from typing import Any

from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import Failure, ReciboError


class CallFailed(ReciboError):
    """A call ended with no result. If the call is an effect, it was not applied.

    Args:
        name: The call's name, such as that of its capability or effect.
        call_id: The call's id, or an empty string if the failure belongs to no recorded call.
        error: The failure. Its `category`, `message` and `attempts` are also attributes of the exception.
    """

    def __init__(self, name: str, call_id: str, error: Failure) -> None:
        super().__init__(name, call_id, error)
        self.name = name
        self.call_id = call_id
        self.error = error
        self.category = error.category
        self.message = error.message
        self.attempts = error.attempts

    @property
    def applied_effects(self) -> tuple[tuple[str, str], ...]:
        """The name and the call id of each effect that the specialist had applied before its delegation failed."""
        return self.error.applied_effects

    def __str__(self) -> str:
        attempts_suffix = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"'{self.name}' failed{attempts_suffix} ({self.category}): {self.message}"


class Rejected(CallFailed):
    """An approver rejected the effect."""


class Expired(CallFailed):
    """An approval, an answer or a signal did not arrive before its timeout."""


class KeyConflict(CallFailed):
    """The business key was already used with a different input."""


class Skipped(CallFailed):
    """An interceptor's `should_execute` returned False for the step."""


class NonRetryable(ReciboError):
    """Raised by a specialist for a permanent failure. The call is not retried."""


class InvalidOutput(ReciboError):
    """Raised by a specialist whose model's response doesn't match the output type. The call is retried."""


class NotApplied(ReciboError):
    """Raised by an effect handler that is certain that the effect was not applied.

    Args:
        message: The reason, which is recorded with the attempt.
        retry: Whether the call is retried while it has attempts left.
    """

    def __init__(self, message: str = "The effect was not applied.", *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry


class RetryAfter(ReciboError):
    """Raised by a handler that did nothing, to be retried without counting towards the attempt limit.

    Args:
        delay: How long to wait before the next attempt.
        message: The reason for the delay.
    """

    def __init__(self, delay: Duration, message: str = "The handler asked to wait.") -> None:
        super().__init__(message)
        self.seconds = parse_duration(delay)


class ApiError(ReciboError):
    """The API rejected a request or was unreachable.

    Args:
        message: The API's error message, or a description of the connection failure.
        status: The HTTP status code, or None if there was no response.
        code: The API's error code, if the status alone does not identify the error.
        summary: `message` without its closing schema or advice, if it has either.
        execution_id: The execution that already has the request's idempotency key.
        schema: The JSON Schema that the rejected value must match.
        fields: The dotted paths of the rejected value's invalid fields.
    """

    # An instance that is restored from a checkpoint of release 0.1.0 lacks these attributes.
    code: str | None = None
    summary: str | None = None
    execution_id: str | None = None
    schema: Any = None
    fields: Sequence[str] = ()

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        code: str | None = None,
        summary: str | None = None,
        execution_id: str | None = None,
        schema: Any = None,
        fields: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.summary = summary
        self.execution_id = execution_id
        self.schema = schema
        self.fields = list(fields)

    def with_message(self, message: str) -> ApiError:
        """Return a copy of this error that has `message` and the same attributes."""
        return ApiError(
            message,
            self.status,
            code=self.code,
            summary=self.summary,
            execution_id=self.execution_id,
            schema=self.schema,
            fields=self.fields,
        )


class ExecutionFailed(ReciboError):
    """The execution of `Client.run` has no output, because it failed, was cancelled or needs attention.

    Args:
        message: A description of the execution's status.
        execution_id: The execution's id.
        error: The execution's failure, if it has one.
    """

    def __init__(self, message: str, execution_id: str, error: Failure | None) -> None:
        super().__init__(message)
        self.execution_id = execution_id
        self.error = error
