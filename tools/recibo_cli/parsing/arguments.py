"""Arguments and options that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer
lazy from pydantic import TypeAdapter, ValidationError

lazy from recibo_cli.parsing.documents import parse_argument, read_document
lazy from recibo_contracts import ids


def make_id_validator(*, allow_execution: bool = False, allow_call: bool = False) -> Callable[[str], str]:
    """Return a callback that validates an ID.

    The API would also reject a malformed ID, but its error message would only quote a regular expression.
    """

    def validate_id(text: str) -> str:
        for allowed, id_type in ((allow_execution, ids.ExecutionId), (allow_call, ids.CallId)):
            with suppress(ValidationError):
                if allowed:
                    return TypeAdapter[str](id_type).validate_python(text.strip())
        expected_kinds = " or ".join(["an execution"] * allow_execution + ["a call"] * allow_call)
        hint = (
            "`recibo ls` lists them, and `recibo ls --id SHORT_ID` expands a short id from the console."
            if allow_execution
            else "`recibo show EXECUTION` lists them."
        )
        raise typer.BadParameter(f"{text!r} is not the complete id of {expected_kinds}. {hint}")

    return validate_id


ExecutionIdArgument = Annotated[
    str,
    typer.Argument(metavar="EXECUTION", help="The execution's id.", callback=make_id_validator(allow_execution=True)),
]
ValueArgument = Annotated[str | None, typer.Argument(metavar="VALUE", help="JSON, YAML in brackets, or plain text.")]
ValueFileOption = Annotated[
    str | None, typer.Option("--file", metavar="FILE", help="Read the value from JSON or YAML; - is standard input.")
]
IdempotencyKeyOption = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="An idempotency key, which makes the command safe to repeat.")
]
OnBehalfOfOption = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="Act on behalf of this user. Requires the role integration.")
]


def parse_pairs(pairs: list[str] | None, option: str = "--label", *, allow_empty: bool = False) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or ():
        name, separator, value = pair.partition("=")
        if not (name and separator and (value or allow_empty)) or name in values:
            raise typer.BadParameter(f"expected NAME=VALUE with a unique name, got {pair!r}.", param_hint=option)
        values[name] = value
    return values


def read_value(value: str | None, file: str | None, *, expects_text: bool = False) -> Any:
    """Parse `value` or read `file`. Return None if both are None."""
    if value is not None and file is not None:
        raise typer.BadParameter("pass the value on the command line or with --file, not both.")
    if file is not None:
        return read_document(file)
    return None if value is None else parse_argument(value, expects_text=expects_text)
