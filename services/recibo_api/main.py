"""The entry point of the API service."""

import asyncio
import contextlib
import logging

from fastapi import APIRouter
from starlette.types import ASGIApp

from recibo.langchain._project_config import LangGraphProject, read_project
from recibo_api.agent_server.crons.scheduler import CronScheduler
from recibo_api.agent_server.runs.webhooks import WebhookDispatcher
from recibo_api.app import ApiApplication
from recibo_api.auth.authenticator import Authenticator, open_authenticator, validate_auth_settings
from recibo_api.auth.claims import apply_stored_identity_claim
from recibo_api.auth.handler_client import open_handler_client
from recibo_api.auth.middleware import AuthMiddleware
from recibo_api.auth.project_authenticator import ProjectAuthenticator
from recibo_api.console.site import ConsoleMiddleware
from recibo_api.cors import CorsPolicy
from recibo_api.dependencies import ApiDependencies, build_dependencies
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_api.mcp.discovery import McpDiscoveryMiddleware
from recibo_api.streaming.stream_limit import StreamLimitMiddleware, compute_stream_limit
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Unavailable
from recibo_platform.config.project_flows import map_graphs_to_flows
from recibo_platform.config.project_notices import list_ignored_keys
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database.migrate import open_database
from recibo_platform.database.row_locks import REQUEST_LOCK_TIMEOUT
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.eager_start import EagerStartSender
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.messaging.message_bus import connect_message_bus
from recibo_platform.observability.logging import log
from recibo_platform.runtime.file_limit import raise_open_file_limit
from recibo_platform.runtime.memory_budget import compute_memory_budget, get_memory_limit
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_platform.runtime.request_memory import RequestMemoryMiddleware
from recibo_platform.runtime.service import Service, run_service

# The A2A, AG-UI and MCP SDKs and the relay's metrics library are slow to import.
lazy from recibo_api.a2a.router import create_a2a_router
lazy from recibo_api.ag_ui.router import create_ag_ui_router
lazy from recibo_api.mcp.router import open_mcp_router
lazy from recibo_api.outbox.relay import OutboxRelay

DEFAULT_PORT = 8400
_SINK_RETRY_INTERVAL_SECONDS = 0.5


def main(settings: Settings) -> None:
    workspace = load_workspace(settings.workspace)
    project = read_project(settings.workspace.resolve().parent)
    validate_auth_settings(settings)
    raise_open_file_limit()

    async def serve(service: Service) -> None:
        if project:
            _log_ignored_keys(project, workspace, settings)
        database = await service.exit_stack.enter_async_context(open_database(settings, REQUEST_LOCK_TIMEOUT))
        bus = await service.exit_stack.enter_async_context(connect_message_bus(settings, workspace.name))
        auth_settings = await apply_stored_identity_claim(settings, database)
        authenticator = await service.exit_stack.enter_async_context(open_authenticator(auth_settings))
        eager_start_sender = EagerStartSender(database, bus)
        await eager_start_sender.subscribe_to_notices()
        dependencies = build_dependencies(settings, workspace, CallService(database, bus), eager_start_sender)
        service.exit_stack.push_async_callback(dependencies.store.close)
        await _register_sinks(service, dependencies.registry, workspace)
        await bus.subscribe_to_notifications(
            "ended",
            dependencies.long_polls.handle_notification,
            dependencies.registry.record_dead_letter,
        )
        service.start_background_task(PeriodicTask("refresh", dependencies.flow_cache.refresh_flows, 1).run())
        service.start_background_task(dependencies.admission_controller.run_periodic_count())
        service.start_background_task(dependencies.followers.run_pollers())
        if settings.run_webhook_urls:
            service.start_background_task(WebhookDispatcher(dependencies).run())
        service.start_background_task(PeriodicTask("waiting", dependencies.long_polls.poll_ended_ids, 1).run())
        cors_policy = CorsPolicy(settings, project)
        app = ApiApplication(
            dependencies,
            await _open_protocol_routers(service.exit_stack, dependencies, settings, workspace, cors_policy),
        )
        handler_client = authenticate_user = None
        if settings.auth_url:
            handler_client = await service.exit_stack.enter_async_context(
                open_handler_client(settings.auth_url, project, workspace)
            )
            authenticate_user = ProjectAuthenticator(handler_client, authenticator, app.routes).authenticate_request
        run_handler = handler_client.run_handler if handler_client else None
        service.start_background_task(CronScheduler(dependencies, run_handler, settings).loop.run())

        async def is_ready() -> bool:
            if handler_client and not await handler_client.has_started():
                return False
            return bus.client.is_connected and await database.is_reachable()

        limited_app = StreamLimitMiddleware(app, compute_stream_limit(get_memory_limit(settings)))
        authenticated_app: ASGIApp = AuthMiddleware(limited_app, authenticator, authenticate_user)
        if workspace.expose and settings.oidc_issuer:
            authenticated_app = McpDiscoveryMiddleware(authenticated_app, settings)
        budgeted_app = RequestMemoryMiddleware(authenticated_app, compute_memory_budget(settings))

        def create_outbox_app(outbox_authenticator: Authenticator) -> ASGIApp:
            return budgeted_app.share_budget(AuthMiddleware(app, outbox_authenticator))

        for name, entry in workspace.outboxes.items():
            service.start_background_task(OutboxRelay(name, entry, database, create_outbox_app, settings.lease).run())
        async with service.serve_http(is_ready, ConsoleMiddleware(cors_policy.wrap_app(budgeted_app), settings)):
            await service.stop_event.wait()
            dependencies.long_polls.close()

    run_service("api", settings, serve, DEFAULT_PORT)


def _log_ignored_keys(project: LangGraphProject, workspace: Workspace, settings: Settings) -> None:
    notices = list_ignored_keys(project)
    notices += [
        f"`graphs.{name}` has no effect. Add it to `flows` in recibo.yaml."
        for name, flow in map_graphs_to_flows(project, workspace).items()
        if flow is None
    ]
    if project.auth and not settings.auth_url:
        notices.append(
            "`auth` has no effect, so only Recibo's own tokens are accepted. Run `recibo serve auth` and set "
            "RECIBO_AUTH_URL, or set auth.handlers.enabled in the chart."
        )
    for notice in notices:
        log.warning("a key of langgraph.json is ignored", reason=notice)


async def _register_sinks(service: Service, registry: SchemaRegistry, workspace: Workspace) -> None:
    """Register the sinks now, or else in the background, so that the API can start on a read-only database."""

    async def retry_registration() -> None:
        while True:
            await asyncio.sleep(_SINK_RETRY_INTERVAL_SECONDS)
            with contextlib.suppress(Unavailable):
                return await registry.register_sinks(workspace)

    try:
        await registry.register_sinks(workspace)
    except Unavailable as error:
        log.warning("waiting for a server", loop="sinks", reason=str(error))
        service.start_background_task(retry_registration())


async def _open_protocol_routers(
    exit_stack: contextlib.AsyncExitStack,
    dependencies: ApiDependencies,
    settings: Settings,
    workspace: Workspace,
    cors_policy: CorsPolicy,
) -> list[APIRouter]:
    if not workspace.expose:
        return []
    for logger_name in ("a2a", "mcp"):  # The SDKs' log records quote request payloads.
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    target_service = ExposedTargetService(dependencies, workspace)
    return [
        create_a2a_router(target_service, settings.public_url),
        create_ag_ui_router(target_service),
        await exit_stack.enter_async_context(open_mcp_router(target_service, workspace.name, settings, cors_policy)),
    ]
