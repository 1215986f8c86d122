"""The ledger's entry point, which constructs and starts its components."""

import asyncio
import contextlib

from recibo_contracts.errors import SetupError, Unavailable
from recibo_ledger import metrics
from recibo_ledger.dispatch.admission import AdmissionController
from recibo_ledger.dispatch.jetstream import JetStreamQueues
from recibo_ledger.dispatch.outbox_relay import OutboxRelay
from recibo_ledger.maintenance.audit_log import AuditLogJob, report_missing_key
from recibo_ledger.maintenance.cleanup import CleanupJobs
from recibo_ledger.maintenance.metrics_rollup import MetricsRollup
from recibo_ledger.maintenance.timer_scheduler import TimerScheduler
from recibo_ledger.rpc.server import QUEUE_GROUP, RpcServer
from recibo_platform.config.project_storage import read_project_storage
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database.migrate import open_database
from recibo_platform.database.read_only import wait_until_writable
from recibo_platform.database.row_locks import BATCH_LOCK_TIMEOUT
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.engine.calls.business_keys import mark_key_cycles
from recibo_platform.engine.calls.call_service import TIMER_POLL_INTERVAL_SECONDS, CallService
from recibo_platform.engine.calls.receipts import QUARANTINE_CHECK_INTERVAL_SECONDS, release_repaired_calls
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.release_election import ReleaseElection
from recibo_platform.engine.restore_detector import start_restore_detector
from recibo_platform.engine.schedules import ScheduleService
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.engine.search import maintenance
from recibo_platform.messaging.message_bus import connect_message_bus
from recibo_platform.runtime.memory_budget import compute_memory_budget
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_platform.runtime.service import Service, run_service


def main(settings: Settings) -> None:
    """Run the ledger until it receives SIGTERM or SIGINT."""
    workspace = load_workspace(settings.workspace)
    thread_ttl = read_project_storage(settings.workspace).checkpointer.ttl
    metrics.initialize_series(workspace)

    async def serve(service: Service) -> None:
        database = await service.exit_stack.enter_async_context(open_database(settings, BATCH_LOCK_TIMEOUT))
        if not await wait_until_writable(database, service.stop_event):
            return
        bus = await service.exit_stack.enter_async_context(connect_message_bus(settings, workspace.name))
        call_service = CallService(database, bus)
        registry = SchemaRegistry(database)
        admission_controller = AdmissionController(call_service, workspace)
        schedule_service = ScheduleService(database, ExecutionService(call_service, workspace))
        rpc_server = RpcServer(
            call_service, registry, admission_controller, workspace, settings.lease, compute_memory_budget(settings)
        )
        timer_scheduler = TimerScheduler(call_service, workspace, admission_controller, settings.lease)
        queues = JetStreamQueues(bus, workspace.workers)
        outbox_relay = OutboxRelay(call_service, queues)
        await registry.register_sinks(workspace)
        await _create_queues(queues, settings.connect_timeout)
        await start_restore_detector(service, database, bus)
        report_missing_key(settings)
        # The election follows queue creation, so that a ledger that fails to start changes no schedule.
        release_election = ReleaseElection(database, workspace, settings.lease)
        await release_election.renew_lease()

        async def fire_schedules() -> None:
            if release_election.is_active:
                await schedule_service.fire_due_schedules(metrics.count_skipped_firings)

        async def is_ready() -> bool:
            return bus.client.is_connected and queues.is_ready and await database.is_reachable()

        bus.add_reconnect_listener(timer_scheduler.lease_reaper.restart_grace_period)
        bus.add_reconnect_listener(outbox_relay.recheck_queues)
        subscriptions = await rpc_server.subscribe()
        subscriptions.append(
            await bus.subscribe_to_notifications(
                "due", lambda _: timer_scheduler.loop.trigger(), registry.record_dead_letter, QUEUE_GROUP
            )
        )
        subscriptions.append(
            await bus.subscribe_to_notifications(
                "durations",
                lambda notification: metrics.record_direct_durations(notification, workspace),
                registry.record_dead_letter,
                QUEUE_GROUP,
            )
        )
        loops = [
            outbox_relay.loop,
            PeriodicTask("stream replicas", queues.add_missing_replicas, 5),
            timer_scheduler.loop,
            timer_scheduler.lease_reaper.loop,
            admission_controller.loop,
            PeriodicTask("release election", release_election.renew_lease, min(settings.lease / 5, 1)),
            *([PeriodicTask("schedules", fire_schedules, 0.5)] if workspace.schedules else []),
            PeriodicTask("key cycles", lambda: mark_key_cycles(call_service), TIMER_POLL_INTERVAL_SECONDS),
            PeriodicTask("quarantine", lambda: release_repaired_calls(database), QUARANTINE_CHECK_INTERVAL_SECONDS),
            *([AuditLogJob(database).loop] if audit_keyring.signer else []),
            PeriodicTask("call terms", lambda: maintenance.index_queued_calls(database), maintenance.INTERVAL_SECONDS),
            PeriodicTask("cost totals", lambda: maintenance.add_queued_costs(database), maintenance.INTERVAL_SECONDS),
            *CleanupJobs(database, workspace, thread_ttl).loops,
            *MetricsRollup(database, workspace).loops,
        ]
        for loop in loops:
            service.start_background_task(loop.run())
        async with service.serve_http(is_ready, update_metrics=lambda: metrics.update_gauges(database, workspace)):
            await service.stop_event.wait()
            for subscription in subscriptions:
                await bus.unsubscribe(subscription)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(settings.shutdown_grace):
                    await rpc_server.in_flight_requests.wait_until_idle()

    run_service("ledger", settings, serve)


async def _create_queues(queues: JetStreamQueues, timeout_seconds: float) -> None:
    deadline = asyncio.get_running_loop().time() + timeout_seconds
    while not queues.is_ready:
        try:
            await queues.create_missing()
        except Unavailable as error:
            if asyncio.get_running_loop().time() > deadline:
                raise SetupError(
                    f"{error} Run NATS with JetStream (-js). In a cluster, a majority of the servers must be running."
                ) from None
            await asyncio.sleep(0.2)
