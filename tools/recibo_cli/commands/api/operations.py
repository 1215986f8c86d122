"""Operator commands for one or many executions: `recibo cancel`, `retry`, `move`, `signal` and `erase`."""

from typing import Annotated

import typer

from recibo_cli.parsing import filters
from recibo_cli.parsing.arguments import (
    IdempotencyKeyOption,
    ValueFileOption,
    make_id_validator,
    parse_pairs,
    read_value,
)
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo_cli.api_client.bulk_operations import (
    check_bulk_results,
    confirm_bulk_operation,
    print_results_and_exit,
)
lazy from recibo_cli.api_client.queries import is_execution_id, open_client
lazy from recibo_contracts.http import Selection

OptionalExecutionIdArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="EXECUTION",
        help="The execution's id. Omit it to use filters.",
        parser=make_id_validator(allow_execution=True),
    ),
]
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="With filters: count the matches, and change nothing.")]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask for confirmation.")]


def _resolve_target(execution_id: str | None, selection: Selection | None, dry_run: bool) -> str | Selection:
    if (target := execution_id or selection) is None or (execution_id and selection):
        raise typer.BadParameter("pass either an execution's id, or filters such as --flow and --label.")
    if dry_run and execution_id:
        raise typer.BadParameter(f"--dry-run needs filters, such as --id {execution_id}.")
    return target


def cancel_executions(
    execution_id: OptionalExecutionIdArgument = None,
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
    dry_run: DryRunFlag = False,
    skip_confirmation: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Cancel an execution, or all unfinished ones that match.

    An effect that may already have been applied still settles, and is recorded.
    """
    target = _resolve_target(
        execution_id,
        filters.build_selection(status, flow, version, conversation, label, parent, since, until, ids, waiting_for),
        dry_run,
    )
    with open_client() as client:
        if not isinstance(target, str):
            if not (skip_confirmation or dry_run):
                confirm_bulk_operation(client, target, "Cancel {}? This is irreversible.", unfinished_only=True)
            results = check_bulk_results(client, flow, client.cancel_many(target, dry_run=dry_run))
            print_results_and_exit(results, "Would cancel" if dry_run else "Cancelled", as_json)
        execution = client.cancel(target)
    message = f"Execution {target} is {execution.status}."
    if attention := execution.attention:
        message += f" One of its effects still needs attention ({attention.reason}): recibo show {target}"
    elif execution.undo == "running":
        message += f" Its effects are being undone: recibo show {target} --follow"
    print_result(execution, message, as_json)


def retry_executions(
    execution_id: OptionalExecutionIdArgument = None,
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
    dry_run: DryRunFlag = False,
    release: Annotated[
        bool, typer.Option("--release", help="Override the nondeterminism check. This may apply a second effect.")
    ] = False,
    reuse: Annotated[
        bool, typer.Option("--reuse", help="Reuse the earlier result for a repeated request, without sending it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Retry an execution, or all failed ones that match.

    Finished calls don't run again.
    """
    target = _resolve_target(
        execution_id,
        filters.build_selection(status, flow, version, conversation, label, parent, since, until, ids, waiting_for),
        dry_run,
    )
    if release and not isinstance(target, str):
        raise typer.BadParameter("--release may apply an effect twice, so it takes one execution's id.")
    if reuse and not isinstance(target, str):
        raise typer.BadParameter("--reuse may skip an intended effect, so it takes one execution's id.")
    with open_client() as client:
        if not isinstance(target, str):
            results = check_bulk_results(client, flow, client.retry_many(target, dry_run=dry_run))
            print_results_and_exit(results, "Would retry" if dry_run else "Retried", as_json)
        execution = client.retry(target, release=release, reuse=reuse)
    print_result(execution, f"Retrying. Follow it with: recibo show {target} --follow", as_json)


def move_executions(
    execution_id: OptionalExecutionIdArgument = None,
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
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Move executions to their flow's current version.

    A move that would drop a pending node is rejected.
    """
    target = _resolve_target(
        execution_id,
        filters.build_selection(status, flow, version, conversation, label, parent, since, until, ids, waiting_for),
        dry_run,
    )
    with open_client() as client:
        if not isinstance(target, str):
            results = check_bulk_results(client, flow, client.move_many(target, dry_run=dry_run))
            print_results_and_exit(results, "Would move" if dry_run else "Moved", as_json)
        execution = client.move(target)
    version_text = f"is on version {execution.version}" if execution.version else "will start on the current version"
    print_result(execution, f"Execution {target} {version_text}.", as_json)


def send_signal(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[EXECUTION] NAME [VALUE]",
            help="NAME is the name that the flow passed to wait_for. VALUE is JSON, YAML in brackets, or plain text.",
        ),
    ],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Signal all unfinished executions with this label. Repeatable."),
    ] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="With --label: only this flow's executions.")] = None,
    file: ValueFileOption = None,
    key: IdempotencyKeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a signal to an execution, or by label."""
    labels = parse_pairs(label)
    execution_id, signal_arguments = (
        ("", arguments) if labels else (make_id_validator(allow_execution=True)(arguments[0]), arguments[1:])
    )
    if not 1 <= len(signal_arguments) <= 2 or (is_execution_id(signal_arguments[0]) if labels else flow is not None):
        raise typer.BadParameter("write EXECUTION NAME [VALUE], or --label NAME=VALUE [--flow FLOW] NAME [VALUE].")
    name, payload = signal_arguments[0], read_value(signal_arguments[1] if signal_arguments[1:] else None, file)
    with open_client() as client:
        if labels:
            print_results_and_exit(
                client.signal_by_label(labels, name, payload, flow=flow, key=key), f"Sent {name!r} to", as_json
            )
        execution = client.signal(execution_id, name, payload, key=key)
    print_result(execution, f"Sent {name!r} to execution {execution_id}.", as_json)


def erase_executions(
    label: Annotated[
        list[str], typer.Option(metavar="NAME=VALUE", help="Erase executions with this label. Repeatable.")
    ],
    skip_confirmation: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove the executions with a label from every table.

    The other executions of their conversations are also removed. Running, unsettled or held executions are
    listed and retained.
    """
    selection = filters.build_selection(None, None, None, None, label, None, None, None)
    assert selection is not None
    with open_client() as client:
        if not skip_confirmation:
            confirm_bulk_operation(
                client, selection, "Erase {}, and the rest of their conversations, permanently?", unfinished_only=False
            )
        print_results_and_exit(client.erase(selection.labels), "Erased", as_json)
