"""Legal holds. An empty `tenant` identifies a hold that applies in every tenant."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.queries.common_rows import AdvisoryLockRow
from recibo_platform.database.query import query


@query
def lock_holds(*, is_exclusive: bool) -> list[AdvisoryLockRow]:
    """Lock the set of holds until the end of the transaction. This lock precedes every other."""


class HoldRow(NamedTuple):
    tenant: str
    name: str
    labels: str | None
    execution_id: str | None
    placed_by: str
    placed_at: datetime


@query
def insert_hold(
    *, tenant: str, name: str, labels: str | None, execution_id: str | None, placed_by: str
) -> list[HoldRow]:
    """Insert a hold and return it, unless its name is in use."""


@query
def list_holds(*, tenant: str | None, name: str | None) -> list[HoldRow]:
    """Return the holds that match each argument other than None."""


@query
def delete_hold(*, tenant: str, name: str) -> list[HoldRow]:
    """Delete a hold, and return it."""


class HeldConversationRow(NamedTuple):
    conversation_id: str
    tenant: str
    name: str


@query
def list_held_conversations(*, conversation_ids: list[str], is_erasure: bool) -> list[HeldConversationRow]:
    """Return each hold that covers one of these conversations.

    If `is_erasure`, a hold also covers the conversations that share a subgraph's thread with a held one.
    """
