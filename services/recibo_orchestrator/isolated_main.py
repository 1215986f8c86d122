"""The entry point of an orchestrator's child process, which runs one isolated execution at a time.

The child has no lease, acquires nothing and subscribes to nothing. It polls for results, and queues all of its calls.
"""

import asyncio
import contextlib
import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import uvloop

from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import generate_token
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.isolation.child_process import ControlMessage
from recibo_orchestrator.langgraph_integration.patches.install import install_patches
from recibo_orchestrator.langgraph_integration.store import load_store_config, open_store_factory
from recibo_orchestrator.loading.flow_loader import LoadedFlow, load_flows
from recibo_orchestrator.scheduling import eviction
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_orchestrator.tasks.task_factory import get_node_name, install_task_factory
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database.migrate import open_database
from recibo_platform.messaging.message_bus import connect_message_bus
from recibo_platform.observability import tracing
from recibo_platform.observability.logging import configure_logging
from recibo_platform.runtime.allocator import configure_allocator
from recibo_platform.runtime.event_loop import run_until_complete
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor
from recibo_platform.runtime.stall_monitor import StallMonitor

_CHECK_INTERVAL_SECONDS = 0.02
_READ_INTERVAL_SECONDS = 0.5


def main(settings: Settings, connection: Connection[Any, Any]) -> None:
    """Run each execution that arrives on `connection`, until None arrives or the orchestrator exits."""
    threading.Thread(target=_exit_with_parent, name="recibo-parent-watch", daemon=True).start()
    faulthandler.enable()
    configure_allocator()
    configure_logging(settings, "orchestrator")
    workspace = load_workspace(settings.workspace)
    install_patches()
    flows = load_flows(settings.workspace, workspace)
    with tracing.configure_tracing("recibo-orchestrator"):
        run_until_complete(uvloop.new_event_loop(), _serve_executions(settings, workspace, flows, connection))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


async def _serve_executions(
    settings: Settings, workspace: Workspace, flows: list[LoadedFlow], connection: Connection[Any, Any]
) -> None:
    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stop_event.set)
    loop.set_default_executor(DaemonThreadPoolExecutor())
    install_task_factory()
    store_config = load_store_config(settings.workspace, [flow.graph.store for flow in flows])
    async with (
        open_database(settings) as database,
        connect_message_bus(settings, workspace.name) as bus,
        open_store_factory(settings, database, store_config) as store_factory,
        contextlib.AsyncExitStack() as exit_stack,
    ):
        pool = RunnerPool(generate_token(), settings, workspace, flows, database, bus, store_factory)
        exit_stack.callback(asyncio.create_task(pool.eviction_loop.run()).cancel)
        exit_stack.enter_context(StallMonitor(settings.workspace, get_node_name))
        connection.send(frozenset(flow.fingerprint for flow in flows))
        while message := await asyncio.to_thread(connection.recv):
            if message is not ControlMessage.PARK:  # A request to park can arrive after its execution has ended.
                await _supervise_runner(pool.start_runner(message), pool, settings, connection, stop_event)
                connection.send(ControlMessage.FINISHED)


async def _supervise_runner(
    runner: ExecutionRunner,
    pool: RunnerPool,
    settings: Settings,
    connection: Connection[Any, Any],
    stop_event: asyncio.Event,
) -> None:
    """Poll for results and exchange `ControlMessage`s until `runner` has left memory."""
    read_at, was_blocked = time.monotonic(), False
    while pool.runners:
        if not runner.is_closed:
            now = time.monotonic()
            if now - read_at > _READ_INTERVAL_SECONDS:
                read_at = now
                runner.result_reader.schedule_read()  # The read also detects a revoked token.
            is_blocked = eviction.is_blocked_on_call(runner, now)
            is_park_requested = connection.poll() and connection.recv() is ControlMessage.PARK
            if is_park_requested or is_blocked != was_blocked:
                was_blocked = is_blocked
                connection.send(ControlMessage.BLOCKED if is_blocked else ControlMessage.RUNNING)
            if is_park_requested and is_blocked:
                eviction.evict_if_idle(runner, now, settings, len(pool.runners), is_forced=True)
            _release_if_cleared(runner, stop_event.is_set())
        await asyncio.sleep(_CHECK_INTERVAL_SECONDS)


def _release_if_cleared(runner: ExecutionRunner, is_stopping: bool) -> None:
    """Return an execution that has made progress to the orchestrators, at a point where no node has to run again."""
    if is_stopping or (runner.commit_buffer.has_progress and not runner.has_unstored_value):
        runner.begin_draining()
        if eviction.is_waiting_durably(runner, time.monotonic()):
            runner.stop("released")
