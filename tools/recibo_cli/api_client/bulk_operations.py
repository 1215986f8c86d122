"""Confirms an operation on many executions, and reports its results."""

import sys
from http import HTTPStatus
from typing import NoReturn

import typer

from recibo.client import Client
from recibo.errors import ApiError
from recibo_cli.api_client.queries import list_matching_executions, raise_if_unknown_flow
from recibo_cli.rendering.output import print_json
lazy from recibo_cli.rendering.text import escape_text, format_count
lazy from recibo_contracts.http import Handled, Page, Selection, Status

COUNT_LIMIT = 1000
UNFINISHED_STATUSES: tuple[Status, ...] = ("queued", "running", "waiting", "needs_attention")


def confirm_bulk_operation(
    client: Client, selection: Selection, prompt_template: str, *, unfinished_only: bool
) -> None:
    """Prompt for confirmation if standard input is a terminal, and abort if the user declines.

    The `{}` in `prompt_template` is replaced with the number of executions that match `selection`.
    """
    if sys.stdin is None or not sys.stdin.isatty():
        return
    statuses = UNFINISHED_STATUSES if unfinished_only and not selection.status else (selection.status,)
    try:
        pages = [
            list_matching_executions(client, selection.model_copy(update={"status": status}), COUNT_LIMIT)
            for status in statuses
        ]
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:  # An eraser may have no role that lists executions.
            raise
        typer.confirm(prompt_template.format("the matching executions"), abort=True, err=True)
        return
    execution_ids = {
        item.execution_id for page in pages for item in page.items if not (unfinished_only and item.ended_at)
    }
    if not execution_ids:
        raise_if_unknown_flow(client, selection.flow)
    count_text = ("more than " if any(page.next for page in pages) else "") + format_count(
        len(execution_ids), "execution"
    )
    typer.confirm(prompt_template.format(count_text), abort=True, err=True)


def check_bulk_results(client: Client, flow: str | None, results: list[Handled]) -> list[Handled]:
    """Return `results`, or raise `NotFound` if it is empty and `flow` does not exist."""
    if not results:
        raise_if_unknown_flow(client, flow)
    return results


def print_results_and_exit(results: list[Handled], past_tense_verb: str, as_json: bool) -> NoReturn:
    """Print each rejection and a summary that starts with `past_tense_verb`. Exit with 1 if there is a rejection."""
    rejections = [result for result in results if result.refused]
    if as_json:
        print_json(Page[Handled](items=results).model_dump(mode="json"))
    else:
        for result in rejections:
            typer.echo(f"{result.execution_id}  {escape_text(result.refused or '')}")
        summary = f"{past_tense_verb} {format_count(len(results) - len(rejections), 'execution')}."
        typer.echo(f"{summary} Refused: {len(rejections):,}." if rejections else summary)
    raise typer.Exit(1 if rejections else 0)
