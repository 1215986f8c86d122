"""Checks the workspace, PostgreSQL, NATS, Redis and the running services for `recibo doctor`."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Iterator

import nats.errors
import psycopg
import redis
from nats.js.errors import NotFoundError

from recibo_cli.dev_server.discovery import apply_dev_server_urls, find_workspace_file
from recibo_cli.doctor.blocked_work import build_lock_result, check_backlog, check_quarantine, find_long_lock_holders
from recibo_cli.doctor.check_result import CheckResult
from recibo_cli.doctor.deploy_compatibility import DeployCompatibilityChecker
from recibo_cli.doctor.workspace_code import WorkspaceCode
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import ReciboError, SetupError, Unavailable
from recibo_platform.config.settings import Settings, load_settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database import queries
from recibo_platform.database.connection import Transaction, describe_database_error, open_connection
from recibo_platform.database.executor import Connection
from recibo_platform.database.migrate import MIGRATIONS, fetch_applied_versions
from recibo_platform.database.query import Session
from recibo_platform.database.read_only import check_writable
from recibo_platform.encryption.keyring import keyring
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.messaging.message_bus import connect_message_bus

MIN_POSTGRES_VERSION = 14
_CONNECT_TIMEOUT_SECONDS = 3
_MAX_RESTART_SECONDS = 60
"""How long a worker that stopped with hung handlers counts as restarting."""


def run_checks(should_import_code: bool) -> list[CheckResult]:
    settings = _load_check_settings()
    try:
        workspace = load_workspace(settings.workspace)
    except SetupError as error:
        return [CheckResult("workspace", "failed", str(error))]
    counts = (
        f"flows: {len(workspace.flows)}, specialists: {len(workspace.specialists)}, effects: {len(workspace.effects)}"
    )
    results = [CheckResult("workspace", "ok", f"'{workspace.name}' ({counts})")]
    workspace_code = WorkspaceCode(workspace)
    with contextlib.redirect_stdout(sys.stderr):  # Output from user code must not corrupt the --json output.
        if should_import_code:
            results += workspace_code.load_and_check(settings.workspace)
        return [*results, *asyncio.run(_check_servers(settings, workspace_code)), *_check_redis(settings)]


def _load_check_settings() -> Settings:
    settings = apply_dev_server_urls(load_settings())
    connect_timeout = min(settings.connect_timeout, _CONNECT_TIMEOUT_SECONDS)
    return settings.model_copy(update={"workspace": find_workspace_file(), "connect_timeout": connect_timeout})


async def _check_servers(settings: Settings, workspace_code: WorkspaceCode) -> list[CheckResult]:
    results = []
    for check_name, run_check in (("postgres", _check_postgres), ("nats", _check_nats)):
        try:
            async for result in run_check(settings, workspace_code):
                results.append(result)
        except (ReciboError, psycopg.Error) as error:
            results.append(
                CheckResult(
                    check_name,
                    "failed",
                    str(error) if isinstance(error, ReciboError) else describe_database_error(error),
                )
            )
    return results


async def _check_postgres(settings: Settings, workspace_code: WorkspaceCode) -> AsyncIterator[CheckResult]:
    async with await open_connection(settings) as connection:
        session = Transaction(connection)
        (server,) = await queries.health.get_server_settings(session)
        yield await _check_server(session, server)
        yield _check_durability(server)
        yield _check_standbys(server)
        lock_holders = await find_long_lock_holders(session)
        for holder in lock_holders:
            yield build_lock_result(holder)
        if any(holder.blocks_reads for holder in lock_holders):
            return  # The remaining checks would wait for that lock.
        yield (migration_result := await _check_migrations(connection))
        if migration_result.verdict == "ok":
            for run_check in (_check_services, _check_attention, _check_sinks):
                async for result in run_check(session, workspace_code.workspace):
                    yield result
            for result in (
                *await check_backlog(session, workspace_code.workspace, settings.max_backlog),
                *await check_quarantine(session),
            ):
                yield result
            keyring.load_keys(settings.encryption_keys.get_secret_value())
            await _apply_service_planner_settings(connection)
            for result in await DeployCompatibilityChecker(session, workspace_code).check_executions():
                yield result


async def _check_server(session: Session, server: queries.health.ServerSettingsRow) -> CheckResult:
    if server.version < MIN_POSTGRES_VERSION or server.encoding != "UTF8":
        description = f"This is PostgreSQL {server.version}, in {server.encoding}"
        return CheckResult(
            "postgres", "failed", f"{description}. Recibo needs {MIN_POSTGRES_VERSION} or later, in UTF8."
        )
    try:
        await check_writable(session)
    except Unavailable as error:
        return CheckResult("postgres", "failed", str(error))
    return CheckResult("postgres", "ok", f"PostgreSQL {server.version}")


async def _apply_service_planner_settings(connection: Connection) -> None:
    """Apply the services' query planner settings in a read-only transaction.

    A connection pooler keeps a transaction on one session. Closing the connection ends the transaction.
    """
    await connection.execute(
        "begin read only; set local enable_seqscan = off; set local enable_bitmapscan = off; set local jit = off"
    )


def _check_durability(server: queries.health.ServerSettingsRow) -> CheckResult:
    settings = {
        "fsync": server.fsync,
        "synchronous_commit": server.synchronous_commit,
        "full_page_writes": server.full_page_writes,
    }
    disabled_settings = [name for name, value in settings.items() if value == "off"]
    if disabled_settings:
        risk = "A crash can lose acknowledged commits, and an effect can then be applied twice."
        return CheckResult("durability", "failed", f"Turn on {' and '.join(disabled_settings)}. {risk}")
    return CheckResult("durability", "ok", "fsync, synchronous_commit and full_page_writes are on.")


def _check_standbys(server: queries.health.ServerSettingsRow) -> CheckResult:
    if server.synchronous_standby_names and server.synchronous_commit not in ("off", "local"):
        if server.standby_count:
            return CheckResult("standbys", "ok", "Each commit waits for a standby.")
        return CheckResult("standbys", "failed", "Commits wait for a synchronous standby, and none is connected.")
    if server.standby_count:
        risk = "A failover can lose acknowledged commits. Set synchronous_standby_names, with synchronous_commit on."
        return CheckResult(
            "standbys", "warning", f"Commits wait for none of the {server.standby_count} standbys. {risk}"
        )
    return CheckResult("standbys", "ok", "None, so commits are as safe as this server's disk.")


async def _check_migrations(connection: Connection) -> CheckResult:
    applied_versions = await fetch_applied_versions(connection)
    if unknown_versions := applied_versions - MIGRATIONS.keys():
        return CheckResult(
            "migrations", "failed", f"The database is at version {max(unknown_versions)}, from a later release."
        )
    if missing_versions := MIGRATIONS.keys() - applied_versions:
        return CheckResult(
            "migrations", "failed", f"{len(missing_versions)} not applied. Run `recibo migrate`, or start a service."
        )
    return CheckResult("migrations", "ok", f"At version {max(applied_versions)}.")


async def _check_services(session: Session, workspace: Workspace) -> AsyncIterator[CheckResult]:
    (mode,) = await queries.server_mode.get_server_mode(session)
    if mode.is_read_only:
        detail = "Not checked, because orchestrators and workers can't renew their leases in a read-only database."
        yield CheckResult("services", "warning", detail)
        return
    registered_flows = {flow.name for flow in await queries.registry.list_flows(session)}
    for flow in await queries.health.list_flow_loads(session, names=list(workspace.flows)):
        if flow.orchestrator_count:
            yield CheckResult(flow.name, "ok", f"Orchestrators: {flow.orchestrator_count}.")
        elif registered_flows and flow.name not in registered_flows:
            yield CheckResult(flow.name, "warning", "This flow is new: no orchestrator has loaded it yet.")
        else:
            yield CheckResult(
                flow.name, "failed", "No orchestrator runs this flow. Start one: recibo serve orchestrator"
            )
    loads = await queries.health.list_capability_loads(session, names=list(workspace.workers))
    restarting_rows = await queries.health.list_restarting_capabilities(session, max_age_seconds=_MAX_RESTART_SECONDS)
    restarting_names = {row.name for row in restarting_rows}
    for load in loads:
        yield _check_capability(load, load.name in restarting_names)


def _check_capability(load: queries.health.CapabilityLoadRow, is_restarting: bool) -> CheckResult:
    queue_detail = f"Calls waiting: {load.queued:,}."
    log_advice = "The worker's log names their calls."
    if load.workers:
        detail = f"Workers: {load.workers}. {queue_detail}"
        if load.overdue:
            detail += (
                f" Handlers past their deadline: {load.overdue:,}. A worker drains and restarts itself if they hang in "
                f"half of its slots. {log_advice}"
            )
        if load.stalled_workers:
            detail += f" Workers with a stalled event loop: {load.stalled_workers}."
        return CheckResult(load.name, "warning" if load.overdue or load.stalled_workers else "ok", detail)
    if is_restarting:
        detail = f"A worker has stopped with hung handlers, and normally restarts itself. {log_advice} {queue_detail}"
        return CheckResult(load.name, "warning", detail)
    # With no queued calls, the capability may be scaled to zero intentionally.
    return CheckResult(
        load.name,
        "failed" if load.queued else "warning",
        f"No worker has reached a ledger. {queue_detail} Start one: recibo serve worker {load.name}",
    )


async def _check_attention(session: Session, _workspace: Workspace) -> AsyncIterator[CheckResult]:
    if attention_count := await ReadModels(session, None).count_needing_attention():
        yield CheckResult(
            "executions", "warning", f"{attention_count:,} need attention: recibo ls --status needs_attention"
        )
    if await queries.registry.list_dead_letters(session, before_id=2**62, limit=1):
        yield CheckResult(
            "messages", "warning", "Some messages were dead-lettered. `recibo ls --set-aside` lists them."
        )


async def _check_sinks(session: Session, workspace: Workspace) -> AsyncIterator[CheckResult]:
    for sink in await queries.sinks.list_sink_statuses(session):
        if sink.waiting:
            delivery_status = (
                f"A delivery failed: {sink.error}"
                if sink.error
                else "No delivery has failed. Orchestrators deliver the events."
            )
            removal_warning = (
                ""
                if sink.name in workspace.sinks
                else " This workspace does not define the sink, so its events would be dropped after a day."
            )
            yield CheckResult(
                "sinks",
                "warning",
                f"Events that '{sink.name}' hasn't received: {sink.waiting:,}.{removal_warning} {delivery_status}",
            )
        elif sink.name in workspace.sinks:
            yield CheckResult("sinks", "ok", f"'{sink.name}' has no undelivered events.")


async def _check_nats(settings: Settings, workspace_code: WorkspaceCode) -> AsyncIterator[CheckResult]:
    async with connect_message_bus(settings, workspace_code.workspace.name) as bus:
        version = bus.client.connected_server_version
        try:
            await bus.client.jetstream(timeout=2).stream_info(bus.subjects.stream_name)
        except NotFoundError:
            yield CheckResult(
                "nats", "failed", "NATS has no queues for this workspace yet. Start a ledger: recibo serve ledger"
            )
        except nats.errors.Error, TimeoutError:
            yield CheckResult("nats", "failed", "JetStream doesn't respond. Run the server with -js.")
        else:
            yield CheckResult("nats", "ok", f"NATS {version.major}.{version.minor}.{version.patch}, with JetStream")


def _check_redis(settings: Settings) -> Iterator[CheckResult]:
    if settings.redis_url is None:
        return
    try:
        with redis.Redis.from_url(settings.get_server_url("redis"), socket_timeout=_CONNECT_TIMEOUT_SECONDS) as client:
            client.ping()
    except ValueError:
        yield CheckResult("redis", "failed", "RECIBO_REDIS_URL is not a URL such as redis://:password@host:6379/0.")
    except redis.RedisError as error:
        yield CheckResult("redis", "warning", f"Can't reach Redis (RECIBO_REDIS_URL). No work is lost: {error}")
    else:
        yield CheckResult("redis", "ok", "Redis is reachable.")
