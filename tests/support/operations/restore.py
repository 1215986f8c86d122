"""Helpers for the tests that restore PostgreSQL from a backup while the services run."""

import psycopg

from tests.support.cluster import CORE_SERVICES, create_test_database
from tests.support.effects.helpers import wait_for_matching_call
from tests.support.operations.helpers import run_postgres_tool
from tests.support.probes import fetch_probe_status
from tests.support.waiting import wait_until


def create_backup(mesh):
    return run_postgres_tool("pg_dump", "--format=custom", mesh.postgres_url)


def restore_backup(mesh, server, backup):
    """Restore `backup` into a new database, then drop the old database and give the new one its name."""
    copy_url = create_test_database(server.url)
    run_postgres_tool("pg_restore", "--dbname", copy_url, input=backup)
    old_name, new_name = (url.rpartition("/")[2] for url in (mesh.postgres_url, copy_url))
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"drop database {old_name} with (force)")
        connection.execute(f"alter database {new_name} rename to {old_name}")


def wait_until_reconnected(mesh):
    wait_until(lambda: all(fetch_probe_status(mesh.get_replica(name), "/readyz") == 200 for name in CORE_SERVICES))


def wait_for_in_doubt_call(mesh, execution_id):
    call = wait_for_matching_call(mesh, execution_id, state="in_doubt")
    assert [attempt.category for attempt in call.history if not attempt.cleared_by and not attempt.lookup] == [
        "restored"
    ]
    return call
