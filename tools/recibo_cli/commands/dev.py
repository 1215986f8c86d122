"""`recibo dev` and `recibo status`."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from recibo_cli.rendering.output import JsonFlag, print_json
lazy from recibo_cli.dev_server.file_watcher import watch_workspace
lazy from recibo_cli.dev_server.log_printer import LogPrinter
lazy from recibo_cli.dev_server.mesh import DevMesh
lazy from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE, find_status
lazy from recibo_cli.dev_server.services import format_process_label, probe_readiness
lazy from recibo_contracts.errors import Unavailable


def run_dev_server(
    reload: Annotated[bool, typer.Option(help="Restart the services when code or recibo.yaml changes.")] = True,
) -> None:
    """Run this directory's workspace on local servers."""
    with suppress(KeyboardInterrupt), ExitStack() as exit_stack:
        install_signal_handlers()

        log_printer = exit_stack.enter_context(LogPrinter(reload=reload))
        mesh = DevMesh(Path.cwd(), listener=log_printer)

        def reload_mesh(paths: list[Path]) -> None:
            suffix = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            log_printer.on_notice(f"{paths[0].relative_to(mesh.workspace_directory)}{suffix} changed; reloading")
            mesh.reload()

        if reload and (mesh.workspace_directory / WORKSPACE_FILE).exists():
            exit_stack.enter_context(watch_workspace(mesh.workspace_directory, reload_mesh, log_printer.on_error))
        exit_stack.enter_context(mesh)
        exit_stack.callback(log_printer.on_notice, "stopping")
        while True:
            # A signal that is delivered to another thread is handled only when the main thread wakes up.
            threading.Event().wait(0.2)


def install_signal_handlers() -> None:
    """Make the first signal start a graceful shutdown, and a later SIGINT exit immediately.

    After an immediate exit, the guard processes terminate the remaining child processes.
    """
    is_stopping = False

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt
        if signal_number == signal.SIGINT:
            os._exit(128 + signal_number)

    signal.signal(signal.SIGINT, handle_signal)
    signal.signal(signal.SIGTERM, handle_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores SIGHUP.
        signal.signal(signal.SIGHUP, handle_signal)


def show_status(as_json: JsonFlag = False) -> None:
    """List the processes of `recibo dev`. Exits with 0 once all are ready."""
    stored_status = find_status()
    if stored_status is None:
        raise Unavailable("`recibo dev` is not running in this workspace, or is still starting. Start it, or wait.")
    mesh = probe_readiness(stored_status)
    if as_json:
        print_json({key: value for key, value in asdict(mesh).items() if key != "probes"})
    else:
        typer.echo(f"API     {mesh.api_url}\nTraces  {mesh.jaeger_url or 'off'}\n")
        rows = [("ROLE", "NAME", "PID", "STATE")] + [
            (
                process.role,
                process.name,
                str(process.pid or "-"),
                mesh.problems.get(format_process_label(process.role, process.name), "ready"),
            )
            for process in mesh.processes
        ]
        width = max(len(row[1]) for row in rows)
        for role, name, pid, state in rows:
            typer.echo(f"{role:<14}{name:<{width}}  {pid:<9}{state}")
        if error_message := mesh.problems.get(WORKSPACE_FILE):
            typer.echo(f"\n{error_message}")
        typer.echo("\n`recibo status --json` also prints the API token and the servers' URLs.")
    if not mesh.ready:
        raise typer.Exit(1)
