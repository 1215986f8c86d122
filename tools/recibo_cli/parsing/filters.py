"""The filter options that select the executions on which a command operates."""

from datetime import date, datetime
from typing import Annotated, Literal

import typer
lazy from pydantic import ValidationError

from recibo_cli.parsing.arguments import make_id_validator, parse_pairs
from recibo_cli.parsing.times import parse_timestamp_or_age
lazy from recibo_contracts.errors import describe_error
lazy from recibo_contracts.http import Selection

_EXECUTION_ID_LENGTH = 28

# Importing `recibo_contracts.http.Status` would load Pydantic for `--help`. mypy checks this copy against it.
StatusName = Literal["queued", "running", "waiting", "needs_attention", "completed", "failed", "cancelled"]

StatusOption = Annotated[StatusName | None, typer.Option("--status", help="Only executions with this status.")]
FlowOption = Annotated[str | None, typer.Option("--flow", metavar="NAME", help="Only this flow's executions.")]
VersionOption = Annotated[
    str | None, typer.Option("--version", metavar="VERSION", help="Only executions on this version.")
]
ConversationOption = Annotated[
    str | None, typer.Option("--conversation", metavar="ID", help="Only this conversation's executions.")
]
LabelsOption = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="Only executions with this label. Repeatable.")
]
ParentOption = Annotated[
    str | None,
    typer.Option(
        "--parent", metavar="ID", help="Only this execution's children.", parser=make_id_validator(allow_execution=True)
    ),
]
IdsOption = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="ID", help="Only the execution with this id, or short id. Repeatable for whole ids."),
]
WaitingForOption = Annotated[
    str | None,
    typer.Option("--waiting-for", metavar="NAME", help="Only executions that wait for this specialist or effect."),
]
SinceOption = Annotated[
    datetime | None,
    typer.Option(
        "--since",
        metavar="TIME",
        help="Only executions accepted since TIME: ISO 8601, or an age such as 2h.",
        parser=parse_timestamp_or_age,
    ),
]
UntilOption = Annotated[
    datetime | None,
    typer.Option(
        "--until", metavar="TIME", help="Only executions accepted before TIME.", parser=parse_timestamp_or_age
    ),
]


def check_time_range(since: date | None, until: date | None) -> None:
    if since and until and since >= until:
        raise typer.BadParameter("--since must be earlier than --until.")


def build_selection(
    status: StatusOption,
    flow: FlowOption,
    version: VersionOption,
    conversation: ConversationOption,
    labels: LabelsOption,
    parent: ParentOption,
    since: SinceOption,
    until: UntilOption,
    ids: IdsOption = None,
    waiting_for: WaitingForOption = None,
) -> Selection | None:
    """Return the selection that the filter options describe, or None if no filter is set.

    An empty value, such as an unset shell variable produces, is rejected so that it cannot widen the selection.
    """
    check_time_range(since, until)
    short_id = ids[0].lstrip("….") if ids and len(ids) == 1 and len(ids[0]) < _EXECUTION_ID_LENGTH else None
    try:
        selection = Selection(
            status=status,
            flow=flow,
            version=version,
            conversation_id=conversation,
            labels=parse_pairs(labels),
            parent_id=parent,
            since=since,
            until=until,
            ids=ids if ids and short_id is None else None,
            short_id=short_id,
            waiting_for=waiting_for,
        )
    except ValidationError as error:
        raise typer.BadParameter(describe_error(error)) from None
    return None if selection == Selection() else selection
