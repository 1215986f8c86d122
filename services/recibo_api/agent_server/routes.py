"""Lists the routers of the Agent Server API. Routes are matched in this order."""

from recibo_api.agent_server import assistant_deletion, server_info, thread_routes
from recibo_api.agent_server.assistants import routes as assistant_routes
from recibo_api.agent_server.crons import routes as cron_routes
from recibo_api.agent_server.runs import routes as run_routes
from recibo_api.agent_server.state import routes as state_routes
from recibo_api.agent_server.store import routes as store_routes

ROUTERS = (
    run_routes.router,
    thread_routes.router,
    state_routes.router,
    server_info.public_router,
    server_info.router,
    assistant_routes.router,
    assistant_deletion.router,
    cron_routes.router,
    store_routes.router,
)
