"""The statements for executions that run in an orchestrator's child process."""

# mypy: disable-error-code="empty-body"

from recibo_platform.database.query import query


@query
def release_crashed_execution(*, id: str, token: str) -> None:
    """Make an execution whose child process died runnable, and count a takeover, if its fencing token is valid."""
