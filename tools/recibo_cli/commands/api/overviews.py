"""`recibo conversations` and `recibo capabilities`."""

from typing import Annotated

import typer

from recibo_cli.commands.api.search import TenantOption
from recibo_cli.parsing import filters
from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_cli.rendering.tables import print_capabilities, print_conversations, print_page, print_periods


def list_conversations(
    flow: filters.FlowOption = None,
    tenant: TenantOption = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="The maximum number of items.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="The pagination cursor from the previous page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List conversations, most recently active first."""
    with open_client() as client:
        page = client.list_conversations(flow=flow, tenant=tenant, limit=limit, cursor=cursor)
    print_page(page, print_conversations, "conversations", as_json)


def show_capabilities(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this capability's history.")] = None,
    minutes: Annotated[int, typer.Option(min=1, metavar="N", help="The length of the history.")] = 60,
    as_json: JsonFlag = False,
) -> None:
    """List specialists and effects, or show one's history."""
    with open_client() as client:
        if name is None:
            print_page(client.capabilities(), print_capabilities, "capabilities", as_json)
        elif as_json:
            print_json(client.get_capability_history(name, minutes=minutes).model_dump(mode="json"))
        else:
            print_periods(client.get_capability_history(name, minutes=minutes).periods)
