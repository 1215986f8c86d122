"""Access checks for a restricted scope."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class OwnershipRow(NamedTuple):
    tenant: str | None
    flow: str
    ancestor_flows: list[str] | None
    requested_by: str
    requested_via: str | None


@query
def get_execution_ownership(*, id: str) -> list[OwnershipRow]:
    """Return the columns that determine which scopes include an execution."""


class ConversationAccessRow(NamedTuple):
    is_new: bool
    is_included: bool


@query
def get_conversation_access(*, conversation_id: str, scope: str | None) -> list[ConversationAccessRow]:
    """Return whether a conversation is new, and whether `scope` includes one of its executions."""


class IdentityClaimRow(NamedTuple):
    claim: str


@query
def get_stored_identity_claim() -> list[IdentityClaimRow]:
    """Return the JWT claim that named users before the upgrade from format 1, or no row for a newer database."""
