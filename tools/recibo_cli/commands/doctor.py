"""`recibo doctor`."""

from typing import Annotated

import typer

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_cli.doctor.health_checks import run_checks
lazy from recibo_cli.rendering.text import escape_text

_STATUS_SYMBOLS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red")}


def run_diagnostics(
    imports: Annotated[bool, typer.Option(help="Import every graph and handler, to verify that they load.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Check the workspace, the servers, and which executions a deploy would block.

    Before a deploy, run it in the new code's directory against the running mesh's database. It reads the RECIBO_*
    variables, or else uses the running `recibo dev`. It changes nothing, and exits with 1 if a check fails.
    """
    results = run_checks(imports)
    is_healthy = all(result.verdict != "failed" for result in results)
    if as_json:
        print_json({"ok": is_healthy, "checks": [result._asdict() for result in results]})
    else:
        width = max(len(result.check) for result in results)
        for check, verdict, detail, _ in results:
            symbol, colour = _STATUS_SYMBOLS[verdict]
            typer.echo(f"{typer.style(symbol, fg=colour, bold=True)} {check:{width}}  {escape_text(detail)}")
    raise typer.Exit(0 if is_healthy else 1)
