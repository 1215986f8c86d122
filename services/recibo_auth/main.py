"""The entry point of the auth service."""

import asyncio

from recibo_auth.app import create_app
from recibo_auth.handlers import load_handlers
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor
from recibo_platform.runtime.secret_variables import discard_imported_secrets
from recibo_platform.runtime.service import Service, run_service

DEFAULT_PORT = 8420


def main(settings: Settings) -> None:
    with discard_imported_secrets("auth", load_workspace(settings.workspace)):
        app = create_app(load_handlers(settings.workspace), settings.workspace)

    async def serve(service: Service) -> None:
        asyncio.get_running_loop().set_default_executor(DaemonThreadPoolExecutor())

        async def is_ready() -> bool:
            return True

        async with service.serve_http(is_ready, app):
            await service.stop_event.wait()

    run_service("auth", settings, serve, DEFAULT_PORT)
