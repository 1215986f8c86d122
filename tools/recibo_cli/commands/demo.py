"""`recibo demo`."""

import os
from typing import Annotated, Literal

import typer

from recibo_cli.commands.dev import install_signal_handlers
lazy from recibo_cli.commands.demo_runner import run_demo

# These variables would send the demo's rows and spans to the user's own servers.
EXCLUDED_ENV_PREFIXES = ("RECIBO_POSTGRES_URL", "RECIBO_NATS_URL", "RECIBO_REDIS_URL", "RECIBO_PORT", "OTEL_")


def start_demo(
    auto_approve: Annotated[bool, typer.Option("--yes", "-y", help="Approve without prompting.")] = False,
    specialist: Annotated[
        Literal["rules", "agno", "crewai"],
        typer.Option(help="The reviewer. Agno and CrewAI use the engines in this directory's recibo.yaml."),
    ] = "rules",
) -> None:
    """Demonstrate crash recovery on a temporary mesh."""
    install_signal_handlers()
    for name in [name for name in os.environ if name.upper().startswith(EXCLUDED_ENV_PREFIXES)]:
        del os.environ[name]

    run_demo(auto_approve=auto_approve, specialist=specialist)
