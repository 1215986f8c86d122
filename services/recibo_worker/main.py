"""The entry point of the worker service."""

import asyncio
import time

from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.message_bus import connect_message_bus
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor, run_in_thread
from recibo_platform.runtime.memory_budget import compute_memory_budget
from recibo_platform.runtime.process_restart import ProcessRestarter
from recibo_platform.runtime.secret_variables import discard_imported_secrets
from recibo_platform.runtime.service import Service, run_service
from recibo_platform.runtime.stall_monitor import StallMonitor
from recibo_worker.handler_loader import load_handler
from recibo_worker.heartbeat import HeartbeatSender
from recibo_worker.thread_context import install_context_propagation
from recibo_worker.watchdog import Watchdog
from recibo_worker.worker import Worker

_DRAIN_MARGIN_SECONDS = 5
"""The time beyond an attempt's timeout in which its report reaches the ledger."""


def compute_grace_seconds(settings: Settings, attempt_timeout: float) -> float:
    """Return `RECIBO_SHUTDOWN_GRACE` if it is set, and otherwise enough time for an attempt to finish."""
    if "shutdown_grace" in settings.model_fields_set:
        return settings.shutdown_grace
    return max(settings.shutdown_grace, attempt_timeout + _DRAIN_MARGIN_SECONDS)


def main(settings: Settings, name: str) -> None:
    """Run the worker of the specialist or effect `name` until the process is asked to stop."""
    restarter, should_restart = ProcessRestarter(), False
    workspace = load_workspace(settings.workspace)
    with discard_imported_secrets("specialist", workspace):
        loaded_handler = load_handler(settings.workspace, workspace, name, settings.gateway_url)
    if name in workspace.specialists:
        install_context_propagation()
    contract_timeout = loaded_handler.contract.policy.timeout

    async def serve(service: Service) -> None:
        nonlocal should_restart
        asyncio.get_running_loop().set_default_executor(DaemonThreadPoolExecutor())
        bus = await service.exit_stack.enter_async_context(connect_message_bus(settings, workspace.name, name))
        worker = Worker(
            loaded_handler, bus, compute_grace_seconds(settings, contract_timeout), compute_memory_budget(settings)
        )
        stall_monitor = service.exit_stack.enter_context(
            StallMonitor(settings.workspace, lambda _task: name, worker.tokens.revoke_waiting_claims)
        )
        watchdog = Watchdog(loaded_handler, worker, stall_monitor)
        heartbeat = HeartbeatSender(settings, workspace.name, loaded_handler, worker, watchdog)

        async def is_ready() -> bool:
            return bus.client.is_connected and worker.has_valid_lease and not watchdog.needs_restart

        async def run_background_thread() -> None:
            await asyncio.gather(heartbeat.run(), watchdog.restart_if_loop_hangs(restarter.restart_process))

        def compute_attempt_timeout() -> float:
            # A graph's copy of the contract can have a longer timeout than the worker's.
            return max(contract_timeout, worker.get_last_deadline() - time.monotonic())

        async def drain_for_restart() -> None:
            await watchdog.wait_until_restart_needed()
            # A slow thread gets the grace period after its deadline, so that its late success is not lost.
            await worker.drain(compute_attempt_timeout() + worker.grace_seconds)

        await worker.subscribe_to_work()
        service.start_background_task(worker.consumer.loop.run())
        service.start_background_task(worker.orchestrator_client.offer_loop.run())
        async with run_in_thread(run_background_thread), service.serve_http(is_ready):
            tasks = asyncio.create_task(service.stop_event.wait()), asyncio.create_task(drain_for_restart())
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            if service.stop_event.is_set():
                await worker.drain(compute_grace_seconds(settings, compute_attempt_timeout()))
        await heartbeat.send_heartbeat(bus, is_stopping=True)
        should_restart = not service.stop_event.is_set()

    run_service(f"worker-{name}", settings, serve)
    if should_restart:
        restarter.restart_process()
