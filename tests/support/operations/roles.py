"""PostgreSQL roles that are not superusers."""

from urllib.parse import urlsplit

import psycopg

ROLE_PASSWORD = "role-password-4711"


def execute_statements(url, statements):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statements)


def create_role(database_url, role):
    """Create a role that can log in, and return its URL for the database."""
    execute_statements(database_url, f"create role {role} login password '{ROLE_PASSWORD}'")
    parts = urlsplit(database_url)
    return parts._replace(netloc=f"{role}:{ROLE_PASSWORD}@{parts.hostname}:{parts.port}").geturl()
