"""Recognizes a connection that was rejected at a connection limit."""

# libpq reports no SQLSTATE for a failed connection, so the server's English message is the only evidence.
_LIMIT_BY_MESSAGE = {
    "too many clients already": "the server's max_connections",
    "remaining connection slots are reserved": "the server's max_connections",
    "too many connections for database": "the database's CONNECTION LIMIT",
    "too many connections for role": "the role's CONNECTION LIMIT",
    "no more connections allowed": "the pooler's max_client_conn",
}


def describe_connection_limit(error: Exception) -> str | None:
    """Name the limit that caused `error`, if any. The result quotes nothing from `error`, so API clients may see it."""
    for message, limit in _LIMIT_BY_MESSAGE.items():
        if message in str(error):
            return f"The connection limit is reached. Raise {limit}, or close other connections."
    return None
