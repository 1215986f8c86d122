"""`recibo flows` and `recibo schedules`."""

from typing import Annotated

import typer

from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_cli.rendering.tables import format_next_firing, print_flows, print_page, print_schedules


def list_flows(as_json: JsonFlag = False) -> None:
    """List the flows' versions, and their unfinished executions."""
    with open_client() as client:
        print_page(client.flows(), print_flows, "flows", as_json)


def manage_schedules(
    pause: Annotated[
        str | None, typer.Option(metavar="NAME", help="Skip this schedule's firings until it resumes.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="NAME", help="Resume this paused schedule.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the schedules, or pause or resume one."""
    if pause is not None and resume is not None:
        raise typer.BadParameter("pass --pause or --resume, not both.")
    with open_client() as client:
        if pause is not None:
            message = f"Paused '{pause}'. Its firings are dropped until: recibo schedules --resume {pause}"
            print_result(client.pause_schedule(pause), message, as_json)
        elif resume is not None:
            schedule = client.resume_schedule(resume)
            print_result(schedule, f"Resumed '{resume}'. Next: {format_next_firing(schedule)}.", as_json)
        else:
            print_page(client.schedules(), print_schedules, "schedules", as_json)
