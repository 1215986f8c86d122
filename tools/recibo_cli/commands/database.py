"""`recibo migrate`, `restored` and `rekey`: maintenance of the database at RECIBO_POSTGRES_URL."""

from typing import Annotated
lazy import asyncio

import typer
lazy from pydantic import SecretStr

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_cli.dev_server.audit_key import read_audit_key
lazy from recibo_cli.dev_server.runtime.state_files import find_status
lazy from recibo_contracts.errors import SetupError
lazy from recibo_platform.audit.database_commands import record_command_start
lazy from recibo_platform.config.settings import Settings, load_settings
lazy from recibo_platform.database import key_rotation
lazy from recibo_platform.database.migrate import migrate_database
lazy from recibo_platform.engine.restore import mark_nothing_lost, mark_restored

DevFlag = Annotated[bool, typer.Option("--dev", help="Use the database of the running `recibo dev`.")]


def load_database_settings(dev: bool) -> Settings:
    """Load the settings, with the database of `recibo dev` only if `dev` is true.

    There is no automatic fallback: if RECIBO_POSTGRES_URL were unset by mistake, the command would report success after
    changing the wrong database.
    """
    settings = load_settings()
    if not dev:
        if not settings.postgres_url:
            raise SetupError("RECIBO_POSTGRES_URL is not set. For the database of `recibo dev`, add --dev.")
        return settings
    if not (status := find_status()):
        raise SetupError("No `recibo dev` is running for this directory.")
    audit_keys = settings.audit_keys or SecretStr(read_audit_key())
    return settings.model_copy(update={"postgres_url": SecretStr(status.postgres_url), "audit_keys": audit_keys})


def apply_migrations(dev: DevFlag = False, as_json: JsonFlag = False) -> None:
    """Apply pending database migrations."""
    applied_versions = asyncio.run(migrate_database(load_database_settings(dev)))
    if as_json:
        print_json({"applied": applied_versions})
    else:
        typer.echo(
            f"Applied migrations: {', '.join(map(str, applied_versions))}."
            if applied_versions
            else "The database is up to date."
        )


def record_restore(
    nothing_lost: Annotated[
        bool, typer.Option("--nothing-lost", help="The latest copy has every commit, as after a planned move.")
    ] = False,
    dev: DevFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Record that the database was restored from a backup. Run it before the services start.

    The effects of executions that were unfinished in the backup may have been applied since. Each such effect is marked
    in doubt instead of being sent, unless its target's idempotency key or a lookup makes sending safe.
    """
    execution_count = asyncio.run((mark_nothing_lost if nothing_lost else mark_restored)(load_database_settings(dev)))
    if as_json:
        print_json({"executions": execution_count})
    elif nothing_lost:
        typer.echo(f"Executions whose effects are now sent normally: {execution_count:,}.")
    else:
        typer.echo(f"Executions whose effects are no longer sent unchecked: {execution_count:,}.")
        typer.echo("Start the services, then see: recibo ls --status needs_attention")


def reencrypt_data(dev: DevFlag = False, as_json: JsonFlag = False) -> None:
    """Re-encrypt all stored data with the first key in RECIBO_ENCRYPTION_KEYS, so that other keys can be removed."""
    settings = load_database_settings(dev)
    asyncio.run(migrate_database(settings))
    asyncio.run(record_command_start(settings, "rekey"))
    changed_count, undecryptable_count = asyncio.run(key_rotation.rotate_keys(settings))
    if as_json:
        print_json({"changed": changed_count, "damaged": undecryptable_count})
        return
    typer.echo(f"Values rewritten: {changed_count:,}. Only the first key is needed now, except to read older backups.")
    if undecryptable_count:
        typer.echo(f"Values skipped because they are damaged and no key decrypts them: {undecryptable_count:,}.")
