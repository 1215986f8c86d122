"""The time to live of threads."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


@query
def set_thread_ttl(*, ttl_minutes: float, expires: bool, conversation_id: str) -> None:
    """Set the time to live of a stored thread. Unless it `expires`, it is only exempt from the default one."""


class ThreadTtlRow(NamedTuple):
    ttl_minutes: float
    expires: bool


@query
def get_thread_ttl(*, conversation_id: str) -> list[ThreadTtlRow]:
    """Return a thread's own time to live."""


class ThreadKeyRow(NamedTuple):
    conversation_id: str


@query
def list_due_threads(*, limit: int) -> list[ThreadKeyRow]:
    """Return the threads that have expired, unless they were active since their last check."""


class ExpiredThreadRow(NamedTuple):
    conversation_id: str
    has_effects: bool


@query
def expire_threads(*, conversation_ids: list[str]) -> list[ExpiredThreadRow]:
    """Delete the threads that have expired, and return those that have executions. The caller locks them.

    The others are due again at their new expiry, and the returned ones in an hour.
    """


@query
def delete_thread_ttls(*, conversation_ids: list[str]) -> None:
    """Stop checking these threads."""


@query
def apply_default_ttl(*, conversation_ids: list[str], ttl_seconds: float) -> list[ThreadKeyRow]:
    """Hide those of the conversations that have expired and have an effect, and return the other expired ones.

    Only a thread with no time to live of its own, a stateless run, or a child of a removed execution can expire.
    """


@query
def delete_unused_threads(*, ttl_seconds: float, limit: int) -> list[ThreadKeyRow]:
    """Delete old threads that have no execution and no time to live of their own."""
