"""`recibo calls` and `recibo cost`."""

import sys
from datetime import date, datetime
from typing import Annotated, Literal

import typer

from recibo_cli.parsing import filters
from recibo_cli.parsing.arguments import make_id_validator, parse_pairs
from recibo_cli.parsing.times import parse_timestamp_or_age
from recibo_cli.rendering.output import JsonFlag, print_json, print_result
lazy from recibo.client import CallFilters
lazy from recibo_cli.api_client.queries import iterate_all_items, open_client
lazy from recibo_cli.api_client.search import fetch_full_page
lazy from recibo_cli.rendering.exports import print_records
lazy from recibo_cli.rendering.model_requests import format_cost
lazy from recibo_cli.rendering.tables import print_call_summaries, print_cost_groups, print_page
lazy from recibo_contracts.http.search import Cost

# Importing these types from the contracts would load Pydantic for `--help`. mypy checks the copies against them.
CallStateName = Literal["pending", "running", "in_doubt", "completed", "failed", "cancelled"]
FormatOption = Annotated[
    Literal["jsonl", "csv"] | None, typer.Option("--format", help="Print every item as JSON Lines or CSV.")
]
TenantOption = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant's executions.")]
_GROUPINGS = ("flow", "capability", "engine", "tenant", "day")


def check_one_format(export_format: str | None, as_json: bool) -> None:
    if export_format and as_json:
        raise typer.BadParameter("pass either --format or --json.")


def list_calls(
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only the calls of this effect or capability.")
    ] = None,
    effects: Annotated[bool, typer.Option("--effects", help="Only the calls of effects.")] = False,
    state: Annotated[CallStateName | None, typer.Option(help="Only calls in this state.")] = None,
    since: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME",
            help="Only calls opened since TIME: ISO 8601, or an age such as 2h.",
            parser=parse_timestamp_or_age,
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(metavar="TIME", help="Only calls opened before TIME.", parser=parse_timestamp_or_age),
    ] = None,
    label: filters.LabelsOption = None,
    tenant: TenantOption = None,
    business_key: Annotated[str | None, typer.Option(metavar="KEY", help="Only effects with this key.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Only calls that send this key to their target.")
    ] = None,
    approver: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only calls that this user approved or rejected.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=1000, metavar="N", help="The page size. Default: 20.")] = None,
    cursor: Annotated[str | None, typer.Option(help="The pagination cursor from the previous page.")] = None,
    export_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List or export calls across executions."""
    check_one_format(export_format, as_json)
    filters.check_time_range(since, until)
    if export_format and (limit or cursor):
        raise typer.BadParameter("--format prints every match, so it takes no --limit or --cursor.")
    call_filters = CallFilters(
        name=name,
        kind="effect" if effects else None,
        state=state,
        since=since,
        until=until,
        labels=parse_pairs(label),
        tenant=tenant,
        business_key=business_key,
        idempotency_key=idempotency_key,
        approver=approver,
    )
    with open_client() as client:
        if export_format:
            sys.stdout.buffer.writelines(client.export_calls(export_format, **call_filters))
        else:
            print_page(
                fetch_full_page(client, call_filters, limit or 20, cursor), print_call_summaries, "calls", as_json
            )


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a day such as 2027-01-31. Costs are summed by day, in UTC."
        ) from None


def show_cost(
    execution_id: Annotated[
        str | None,
        typer.Argument(
            metavar="EXECUTION",
            help="An execution, whose cost includes its children's. Omit it to sum many executions.",
            parser=make_id_validator(allow_execution=True),
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="GROUPING", help="flow (the default), capability, engine, tenant, day or label:NAME."),
    ] = None,
    flow: filters.FlowOption = None,
    label: Annotated[str | None, typer.Option(metavar="NAME=VALUE", help="Only executions with this label.")] = None,
    tenant: TenantOption = None,
    since: Annotated[date | None, typer.Option(metavar="DAY", help="The first day, in UTC.", parser=_parse_day)] = None,
    until: Annotated[
        date | None, typer.Option(metavar="DAY", help="The day after the last one.", parser=_parse_day)
    ] = None,
    export_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Sum the tokens and the money of model requests."""
    check_one_format(export_format, as_json)
    filters.check_time_range(since, until)
    if execution_id and any((by, flow, label, tenant, since, until, export_format)):
        raise typer.BadParameter("pass either an execution's id, or options such as --by and --flow.")
    grouping = "flow" if by is None else by
    if grouping not in _GROUPINGS and not (grouping.startswith("label:") and grouping != "label:"):
        raise typer.BadParameter(f"{by!r} is not {', '.join(_GROUPINGS)} or label:NAME.", param_hint="--by")
    labels = parse_pairs(None if label is None else [label])
    with open_client() as client:
        if execution_id:
            cost = client.get_execution_cost(execution_id)
            return print_result(cost, format_cost(cost), as_json)
        groups = iterate_all_items(
            lambda cursor: client.list_costs(
                grouping, flow=flow, labels=labels, tenant=tenant, since=since, until=until, limit=1000, cursor=cursor
            )
        )
        if export_format:
            print_records(("key", *Cost.model_fields), map(dict, groups), export_format)
        elif as_json:
            print_json({"items": [group.model_dump(mode="json") for group in groups], "next": None})
        else:
            print_cost_groups(grouping, list(groups))
    return None
