"""Commands for human decisions: `recibo approve`, `reject`, `answer`, `resolve` and `release-key`."""

import sys
from typing import Annotated, Literal

import typer

from recibo_cli.parsing.arguments import (
    OnBehalfOfOption,
    ValueArgument,
    ValueFileOption,
    make_id_validator,
    parse_pairs,
    read_value,
)
from recibo_cli.rendering.output import JsonFlag, print_result
lazy from recibo.client import Client
lazy from recibo.errors import ApiError
lazy from recibo_cli.api_client.key_release import describe_next_steps
lazy from recibo_cli.api_client.queries import find_open_question, open_client
lazy from recibo_cli.parsing.documents import parse_field_value
lazy from recibo_cli.rendering.next_steps import build_question_step, print_next_step
lazy from recibo_cli.rendering.text import TerminalConsole, escape_text, format_preview
lazy from recibo_contracts.errors import Conflict
lazy from recibo_contracts.http import CallRecord, Question

QuestionIdArgument = Annotated[
    str,
    typer.Argument(
        metavar="ID",
        help="The question's id, or that of an execution with one open question.",
        callback=make_id_validator(allow_execution=True, allow_call=True),
    ),
]
CommentOption = Annotated[str | None, typer.Option("--comment", "-m", help="A reason, which is stored in the receipt.")]


def approve_effect(
    target_id: QuestionIdArgument,
    comment: CommentOption = None,
    edit: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Change an editable field, which clears earlier votes. Repeatable."),
    ] = None,
    revision: Annotated[
        int, typer.Option(min=0, metavar="N", help="The input revision that you reviewed. It must be the current one.")
    ] = 0,
    on_behalf_of: OnBehalfOfOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Approve an effect, with the exact input shown."""
    raw_edits = parse_pairs(edit, "--edit", allow_empty=True)
    with open_client() as client:
        question = find_open_approval(client, target_id)
        field_schemas = ((question and question.input_schema) or {}).get("properties", {})
        current_values = question.payload if question and isinstance(question.payload, dict) else {}
        edits = {
            name: parse_field_value(text, field_schemas.get(name, {}), current_values.get(name))
            for name, text in raw_edits.items()
        }
        try:
            call = client.approve(
                question.id if question else target_id,
                comment=comment,
                edits=edits,
                revision=revision,
                on_behalf_of=on_behalf_of,
            )
        except ApiError:
            if question and question.revision != revision:
                print_next_step(TerminalConsole(stderr=True), build_question_step(question))
            raise
    summary = (
        f"'{call.name}'{f' at revision {call.revision}' if call.revision else ''}: "
        f"{escape_text(format_preview(call.input))}"
    )
    if call.decision or not question:
        print_call_result(call, f"Approved {summary}", as_json)
    else:
        print_call_result(call, f"Approval {len(call.votes)} of {question.needed} for {summary}", as_json)


def reject_effect(
    target_id: QuestionIdArgument,
    comment: CommentOption = None,
    on_behalf_of: OnBehalfOfOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Reject an effect that awaits approval. In a terminal, it asks for a reason unless you pass --comment."""
    with open_client() as client:
        question = find_open_approval(client, target_id)
        if question and comment is None and not as_json and sys.stdin.isatty() and sys.stdout.isatty():
            comment = typer.prompt(f"Reason for rejecting '{question.name}'")
        call = client.reject(question.id if question else target_id, comment=comment, on_behalf_of=on_behalf_of)
    print_call_result(call, f"Rejected '{call.name}': {escape_text(format_preview(call.input))}", as_json)


def find_open_approval(client: Client, target_id: str) -> Question | None:
    question = find_open_question(client, target_id)
    if question and question.kind != "approval":
        raise Conflict(f"{question.id} is a question, not an approval. Use: recibo answer {question.id} VALUE")
    return question


def answer_question(
    target_id: QuestionIdArgument,
    value: ValueArgument = None,
    file: ValueFileOption = None,
    on_behalf_of: OnBehalfOfOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer a question that a flow asked."""
    if value is None and file is None:
        raise typer.BadParameter("pass the answer as VALUE or with --file.")
    with open_client() as client:
        question = find_open_question(client, target_id)
        if question and question.kind == "approval":
            raise Conflict(f"{question.id} is an approval. Use `recibo approve {question.id}`, or `recibo reject`.")
        expects_text = question is not None and question.answer_schema.get("type") == "string"
        answer = read_value(value, file, expects_text=expects_text)
        call = client.answer(question.id if question else target_id, answer, on_behalf_of=on_behalf_of)
    print_call_result(call, "Answered.", as_json)


def resolve_call(
    call_id: Annotated[
        str,
        typer.Argument(
            metavar="CALL",
            help="The id of the effect's or the undo's call.",
            callback=make_id_validator(allow_call=True),
        ),
    ],
    outcome: Annotated[
        Literal["applied", "not_applied"],
        typer.Argument(metavar="OUTCOME", help="If not applied, the effect is sent again while it has attempts left."),
    ],
    output: Annotated[
        str | None, typer.Option(metavar="VALUE", help="If applied, the result that the handler would have returned.")
    ] = None,
    file: ValueFileOption = None,
    attempts: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="The attempt count when you checked the target. Required for a second not_applied."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Record the outcome of an effect in doubt or a failed undo.

    Check the target system first: resolving an applied effect as not applied can apply it twice. For a failed undo,
    not_applied sends it again, and applied declares that you performed it manually.
    """
    if outcome == "not_applied" and (output is not None or file is not None):
        raise typer.BadParameter("an effect that was not applied has no output.")
    result = read_value(output, file)
    with open_client() as client:
        call = client.resolve(call_id, outcome, output=result, attempts=attempts)
        remaining_items = client.list_attention_items(execution_id=call.execution_id).items
    consequence = "will be sent again" if call.state == "pending" else f"is {call.state}"
    if call.undoes and call.state == "failed" and outcome == "applied":
        consequence = "counts as done by hand, and the remaining undos proceed"
    lines = [f"Resolved as {outcome.replace('_', ' ')}. '{call.name}' {consequence}."]
    lines.append(f"Its input: {escape_text(format_preview(call.input))}")
    lines += [
        f"Still unresolved: {len(item.call_ids)}. The next call is {item.call_ids[0]}."
        for item in remaining_items
        if item.call_ids
    ]
    print_call_result(call, "\n".join(lines), as_json)


def release_key(
    call_id: Annotated[
        str,
        typer.Argument(
            metavar="CALL",
            help="The id of the call that was undone, or of one that failed with key_conflict because of it.",
            callback=make_id_validator(allow_call=True),
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Release the business key of an undone effect.

    The next call with that key applies the effect again, and the target gets a new idempotency key.
    """
    with open_client() as client:
        call = client.release_key(call_id)
        next_steps = "\n".join(describe_next_steps(client, call))
    print_result(call, f"Released. '{call.name}' can be applied again under this business key.\n{next_steps}", as_json)


def print_call_result(call: CallRecord, message: str, as_json: bool) -> None:
    print_result(call, f"{message}\nFollow the execution with: recibo show {call.execution_id} --follow", as_json)
