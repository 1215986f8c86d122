"""`recibo init`."""

import shlex
import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo.langchain._project_config import LangGraphProject, read_project
lazy from recibo_cli.commands.langgraph_import import import_langgraph_project
lazy from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE
lazy from recibo_contracts.errors import Conflict, UsageError

EXAMPLE_PATH = Path("examples/merchant_review")
# Any other file in a checkout's example directory is an artifact of running the example.
TEMPLATE_SUFFIXES = (".py", ".yaml", ".json", ".md", "Dockerfile", ".dockerignore")
# The workspace runs without these files, so an existing file with one of these names is not a conflict.
OPTIONAL_FILES = ("README.md", "Dockerfile", ".dockerignore", "values.yaml")
NEXT_STEPS = (
    ("recibo dev", "the mesh"),
    ("python3 payments_service.py", "in a second terminal: the system that the effect changes"),
    ("recibo run merchant-review risky.json", "in a third"),
)


def get_example_directory() -> Path:
    """Return the example's directory: inside the package if it was installed from a wheel, else in the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / EXAMPLE_PATH if (package / EXAMPLE_PATH).is_dir() else package.parents[1] / EXAMPLE_PATH


def copy_example(directory: Path) -> list[str]:
    """Copy the example's files to `directory` and return their names. Write nothing if a required file exists."""
    sources = sorted(path for path in get_example_directory().iterdir() if path.name.endswith(TEMPLATE_SUFFIXES))
    try:
        existing_names = [
            path.name for path in sources if (directory / path.name).exists() or (directory / path.name).is_symlink()
        ]
        if conflicts := [name for name in existing_names if name not in OPTIONAL_FILES]:
            raise Conflict(
                f"{directory.resolve()} already has {', '.join(conflicts)}, so nothing was written. "
                "Specify a new directory: `recibo init FOLDER`."
            )
        directory.mkdir(parents=True, exist_ok=True)
        return [
            shutil.copyfile(path, directory / path.name).name for path in sources if path.name not in existing_names
        ]
    except OSError as error:
        raise UsageError(
            f"Can't write a workspace in {directory}: {error.strerror}. Specify another directory."
        ) from None


def create_workspace(
    directory: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The workspace directory. Created if missing.")
    ] = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Create a workspace for the graphs in the directory's langgraph.json, or else the merchant review example."""
    if project := read_project(directory):
        _create_project_workspace(directory, project, as_json)
        return
    file_names = copy_example(directory)
    if as_json:
        print_json({"folder": str(directory.resolve()), "files": file_names})
        return
    typer.echo(f"Wrote {len(file_names)} files in {directory.resolve()}. Next:\n")
    _print_steps(directory, NEXT_STEPS)


def _create_project_workspace(directory: Path, project: LangGraphProject, as_json: bool) -> None:
    import_result = import_langgraph_project(root := directory.resolve(), project)
    if as_json:
        print_json({"folder": str(root), "files": [WORKSPACE_FILE], **asdict(import_result)})
        return
    for name, reason in import_result.refused.items():
        typer.echo(f"Left out {name!r}: {reason}")
    for warning in import_result.warnings:
        typer.echo(f"Note: {warning}")
    typer.echo(f"Wrote {root / WORKSPACE_FILE}, with these flows: {', '.join(import_result.flows)}. Next:\n")
    run_command = f"recibo run {next(iter(import_result.flows))} input.json"
    _print_steps(directory, (NEXT_STEPS[0], (f"{run_command} ", "in a second terminal, with the graph's input")))


def _print_steps(directory: Path, steps: Iterable[tuple[str, str]]) -> None:
    if directory.resolve() != Path.cwd():
        typer.echo(f"  cd {shlex.quote(str(directory))}")
    for command, comment in steps:
        typer.echo(f"  {command:<39}# {comment}")
