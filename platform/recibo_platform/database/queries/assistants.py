"""The assistants of the Agent Server API."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


class AssistantRow(NamedTuple):
    assistant_id: str
    graph_id: str
    name: str
    description: str | None
    metadata: str
    settings: bytes | None
    """A JSON object with `config` and `context`."""
    version: int
    created_at: datetime
    updated_at: datetime
    created_by: str
    is_shared: bool


@query
def get_assistant(*, tenant: str, assistant_id: str) -> list[AssistantRow]:
    """Return the current version of a stored assistant."""


@query
def lock_assistant(*, tenant: str, assistant_id: str) -> None:
    """Lock an assistant until the end of the transaction."""


class InsertedAssistantRow(NamedTuple):
    version: int


@query
def insert_assistant(*, tenant: str, assistant_id: str, created_by: str, is_shared: bool) -> list[InsertedAssistantRow]:
    """Insert an assistant, unless its id exists. The same transaction must add its first version."""


@query
def add_assistant_version(
    *, tenant: str, assistant_id: str, graph_id: str, name: str, description: str | None, metadata: str, settings: bytes
) -> None:
    """Store the next version of a locked assistant, and make it the current one."""


@query
def set_assistant_version(*, version: int, tenant: str, assistant_id: str) -> None:
    """Make an existing version the current one."""


@query
def delete_assistant(*, tenant: str, assistant_id: str) -> None:
    """Delete an assistant, with its versions and its crons."""


@query
def list_assistant_versions(
    *, tenant: str, assistant_id: str, filters: list[str], version: int | None, limit: int, offset: int
) -> list[AssistantRow]:
    """Return the versions whose metadata contains each of `filters`, the latest first."""


class AssistantMatchRow(NamedTuple):
    """The columns of `AssistantRow`, and the number of matches on all pages."""

    assistant_id: str
    graph_id: str
    name: str
    description: str | None
    metadata: str
    settings: bytes | None
    version: int
    created_at: datetime
    updated_at: datetime
    created_by: str
    is_shared: bool
    total_count: int


@query
def search_assistants(
    *,
    tenant: str,
    default_metadata: str,
    default_ids: list[str],
    default_flows: list[str],
    sort_by: str,
    readable_flows: list[str],
    requester: str,
    unrestricted_flows: list[str],
    filters: list[str],
    graph_id: str | None,
    name: str,
    is_ascending: bool,
    limit: int,
    offset: int,
) -> list[AssistantMatchRow]:
    """Return a page of the stored and the default assistants. In a list of flows, `*` stands for every flow."""
