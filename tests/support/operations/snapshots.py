"""File-level snapshots of a PostgreSQL server, and a database that rejects the WAL functions."""

import shutil
import subprocess

import psycopg

# A built-in function can't be replaced, because the server resolves it by its oid. It is renamed instead.
DISABLE_WAL_FUNCTIONS_SQL = """
do $$
declare
    original record;
begin
    for original in
        select oid::regprocedure as signature, proname as name, pg_get_function_arguments(oid) as arguments,
            pg_get_function_result(oid) as result
        from pg_proc where proname ~ '^pg_(current_wal|last_wal|walfile|control)_'
    loop
        execute format('alter function %s rename to %I', original.signature, 'disabled_' || original.name);
        execute format(
            'create function pg_catalog.%I(%s) returns %s language plpgsql as %L',
            original.name, original.arguments, original.result,
            'begin raise object_not_in_prerequisite_state; end');
    end loop;
end $$
"""


def disable_wal_functions(database_url):
    """Make the WAL and control file functions of one database raise an error, even for a superuser."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(DISABLE_WAL_FUNCTIONS_SQL)


def create_snapshot(server):
    """Stop `server`, copy its data directory to `snapshot` in its directory, and start it."""
    server.stop_child()
    _replace_directory(server.data_directory, server.directory / "snapshot")
    server.start()


def restore_snapshot(server):
    """Stop `server`, replace its data directory with the latest snapshot, and start it."""
    server.stop_child()
    _replace_directory(server.directory / "snapshot", server.data_directory)
    server.start()


def _replace_directory(source, destination):
    shutil.rmtree(destination, ignore_errors=True)
    subprocess.run(["cp", "-a", source, destination], check=True)  # `shutil.copytree` does not preserve the owner.
