"""Finds the execution whose retry continues a failed one. A child is retried through the ancestors that it failed."""

from recibo_contracts.errors import Conflict
from recibo_platform.database import queries
from recibo_platform.database.queries.debugging import RetryLinksRow
from recibo_platform.database.query import Session


async def fetch_retry_links(session: Session, execution_id: str) -> RetryLinksRow | None:
    return next(iter(await queries.debugging.get_retry_links(session, id=execution_id)), None)


async def find_retry_target(session: Session, execution_id: str) -> str | None:
    """Return `execution_id` or the ancestor to retry, or None if no retry can continue the execution."""
    links = await fetch_retry_links(session, execution_id)
    if not (links and await _can_continue(session, links)):
        return None
    while links.parent_id and not links.is_parent_waiting:
        parent = await fetch_retry_links(session, links.parent_id)
        if not (parent and parent.is_retryable and execution_id in parent.failed_child_ids):
            return None
        execution_id, links = links.parent_id, parent
    return execution_id


async def _can_continue(session: Session, links: RetryLinksRow | None) -> bool:
    """A parent whose failed child can't be retried would fail again with that child's error."""
    if not (links and links.is_retryable):
        return False
    for child_id in links.failed_child_ids:
        if not await _can_continue(session, await fetch_retry_links(session, child_id)):
            return False
    return True


async def check_child_fork(session: Session, execution_id: str) -> None:
    """Raise `Conflict` for a child whose work a retry or a fork of an ancestor continues."""
    links = await fetch_retry_links(session, execution_id)
    if not (links and links.parent_id):
        return
    if target_id := await find_retry_target(session, execution_id):
        raise Conflict(
            f"Execution {execution_id} is a failed child, and its parent would not receive the result of a fork. "
            f"To continue both: recibo retry {target_id}"
        )
    if ancestor_id := await find_superseded_ancestor(session, links):
        raise Conflict(
            f"Execution {execution_id} is a child of {ancestor_id}, whose fork may apply the same effects. "
            f"Fork that execution instead: recibo fork {ancestor_id}"
        )


async def find_superseded_ancestor(session: Session, links: RetryLinksRow | None) -> str | None:
    """Return the nearest ancestor whose fork may run this execution's work again.

    A fork reuses a completed child, so only a failed or cancelled execution and its descendants run again.
    """
    may_run_again = False
    while links and (parent_id := links.parent_id):
        may_run_again |= links.is_failed_or_cancelled
        if (links := await fetch_retry_links(session, parent_id)) and links.superseded and may_run_again:
            return parent_id
    return None
