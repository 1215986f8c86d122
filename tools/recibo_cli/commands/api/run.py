"""`recibo run`."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from recibo_cli.parsing.arguments import IdempotencyKeyOption, OnBehalfOfOption, parse_pairs
from recibo_cli.parsing.times import parse_duration_option, parse_timestamp
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli.api_client.execution_follower import follow_execution
lazy from recibo_cli.api_client.queries import FOLLOW_RETRY_SECONDS, open_client
lazy from recibo_cli.batch.runner import run_batch
lazy from recibo_cli.parsing.documents import parse_argument, read_document, read_piped_document
lazy from recibo_contracts.http import Frame

BATCH_PRIORITY = -10


def run_flow(
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="The flow's name in recibo.yaml.")],
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="The input, in JSON or YAML. Default: standard input, or else {}."),
    ] = None,
    batch_file: Annotated[
        str | None,
        typer.Option(
            "--each", metavar="FILE", help="Start one execution for each JSON line that has not been started."
        ),
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --each: start a separate batch, labelled batch=NAME.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Continue this conversation.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Add a label. Repeatable.")] = None,
    key: IdempotencyKeyOption = None,
    priority: Annotated[
        int | None,
        typer.Option(metavar="N", help=f"-100 to 100; higher runs first. Default: 0, or {BATCH_PRIORITY} with --each."),
    ] = None,
    delay: Annotated[
        float | None,
        typer.Option(metavar="DURATION", help="Start after this delay, such as 15m.", parser=parse_duration_option),
    ] = None,
    at: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME", help="Start at this ISO 8601 time; local if it has no offset.", parser=parse_timestamp
        ),
    ] = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            metavar="DURATION",
            help="Cancel the execution this long after its earliest start time.",
            parser=parse_duration_option,
        ),
    ] = None,
    on_behalf_of: OnBehalfOfOption = None,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="Fields of the graph's context. Requires the role integration.")
    ] = None,
    if_busy: Annotated[
        Literal["queue", "reject", "cancel"],
        typer.Option(help="The action if the conversation has unfinished executions."),
    ] = "queue",
    stream: Annotated[
        bool, typer.Option("--stream", help="Stream the models' tokens. With --json, print one frame per line.")
    ] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once the execution is accepted.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a flow and print its output, or run a batch.

    Progress goes to standard error. Exits with 0 if the execution completed, 1 if it failed, was cancelled or was
    rejected, and 3 if it needs attention.
    """
    labels = parse_pairs(label)
    context_fields = None if context is None else parse_argument(context, expects_text=False)
    if context is not None and not isinstance(context_fields, dict):
        raise typer.BadParameter('expected an object, such as {"plan": "gold"}.', param_hint="--context")
    if delay is not None and at is not None:
        raise typer.BadParameter("pass --delay or --at, not both.")
    if batch_file is not None:
        if (file, conversation, key) != (None, None, None):
            raise typer.BadParameter("with --each, every line has its own input, key and conversation.")
        if stream or if_busy != "queue":
            raise typer.BadParameter("--stream and --if-busy are for one execution, not for --each.")
        if "batch" in labels:
            raise typer.BadParameter("name a batch with --batch, which sets that label.")
        options = {
            "labels": labels if batch is None else labels | {"batch": batch},
            "priority": BATCH_PRIORITY if priority is None else priority,
            "delay": delay,
            "start_at": at,
            "deadline": deadline,
            "on_behalf_of": on_behalf_of,
            "context": context_fields or {},
        }
        raise typer.Exit(run_batch(flow, batch_file, batch, options, wait=not no_wait, as_json=as_json))
    if batch is not None:
        raise typer.BadParameter("--batch requires --each FILE.")
    input = read_piped_document({}) if file is None else read_document(file)
    start_options: dict[str, Any] = {
        "conversation_id": conversation,
        "labels": labels,
        "key": key,
        "priority": priority or 0,
    }
    start_options |= {"deadline": deadline, "on_behalf_of": on_behalf_of, "context": context_fields, "if_busy": if_busy}
    with open_client(FOLLOW_RETRY_SECONDS) if stream else open_client() as client:
        frames: Iterator[Frame] | None = None
        if stream and not no_wait and delay is None and at is None:
            first_frame = next(frames := client.stream(flow, input, **start_options))
            assert first_frame.execution is not None
            execution, frames = first_frame.execution, itertools.chain([first_frame], frames)
        else:
            execution = client.start(flow, input, **start_options, delay=delay, start_at=at, stream=stream)
            frames = client.watch(execution.execution_id) if stream else None
        if no_wait:
            print_result(execution, execution.execution_id, as_json)
        else:
            typer.echo(f"{typer.style(execution.flow, bold=True)}  {execution.execution_id}", err=True)
            follow_execution(execution.execution_id, as_json=as_json, frames=frames)
