"""Selects the active release among the workspaces that ledgers run."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


@query
def renew_release(*, digest: str, lease_seconds: float) -> None:
    """Create or extend the lease of a release."""


class ReleaseStatusRow(NamedTuple):
    active: bool
    is_eligible: bool


@query
def get_release_status(*, lease_seconds: float, digest: str) -> list[ReleaseStatusRow]:
    """Return whether a release is active, and whether it may be activated."""


class ReleaseDigestRow(NamedTuple):
    digest: str


@query
def lock_releases() -> list[ReleaseDigestRow]:
    """Lock all releases until the end of the transaction."""


@query
def activate_release(*, digest: str) -> None:
    """Make the release `digest` the only active one."""
