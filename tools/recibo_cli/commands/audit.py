"""`recibo audit status`, `verify` and `export`."""

from datetime import datetime
from typing import Annotated
lazy import asyncio

import typer

from recibo_cli.commands.database import DevFlag, load_database_settings
from recibo_cli.parsing.arguments import make_id_validator
from recibo_cli.parsing.times import parse_timestamp_or_age
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli import audit_reports
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_contracts.errors import NotFound, SetupError
lazy from recibo_platform.config.settings import load_settings
lazy from recibo_platform.encryption.audit_keys import AuditKeyring, is_public_key

audit_app = typer.Typer(help="Verify and export the audit log.", no_args_is_help=True, rich_markup_mode=None)
_validate_id = make_id_validator(allow_execution=True, allow_call=True)


@audit_app.command("status")
def show_log_state(as_json: JsonFlag = False) -> None:
    """Show the log's size, its public key, and the entries that are not signed yet."""
    with open_client() as client:
        state = client.get_audit_log()
    print_result(state, audit_reports.describe_log_state(state), as_json)


@audit_app.command("verify")
def verify_log(
    evidence: Annotated[
        typer.FileBinaryRead | None,
        typer.Argument(metavar="FILE", help="Verify this output of `recibo audit export`, with no server."),
    ] = None,
    public_key: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A key to trust. Default: those of RECIBO_AUDIT_KEYS.")
    ] = None,
    heads: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="Earlier tree heads as JSON Lines, to detect a truncated log."),
    ] = None,
    dev: DevFlag = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Check the log and the ledger's rows against it. Exit with 1 if anything was altered, removed or inserted."""
    if evidence and heads:
        raise typer.BadParameter("only the database can be compared with earlier heads.", param_hint="--heads")
    if not all(map(is_public_key, public_key or ())):
        raise typer.BadParameter("expected ed25519:BASE64, as `recibo audit status` prints.", param_hint="--public-key")
    settings = load_settings() if evidence and not dev else load_database_settings(dev)
    keyring = AuditKeyring()
    keyring.load_keys(",".join(public_key) if public_key else settings.audit_keys.get_secret_value())
    if not keyring.public_keys:
        raise SetupError("There is no key to trust. Pass --public-key, or set RECIBO_AUDIT_KEYS.")
    if evidence:
        is_valid = audit_reports.verify_evidence(evidence, keyring.public_keys, as_json)
    else:
        is_valid = asyncio.run(audit_reports.verify_database(settings, keyring.public_keys, heads, as_json))
    raise typer.Exit(0 if is_valid else 1)


@audit_app.command("export")
def export_evidence(
    subject: Annotated[str | None, typer.Argument(metavar="ID", help="Only this execution or call.")] = None,
    since: Annotated[
        datetime | None, typer.Option(metavar="TIME", parser=parse_timestamp_or_age, help="The start of the period.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(metavar="TIME", parser=parse_timestamp_or_age, help="The end of the period.")
    ] = None,
) -> None:
    """Print evidence as JSON Lines: each entry with its payloads, its inclusion proof and a signed tree head."""
    subject, cursor, entry_count = None if subject is None else _validate_id(subject), None, 0
    with open_client() as client:
        while True:
            page = client.export_evidence(subject, since=since, until=until, limit=500, cursor=cursor)
            for item in page.items:
                typer.echo(item.model_dump_json().encode())
            entry_count += len(page.items)
            if not (cursor := page.next):
                break
    if subject and not entry_count:
        raise NotFound(f"The audit log has no entry for {subject}. An entry appears about a second after its commit.")
    typer.echo(f"Entries exported: {entry_count:,}.", err=True)
