"""`recibo ls`, `show`, `conversation` and `fork`."""

from typing import Annotated

import typer

from recibo_cli.parsing import filters
from recibo_cli.parsing.arguments import ExecutionIdArgument, IdempotencyKeyOption, make_id_validator, parse_pairs
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli.api_client.execution_follower import follow_execution
lazy from recibo_cli.api_client.execution_report import print_call_report, print_execution_report, print_steps_report
lazy from recibo_cli.api_client.queries import (
    FOLLOW_RETRY_SECONDS,
    fetch_all_pages,
    is_call_id,
    list_matching_executions,
    open_client,
    raise_if_unknown_flow,
)
lazy from recibo_cli.parsing.documents import parse_argument, read_document
lazy from recibo_cli.rendering.tables import (
    print_checkpoints,
    print_dead_letters,
    print_executions,
    print_page,
    print_questions,
)
lazy from recibo_cli.rendering.text import format_json
lazy from recibo_contracts.http import Checkpoint, Execution, Page
lazy from recibo_contracts.ids import get_execution_id


def list_executions(
    status: filters.StatusOption = None,
    flow: filters.FlowOption = None,
    version: filters.VersionOption = None,
    conversation: filters.ConversationOption = None,
    label: filters.LabelsOption = None,
    parent: filters.ParentOption = None,
    since: filters.SinceOption = None,
    until: filters.UntilOption = None,
    ids: filters.IdsOption = None,
    waiting_for: filters.WaitingForOption = None,
    questions: Annotated[bool, typer.Option("--questions", help="List open approvals and questions.")] = False,
    set_aside: Annotated[bool, typer.Option("--set-aside", help="List dead letters: rejected messages.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The maximum number of items.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="The pagination cursor from the previous page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List executions, newest first, or open questions."""
    selection = filters.build_selection(
        status, flow, version, conversation, label, parent, since, until, ids, waiting_for
    )
    if questions + set_aside + bool(selection) > 1:
        raise typer.BadParameter("--questions, --set-aside and execution filters are mutually exclusive.")
    with open_client() as client:
        if questions:
            print_page(client.questions(limit=limit, cursor=cursor), print_questions, "open questions", as_json)
        elif set_aside:
            print_page(client.set_aside(limit=limit, cursor=cursor), print_dead_letters, "messages set aside", as_json)
        else:
            if not ((page := list_matching_executions(client, selection, limit, cursor)).items or cursor):
                raise_if_unknown_flow(client, flow)
            print_page(page, print_executions, "executions", as_json)


def show_execution(
    target_id: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="An execution's id, or a call's id to print its full receipt.",
            callback=make_id_validator(allow_execution=True, allow_call=True),
        ),
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow the execution as `run` does.")] = False,
    stream: Annotated[bool, typer.Option("--stream", help="Follow the execution as `run --stream` does.")] = False,
    steps: Annotated[bool, typer.Option("--steps", help="List every step with its changes, and nothing else.")] = False,
    step: Annotated[int | None, typer.Option(metavar="N", min=0, help="Print the whole state after step N.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an execution's timeline, steps, receipts, tracebacks and next step."""
    if steps or step is not None:
        if follow or stream or is_call_id(target_id) or (steps and step is not None):
            raise typer.BadParameter("--steps and --step take an execution's id, and no other option but --json.")
        with open_client() as client:
            print_steps_report(client, target_id, step, as_json)
        return
    if follow or stream:
        with open_client(FOLLOW_RETRY_SECONDS) as client:
            follow_execution(
                get_execution_id(target_id),
                as_json=as_json,
                frames=client.watch(get_execution_id(target_id)) if stream else None,
            )
        return
    with open_client() as client:
        (print_call_report if is_call_id(target_id) else print_execution_report)(client, target_id, as_json)


def show_conversation(
    conversation_id: Annotated[str, typer.Argument(metavar="ID", help="The conversation's id.")],
    at: Annotated[
        str | None, typer.Option(metavar="EXECUTION", help="Show the state at the end of this execution.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="The maximum number of executions.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="The pagination cursor from the previous page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a conversation's executions and its state."""
    with open_client() as client:
        result = client.conversation(conversation_id, at=at, limit=limit, cursor=cursor)
    if not as_json:
        history_page = Page[Execution](items=list(result.history.items), next=result.history.next)
        print_page(history_page, print_executions, "executions", as_json)
    print_result(result, f"\n{format_json(result.state)}", as_json)


def fork_execution(
    execution_id: ExecutionIdArgument,
    checkpoint: Annotated[
        str | None, typer.Argument(metavar="CHECKPOINT", help="The checkpoint to start from. Omit it to list them.")
    ] = None,
    input_file: Annotated[
        str | None,
        typer.Option("--input", metavar="FILE", help="Run from the start with this input, in JSON or YAML."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Update the checkpoint's state, through its reducers. Repeatable."),
    ] = None,
    repeat_effects: Annotated[
        bool, typer.Option("--repeat-effects", help="Apply effects again, even if they were already applied.")
    ] = False,
    key: IdempotencyKeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a new execution from another's checkpoint.

    The fork repeats no effect unless --repeat-effects is set.
    """
    lists_checkpoints = checkpoint is None and input_file is None
    if lists_checkpoints and (repeat_effects or state or key is not None):
        raise typer.BadParameter(f"name the checkpoint to start from. `recibo fork {execution_id}` lists them.")
    input = None if input_file is None else read_document(input_file)
    update = {field: parse_argument(text) for field, text in parse_pairs(state, "--state").items()}
    with open_client() as client:
        if lists_checkpoints:
            checkpoints = fetch_all_pages(lambda cursor: client.checkpoints(execution_id, cursor=cursor))
            print_page(Page[Checkpoint](items=checkpoints), print_checkpoints, "checkpoints", as_json)
            return
        forked_execution = client.fork(
            execution_id, checkpoint, input=input, state=update, repeat_effects=repeat_effects, key=key
        )
    print_result(
        forked_execution, f"Forked. Follow it with: recibo show {forked_execution.execution_id} --follow", as_json
    )
