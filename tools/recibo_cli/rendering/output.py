"""The output functions, exit codes and `--json` flag that all commands share."""

import json
from typing import Annotated

import typer
lazy from pydantic import BaseModel

ERROR_PREFIX = "Error: "
SETUP_EXIT_CODE = 2
ATTENTION_EXIT_CODE = 3
INTERRUPTED_EXIT_CODE = 130

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_result(result: BaseModel, message: str, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        typer.echo(message)


def print_error(message: str) -> None:
    typer.echo(typer.style(ERROR_PREFIX, fg="red", bold=True) + message, err=True)
