"""`recibo inbox` and `recibo decisions`: what waits for the caller, and what became of the caller's decisions."""

from typing import Annotated, Literal

import typer

from recibo_cli.parsing import filters
from recibo_cli.parsing.arguments import make_id_validator, parse_pairs
from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo.client import Client
lazy from recibo.errors import ApiError
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_cli.rendering import inbox as rendering
lazy from recibo_cli.rendering.tables import print_page
lazy from recibo_cli.rendering.text import TerminalConsole, format_count

LimitOption = Annotated[int, typer.Option(min=1, max=200, metavar="N", help="The maximum number of items.")]
CursorOption = Annotated[str | None, typer.Option(help="The pagination cursor from the previous page.")]


def show_inbox(
    question_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]",
            help="An approval or a question. Shows its evidence if it is open, and otherwise its outcome.",
            callback=lambda value: value and make_id_validator(allow_call=True)(value),
        ),
    ] = None,
    others: Annotated[bool, typer.Option("--others", help="List what waits for other people.")] = False,
    attention: Annotated[bool, typer.Option("--attention", help="List the executions that need attention.")] = False,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Words in the id, flow, requester, labels, input or evidence.")
    ] = None,
    flow: filters.FlowOption = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only this effect's approvals.")] = None,
    kind: Annotated[Literal["approval", "question"] | None, typer.Option(help="Only items of this kind.")] = None,
    label: filters.LabelsOption = None,
    sort: Annotated[Literal["oldest", "newest", "expiry"], typer.Option(help="What comes first.")] = "oldest",
    limit: LimitOption = 20,
    cursor: CursorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the approvals and questions that wait for you."""
    has_question_options = bool(others or flow or name or kind or label or sort != "oldest")
    if question_id and (has_question_options or attention or search or cursor):
        raise typer.BadParameter("ID can't be combined with the options of a list.")
    if attention and has_question_options:
        raise typer.BadParameter("--attention can be combined only with --search, --limit and --cursor.")
    with open_client() as client:
        if question_id:
            return _show_question(client, question_id, as_json)
        if attention:
            page = client.list_attention_items(search=search, limit=limit, cursor=cursor)
            print_page(page, rendering.print_attention_items, "executions that need attention", as_json)
            unsearched_count = page.unsearched_count
            summary = f"{format_count(page.total, 'execution')} in total."
        else:
            inbox = client.get_inbox(
                waiting_for="others" if others else "me",
                search=search,
                flow=flow,
                name=name,
                kind=kind,
                labels=parse_pairs(label),
                sort=sort,
                limit=limit,
                cursor=cursor,
            )
            print_page(inbox, rendering.print_inbox_items, "matching approvals or questions", as_json)
            unsearched_count = inbox.unsearched_count
            summary = f"Waiting for you: {inbox.counts['me']:,}. Waiting for others: {inbox.counts['others']:,}."
    if unsearched_count:
        summary += f" The input or evidence of {format_count(unsearched_count, 'other item')} can't be decrypted."
    if not as_json:
        TerminalConsole().print(summary)
    return None


def _show_question(client: Client, question_id: str, as_json: bool) -> None:
    try:
        question = client.get_question(question_id)
    except ApiError as error:
        if error.status != 404:
            raise
        outcome = client.get_outcome(question_id)
        return print_json(outcome.model_dump(mode="json")) if as_json else rendering.print_outcome(outcome)
    return print_json(question.model_dump(mode="json")) if as_json else rendering.print_question(question)


def list_decisions(limit: LimitOption = 20, cursor: CursorOption = None, as_json: JsonFlag = False) -> None:
    """List your votes and answers, with their outcomes."""
    with open_client() as client:
        print_page(client.list_decisions(limit=limit, cursor=cursor), rendering.print_decisions, "decisions", as_json)
