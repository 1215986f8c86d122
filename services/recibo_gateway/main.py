"""The gateway's entry point, which constructs its dependencies."""

import aiohttp

from recibo_gateway import metrics
from recibo_gateway.app import GatewayApplication
from recibo_gateway.database_limiter import DatabaseLimiter
from recibo_gateway.engine_registry import EngineRegistry
from recibo_gateway.rate_limiter import RateLimiter
from recibo_gateway.redis_connection import RedisConnection
from recibo_gateway.response_cache import ResponseCache
from recibo_platform.config.settings import Settings
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.database.migrate import open_database
from recibo_platform.runtime.memory_budget import compute_memory_budget
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_platform.runtime.request_memory import RequestMemoryMiddleware
from recibo_platform.runtime.service import Service, run_service

DEFAULT_PORT = 8410
_CONNECT_TIMEOUT_SECONDS = 5


def main(settings: Settings) -> None:
    workspace = load_workspace(settings.workspace)
    metrics.initialize_series(workspace)

    async def serve(service: Service) -> None:
        session = aiohttp.ClientSession(
            # Common servers close an idle connection after 5 s, which could race with a new request.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        engines = EngineRegistry(workspace, await service.exit_stack.enter_async_context(session))
        redis = RedisConnection(workspace.name, settings.get_server_url("redis")) if settings.redis_url else None
        database = await service.exit_stack.enter_async_context(open_database(settings))
        limited_database = DatabaseLimiter(database, database.pool.max_size)
        cache = ResponseCache(redis, limited_database)
        service.start_background_task(PeriodicTask("cache eviction", cache.delete_evicted_entries, 1).run())
        gateway = GatewayApplication(workspace, limited_database, engines, RateLimiter(redis), cache)
        app = RequestMemoryMiddleware(gateway, compute_memory_budget(settings))
        async with service.serve_http(database.is_reachable, app):
            await service.stop_event.wait()

    run_service("gateway", settings, serve, DEFAULT_PORT)
