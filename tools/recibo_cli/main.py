"""The `recibo` entry point: registers the subcommands, and maps errors to messages and exit codes."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated
lazy from importlib import metadata

import typer

from recibo_cli.commands import audit, database, demo, dev, doctor, graph, init, schema, serve
from recibo_cli.commands.api import (
    executions,
    flows,
    holds,
    inbox,
    operations,
    overviews,
    questions,
    reconcile,
    run,
    search,
)
from recibo_cli.rendering.output import SETUP_EXIT_CODE, print_error
lazy from recibo_contracts.errors import ReciboError, SetupError

_WORKSPACE_CODE_COMMANDS = ("demo", "init", "dev", "graph", "schema", "serve", "doctor")
"""These import the workspace's code, or start processes that do."""
_PLUGINS_VARIABLE = "PYDANTIC_DISABLE_PLUGINS"

# Plain-text help prevents `--help` from importing Rich. Plain tracebacks omit local variables, which contain secrets.
app = typer.Typer(
    help="Run LangGraph workflows across specialists, with each effect applied once.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.start_demo)
app.command("init")(init.create_workspace)
app.command("dev")(dev.run_dev_server)
app.command("status")(dev.show_status)
app.command("run")(run.run_flow)
app.command("ls")(executions.list_executions)
app.command("show")(executions.show_execution)
app.command("calls")(search.list_calls)
app.command("cost")(search.show_cost)
app.command("reconcile")(reconcile.reconcile_statement)
app.command("conversation")(executions.show_conversation)
app.command("inbox")(inbox.show_inbox)
app.command("decisions")(inbox.list_decisions)
app.command("conversations")(overviews.list_conversations)
app.command("approve")(questions.approve_effect)
app.command("reject")(questions.reject_effect)
app.command("answer")(questions.answer_question)
app.command("resolve")(questions.resolve_call)
app.command("release-key")(questions.release_key)
app.command("signal")(operations.send_signal)
app.command("cancel")(operations.cancel_executions)
app.command("retry")(operations.retry_executions)
app.command("move")(operations.move_executions)
app.command("fork")(executions.fork_execution)
app.command("erase")(operations.erase_executions)
app.add_typer(holds.holds_app, name="holds")
app.command("flows")(flows.list_flows)
app.command("capabilities")(overviews.show_capabilities)
app.command("graph")(graph.print_graph)
app.command("schema")(schema.print_schemas)
app.command("schedules")(flows.manage_schedules)
app.add_typer(serve.serve_app, name="serve")
app.add_typer(audit.audit_app, name="audit")
app.command("doctor")(doctor.run_diagnostics)
app.command("migrate")(database.apply_migrations)
app.command("restored")(database.record_restore)
app.command("rekey")(database.reencrypt_data)
app.command("token")(serve.generate_token)
app.command("nats-users")(serve.print_nats_users)


def _skip_optional_imports(ctx: typer.Context) -> None:
    """Skip HTTP/2 and Pydantic's search of every installed package for plugins, which take 10% of a short command."""
    for module_name in ("httpcore._sync.http2", "httpcore._async.http2"):
        sys.modules.setdefault(module_name, None)  # type: ignore[arg-type]
    if _PLUGINS_VARIABLE not in os.environ:
        os.environ[_PLUGINS_VARIABLE] = "1"
        ctx.call_on_close(lambda: os.environ.pop(_PLUGINS_VARIABLE, None))


def print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"recibo {metadata.version('recibo')}")
        raise typer.Exit


@app.callback()
def prepare_command(
    ctx: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    if ctx.invoked_subcommand not in _WORKSPACE_CODE_COMMANDS:
        _skip_optional_imports(ctx)


def main() -> None:
    # httpx imports its own CLI, with Click and Rich, if they are installed. That takes 20% of a short command's time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Garbage collection during imports and at exit takes another 20%. Each service sets its own threshold.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if os.getpid() == 1:  # A container's first process would otherwise ignore a SIGTERM that arrives during start-up.
        signal.signal(signal.SIGTERM, lambda signal_number, _frame: os._exit(128 + signal_number))
    try:
        app(prog_name="recibo")
    except Exception as error:
        # `except ReciboError` would resolve the lazy import, and so load Pydantic, for every SystemExit too.
        if not isinstance(error, ReciboError):
            raise
        print_error(str(error))
        sys.exit(SETUP_EXIT_CODE if isinstance(error, SetupError) else 1)
