"""The orchestrator's entry point: loads the workspace, connects to the servers and starts the background loops."""

import asyncio
import contextlib
import faulthandler

from recibo_contracts.errors import Unavailable
from recibo_contracts.ids import generate_token
from recibo_orchestrator import isolated_main
from recibo_orchestrator.execution.project_operations import build_operation_routes
from recibo_orchestrator.isolation.process_pool import IsolationPool
from recibo_orchestrator.langgraph_integration.patches.install import install_patches
from recibo_orchestrator.langgraph_integration.store import load_store_config, open_store_factory
from recibo_orchestrator.loading.flow_loader import load_flows
from recibo_orchestrator.loading.input_validator import subscribe_input_validator
from recibo_orchestrator.scheduling.eager_start import EagerStartReceiver
from recibo_orchestrator.scheduling.execution_manager import ExecutionManager
from recibo_orchestrator.scheduling.routes import build_routes
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_orchestrator.sinks.dispatcher import SinkDispatcher
from recibo_orchestrator.sinks.sender import SinkSender
from recibo_orchestrator.sinks.transports import load_transport
from recibo_orchestrator.sinks.tree_heads import TreeHeadPublisher
from recibo_orchestrator.tasks.task_factory import get_node_name, install_task_factory
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database.connection import open_pool
from recibo_platform.database.migrate import open_database
from recibo_platform.database.read_only import wait_until_writable
from recibo_platform.engine.restore_detector import start_restore_detector
from recibo_platform.messaging.message_bus import connect_message_bus
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor, run_in_thread
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_platform.runtime.service import Service, run_service
from recibo_platform.runtime.stall_monitor import StallMonitor

_REGISTRATION_INTERVAL_SECONDS = 30


def main(settings: Settings) -> None:
    """Run the orchestrator until it receives a shutdown signal, and then release its executions."""
    faulthandler.enable(file=2)  # A segmentation fault logs the Python stack.
    workspace = load_workspace(settings.workspace)
    install_patches()
    flows = load_flows(settings.workspace, workspace)
    store_config = load_store_config(settings.workspace, [flow.graph.store for flow in flows])
    transports = {name: load_transport(settings.workspace, name, sink) for name, sink in workspace.sinks.items()}

    async def serve(service: Service) -> None:
        asyncio.get_running_loop().set_default_executor(DaemonThreadPoolExecutor())
        install_task_factory()
        database = await service.exit_stack.enter_async_context(open_database(settings))
        if not await wait_until_writable(database, service.stop_event):
            return
        bus = await service.exit_stack.enter_async_context(connect_message_bus(settings, workspace.name))
        await start_restore_detector(service, database, bus)
        store_factory = await service.exit_stack.enter_async_context(
            open_store_factory(settings, database, store_config)
        )
        pool = RunnerPool(generate_token(), settings, workspace, flows, database, bus, store_factory)
        isolation_pool = IsolationPool(isolated_main.main, settings, database, pool.memory_budget, pool.start_runner)
        manager = ExecutionManager(pool, settings, database, bus, [isolation_pool])
        start_receiver = EagerStartReceiver(manager, pool, settings, database, bus)
        subscriptions = []
        for flow in flows:
            await flow.register(database, pool.registry)
            if flow.is_current:
                subscriptions.append(await subscribe_input_validator(bus, flow, pool.registry.record_dead_letter))
        for route in build_operation_routes(bus, flows, store_factory, pool.registry.record_dead_letter):
            subscriptions.append(await bus.broker.subscribe(route))
        await pool.registry.register_sinks(workspace)
        await manager.renew_lease(database, settings.lease)
        for name, transport in transports.items():
            sender = SinkSender(transport, workspace.sinks[name].timeout)
            service.start_background_task(
                SinkDispatcher(database, name, sender, settings.public_url).polling_loop.run()
            )
            if "audit.tree_head" in workspace.sinks[name].events:
                publisher = TreeHeadPublisher(database, name, sender)
                service.start_background_task(publisher.polling_loop.run())

        async def register_flows_again() -> None:
            # A restarted orchestrator of an older release overwrites the schema of a graph with the same fingerprint.
            for flow in flows:
                await flow.register(database, pool.registry)

        async def renew_lease_periodically() -> None:
            renew_lease = start_receiver.renew_lease if settings.eager_start else manager.renew_lease
            async with open_pool(settings, size=1) as lease_database:
                await PeriodicTask(
                    "lease", lambda: renew_lease(lease_database, settings.lease), settings.lease / 5
                ).run()

        async def is_ready() -> bool:
            return bus.client.is_connected and await database.is_reachable()

        await bus.subscribe_to_notifications(
            f"host.{pool.orchestrator_id}", pool.wakeup_batcher.handle_notification, pool.registry.record_dead_letter
        )
        subscriptions.append(
            await bus.subscribe_to_notifications(
                "runnable",
                lambda _: manager.acquisition_loop.trigger(),
                pool.registry.record_dead_letter,
                "orchestrators",
            )
        )
        await bus.client.subscribe(
            pool.dispatcher.get_undelivered_subject("*.*.*.*"), cb=pool.dispatcher.handle_undelivered_grant
        )
        for route in build_routes(bus, pool, start_receiver, workspace, pool.registry.record_dead_letter):
            await bus.broker.subscribe(route)
        service.exit_stack.enter_context(StallMonitor(settings.workspace, get_node_name))
        service.start_background_task(PeriodicTask("flows", register_flows_again, _REGISTRATION_INTERVAL_SECONDS).run())
        service.start_background_task(manager.acquisition_loop.run())
        service.start_background_task(pool.eviction_loop.run())
        async with run_in_thread(renew_lease_periodically), service.serve_http(is_ready):
            await service.stop_event.wait()
            await asyncio.gather(*map(bus.unsubscribe, subscriptions))
            await manager.drain()
        with contextlib.suppress(Unavailable):
            await manager.renew_lease(database, 0)

    run_service("orchestrator", settings, serve)
