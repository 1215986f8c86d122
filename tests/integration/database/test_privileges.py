"""Migrations under a role that has only the documented privileges."""

import re
from dataclasses import dataclass

import psycopg
import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore

from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER
from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import Settings
from recibo_platform.database import migrate
from tests.support.cluster import create_test_database
from tests.support.operations.roles import ROLE_PASSWORD, create_role, execute_statements
from tests.support.paths import REPOSITORY_ROOT
from tests.support.queries import ALL_QUERIES

LANGGRAPH_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "store")


@dataclass
class RoleDatabase:
    role: str
    admin_url: str
    role_url: str

    @property
    def name(self):
        return self.admin_url.rpartition("/")[2]

    @property
    def settings(self):
        return Settings(postgres_url=self.role_url, connect_timeout=0.1)

    def execute_as_admin(self, statements):
        execute_statements(self.admin_url, statements)

    def apply_documented_grants(self):
        page = (REPOSITORY_ROOT / "docs/operations/running-services.md").read_text()
        statements = re.search(r"```sql\ncreate role .*?\n(.*?)```", page, re.DOTALL)[1]
        self.execute_as_admin(statements.replace("recibo_service", self.role).replace("shop", self.name))

    async def migrate_to_format_1(self):
        """Migrate with the privileges that release 0.1.0 needed, and then revoke them."""
        self.execute_as_admin(
            f"grant create on database {self.name} to {self.role}; grant create on schema public to {self.role}"
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(migrate, "MIGRATIONS", {1: migrate.MIGRATIONS[1]})
            await migrate.migrate_database(self.settings)
        self.execute_as_admin(
            f"revoke create on database {self.name} from {self.role}; revoke create on schema public from {self.role}"
        )

    async def apply_suggested_statements(self):
        """Run the first statements that a failed migration suggests, and return them."""
        with pytest.raises(SetupError) as failure:
            await migrate.migrate_database(self.settings)
        assert ROLE_PASSWORD not in str(failure.value)
        statements = re.search(r"As an administrator, run `(.*?)`", str(failure.value))[1]
        self.execute_as_admin(statements)
        return statements

    def fetch_table_schemas(self):
        """Return the schemas in which the role's sessions find LangGraph's tables."""
        query = "select relnamespace::regnamespace::text from pg_class where oid = any(%s::text[]::regclass[])"
        with psycopg.connect(self.role_url) as connection:
            return {schema for (schema,) in connection.execute(query, (list(LANGGRAPH_TABLES),))}


@pytest.fixture
def database(postgres, tag):
    role = f"role_{tag}"
    admin_url = create_test_database(postgres.url)
    database = RoleDatabase(role, admin_url, create_role(admin_url, role))
    database.execute_as_admin("revoke create on schema public from public")  # PostgreSQL 14 grants it by default.
    yield database
    execute_statements(postgres.url, f"drop database {database.name} with (force)")
    execute_statements(postgres.url, f"drop role {role}")


async def run_langgraph_setup(url):
    async with AsyncPostgresSaver.from_conn_string(url) as saver, AsyncPostgresStore.from_conn_string(url) as store:
        await saver.setup()
        await store.setup()


def check_statement_privileges(url):
    """Plan every statement that is not a template. `explain` checks the privileges that the execution would need."""
    statements = [query for query in ALL_QUERIES if not re.search(rb"\{[a-z_]+\}", query.text)]
    assert statements
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            result = connection.pgconn.exec_params(
                b"explain " + statement.text, [None] * len(statement.parameter_names)
            )
            assert result.status == psycopg.pq.ExecStatus.TUPLES_OK, result.error_message


async def test_the_documented_grants_are_enough_for_a_new_database(database):
    database.execute_as_admin(
        f"revoke all on database {database.name} from public; revoke all on schema public from public"
    )
    with pytest.raises(SetupError, match="grant connect on database"):
        await migrate.migrate_database(database.settings)
    database.apply_documented_grants()
    async with migrate.open_database(database.settings) as pool:
        assert await pool.is_reachable()
    await run_langgraph_setup(database.role_url)
    assert database.fetch_table_schemas() == {"recibo"}
    check_statement_privileges(database.role_url)


async def test_an_upgrade_needs_only_the_schema_recibo_langgraph_and_moves_no_table(database):
    await database.migrate_to_format_1()
    assert (
        await database.apply_suggested_statements() == f"create schema recibo_langgraph authorization {database.role};"
    )
    assert 2 in await migrate.migrate_database(database.settings)
    assert database.fetch_table_schemas() == {"public"}
    check_statement_privileges(database.role_url)


async def test_each_missing_privilege_is_reported_with_the_statement_that_grants_it(database):
    database.execute_as_admin("create schema recibo")
    statements = await database.apply_suggested_statements()
    assert f"grant usage, create on schema recibo to {database.role};" in statements
    assert f"create schema recibo_langgraph authorization {database.role};" in statements
    assert "set search_path = recibo" in await database.apply_suggested_statements()
    assert await migrate.migrate_database(database.settings) == sorted(migrate.MIGRATIONS)


async def test_the_tables_of_another_checkpointer_are_shared_and_never_shadowed(database):
    await run_langgraph_setup(database.admin_url)
    database.execute_as_admin(
        f"grant select on checkpoints to {database.role}; alter role {database.role} set search_path = recibo, public"
    )
    assert "create schema recibo " in await database.apply_suggested_statements()
    assert await database.apply_suggested_statements() == f"grant usage, create on schema public to {database.role};"
    assert await migrate.migrate_database(database.settings) == sorted(migrate.MIGRATIONS)
    assert database.fetch_table_schemas() == {"public"}
    check_statement_privileges(database.role_url)


async def test_a_role_that_does_not_own_the_tables_is_told_their_owner(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "MIGRATIONS", {1: migrate.MIGRATIONS[1]})
        await migrate.migrate_database(Settings(postgres_url=database.admin_url))
    with pytest.raises(SetupError, match=f"Connect as the role {ADMIN_USER}, which owns"):
        await migrate.migrate_database(database.settings)


async def test_the_setup_of_langgraph_under_a_role_named_recibo_shadows_no_table(postgres):
    assert ADMIN_USER == "recibo"
    url = create_test_database(postgres.url)
    database = RoleDatabase(ADMIN_USER, url, url)
    await migrate.migrate_database(database.settings)
    await run_langgraph_setup(database.role_url)
    assert database.fetch_table_schemas() == {"public"}
