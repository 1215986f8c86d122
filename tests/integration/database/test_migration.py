"""The migration from format 1 to format 2."""

import pytest

from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import Settings
from recibo_platform.database import migrate
from recibo_platform.database.connection import open_connection
from tests.support.cluster import create_test_database


async def create_format_1_database(postgres, monkeypatch):
    settings = Settings(postgres_url=create_test_database(postgres.url))
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "MIGRATIONS", {1: migrate.MIGRATIONS[1]})
        await migrate.migrate_database(settings)
    return settings


async def test_the_migration_escapes_each_nul_in_a_receipt(postgres, monkeypatch):
    settings = await create_format_1_database(postgres, monkeypatch)
    async with await open_connection(settings) as connection:
        await connection.execute(
            "insert into recibo.calls (id, number, name, receipt, state, input) values ('', 1, '', %s, 'failed', '')",
            [r'{"node": "\u0000\u0000 \\\u0000 \\u0000"}'],
        )
        await migrate.migrate_database(settings)
        cursor = await connection.execute("select receipt ->> 'node' from recibo.calls")
        assert await cursor.fetchall() == [(r"\x00\x00 \\x00 \u0000",)]


async def test_the_migration_is_refused_while_a_format_1_service_has_a_lease(postgres, monkeypatch):
    settings = await create_format_1_database(postgres, monkeypatch)
    async with await open_connection(settings) as connection:
        await connection.execute("insert into recibo.members values ('pay/1', '{pay}', now() + interval '1 hour')")
        with pytest.raises(SetupError, match=r"Recibo 0\.1\.0 .* Stop all of its services and workers"):
            await migrate.migrate_database(settings)
        assert await migrate.fetch_applied_versions(connection) == {1}
        await connection.execute("update recibo.members set lease_until = now()")
    assert 2 in await migrate.migrate_database(settings)
