"""Commands for deployments: `recibo serve`, `recibo token` and `recibo nats-users`."""

from typing import Annotated
lazy import secrets

import typer
lazy from pydantic import ValidationError

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_api.main import main as serve_api
lazy from recibo_auth.main import main as serve_auth
lazy from recibo_cli.dev_server.discovery import find_workspace_file
lazy from recibo_cli.dev_server.environment import build_token_entry
lazy from recibo_contracts.errors import UsageError, describe_error
lazy from recibo_gateway.main import main as serve_gateway
lazy from recibo_ledger.main import main as serve_ledger
lazy from recibo_orchestrator.main import main as serve_orchestrator
lazy from recibo_platform.config.settings import Settings, load_settings
lazy from recibo_platform.config.workspace_loader import load_workspace
lazy from recibo_platform.messaging.nats_users import (
    build_user_permissions,
    get_password_variable,
    render_authorization_block,
)
lazy from recibo_worker.main import main as serve_worker

HostOption = Annotated[str | None, typer.Option(help="The address to listen on. Overrides RECIBO_HOST.")]
PortOption = Annotated[int | None, typer.Option(min=0, max=65535, help="The port to listen on. Overrides RECIBO_PORT.")]

serve_app = typer.Typer(help="Run one service, configured by RECIBO_* variables.", no_args_is_help=True)


def load_service_settings(host: str | None, port: int | None) -> Settings:
    overrides = {"host": host or None, "port": port}
    return load_settings().model_copy(update={name: value for name, value in overrides.items() if value is not None})


@serve_app.command("api")
def run_api(host: HostOption = None, port: PortOption = None) -> None:
    """Serve the HTTP API."""
    serve_api(load_service_settings(host, port))


@serve_app.command("orchestrator")
def run_orchestrator(host: HostOption = None, port: PortOption = None) -> None:
    """Run the workspace's flows."""
    serve_orchestrator(load_service_settings(host, port))


@serve_app.command("ledger")
def run_ledger(host: HostOption = None, port: PortOption = None) -> None:
    """Grant attempts, record results and enforce deadlines."""
    serve_ledger(load_service_settings(host, port))


@serve_app.command("gateway")
def run_gateway(host: HostOption = None, port: PortOption = None) -> None:
    """Proxy model requests, using the providers' API keys."""
    serve_gateway(load_service_settings(host, port))


@serve_app.command("auth")
def run_auth(host: HostOption = None, port: PortOption = None) -> None:
    """Run the `auth` handlers of langgraph.json for the API."""
    serve_auth(load_service_settings(host, port))


@serve_app.command("worker")
def run_worker(
    name: Annotated[str, typer.Argument(help="A specialist or an effect in recibo.yaml.")],
    host: HostOption = None,
    port: PortOption = None,
) -> None:
    """Run one specialist or one effect handler."""
    serve_worker(load_service_settings(host, port), name)


def generate_token(
    name: Annotated[str, typer.Argument(help="The token's principal. Receipts record this name.")],
    roles: Annotated[
        list[str],
        typer.Option(
            "--role",
            help="viewer, auditor, starter, operator, an approval's role, or '*' for all. "
            "ROLE:FLOW limits a role to one flow. Repeatable.",
        ),
    ],
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Limit the token to this tenant's data.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Generate an API token and its entry for RECIBO_API_TOKENS.

    A starter can read only the executions that it started. Add the role viewer to read or signal other callers'
    executions.
    """
    for role in roles:
        if not role or not role.isprintable() or role != role.strip() or "," in role:
            raise UsageError(f"{role!r} is not a role. Give each on its own, as in `--role viewer --role starter`.")
        if role.startswith("*:") or role.endswith((":", ":*")):
            raise UsageError(f"{role!r} is not a grant. Name both the role and the flow, as in `--role viewer:refund`.")
    secret = secrets.token_hex(32)
    try:
        entry = build_token_entry(name, secret, tuple(dict.fromkeys(roles)), tenant)
    except ValidationError as error:
        raise UsageError(f"Can't generate the token: {describe_error(error)}") from None
    if as_json:
        print_json({"token": secret, "entry": entry.model_dump()})
    else:
        typer.echo(f"The token. It is stored nowhere, so copy it now:\n  {secret}\n")
        typer.echo(f"Its entry. Add it to the JSON list in the API's RECIBO_API_TOKENS:\n  {entry.model_dump_json()}")


def print_nats_users(as_json: JsonFlag = False) -> None:
    """Print the workspace's users and permissions, for a NATS server of your own to include.

    Each password refers to an environment variable of the server.
    """
    users = build_user_permissions(load_workspace(find_workspace_file()))
    if as_json:
        print_json({user: {"variable": get_password_variable(user), "permissions": users[user]} for user in users})
    else:
        typer.echo(render_authorization_block(users, lambda user: f"${get_password_variable(user)}"), nl=False)
