"""`recibo holds`: places, lists and releases legal holds."""

from typing import Annotated

import typer

from recibo_cli.parsing.arguments import make_id_validator, parse_pairs
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_cli.rendering.tables import print_holds, print_page

holds_app = typer.Typer(help="Keep executions from erasure and retention.", no_args_is_help=True)
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The hold's name, such as a case number.")]


@holds_app.command("place")
def place_hold(
    name: NameArgument,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold executions with this label. Repeatable.")
    ] = None,
    execution: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Hold this execution.", parser=make_id_validator(allow_execution=True)),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Place a legal hold on executions, with their conversations, children, forks, parents and sources."""
    if bool(label) == bool(execution):
        raise typer.BadParameter("pass either --label or --execution.")
    with open_client() as client:
        hold = client.place_hold(name, labels=parse_pairs(label), execution_id=execution)
    print_result(hold, f"Placed the hold '{name}'. To end it: recibo holds release {name}", as_json)
    if hold.has_matches is False:
        typer.echo("No stored execution has these labels, so the hold covers nothing yet. Check --label.", err=True)


@holds_app.command("list")
def list_holds(as_json: JsonFlag = False) -> None:
    """List the legal holds."""
    with open_client() as client:
        print_page(client.list_holds(), print_holds, "holds", as_json)


@holds_app.command("release")
def release_hold(name: NameArgument, as_json: JsonFlag = False) -> None:
    """Release a legal hold. Retention may then remove its executions at any time."""
    with open_client() as client:
        print_result(client.release_hold(name), f"Released the hold '{name}'.", as_json)
