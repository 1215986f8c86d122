"""Whether the server accepts this session's writes."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class ServerModeRow(NamedTuple):
    is_read_only: bool
    is_standby: bool


@query
def get_server_mode() -> list[ServerModeRow]:
    """Return whether the session is read-only, and whether the server is a standby."""
