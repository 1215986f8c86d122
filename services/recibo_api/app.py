"""The ASGI application and its OpenAPI document."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.utils import get_openapi

from recibo_api import error_handlers
from recibo_api.agent_server.routes import ROUTERS as AGENT_SERVER_ROUTERS
from recibo_api.auth.roles import check_routes_require_roles
from recibo_api.debugging import routes as debugging
from recibo_api.dependencies import ApiDependencies
from recibo_api.routers import (
    audit,
    bulk,
    calls,
    capabilities,
    conversations,
    executions,
    flows,
    holds,
    inbox,
    questions,
    schedules,
    search,
    streams,
    workspace,
)
from recibo_contracts.http import Problem

# Routes are matched in order, so the most frequently requested resources come first.
_RESOURCES = (
    executions,
    calls,
    capabilities,
    streams,
    questions,
    conversations,
    flows,
    bulk,
    schedules,
    workspace,
    audit,
    holds,
    inbox,
    debugging,
    search,
)


class ApiApplication(FastAPI):
    def __init__(self, dependencies: ApiDependencies | None, protocol_routers: Sequence[APIRouter] = ()) -> None:
        """Build the application.

        Args:
            dependencies: The services that handlers use, or None if only the OpenAPI document is needed.
            protocol_routers: The A2A and MCP routers, if the workspace exposes anything.

        Raises:
            MissingRoleError: A route has no role check.
        """
        super().__init__(
            title="Recibo",
            version="1",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            # FastAPI's own spans and log records contain each request's path, query and validation errors.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.state.dependencies = dependencies
        for router in (*(resource.router for resource in _RESOURCES), *protocol_routers, *AGENT_SERVER_ROUTERS):
            # `include_router` would add a level of route matching, which costs about 50 µs per request.
            self.router.routes.extend(router.routes)
        check_routes_require_roles(self.routes)
        error_handlers.install_error_handlers(self)

    def openapi(self) -> dict[str, Any]:
        """Return FastAPI's OpenAPI document, with bearer authentication and problem details for every error."""
        if self.openapi_schema is None:
            document = get_openapi(title=self.title, version=self.version, routes=self.routes)
            components = document["components"]
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            components["schemas"]["Problem"] = Problem.model_json_schema()
            del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
            content = {error_handlers.PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
            for path in document["paths"].values():
                for operation in path.values():
                    operation["responses"].pop("422", None)
                    operation["responses"]["4XX"] = {"description": "The request was rejected.", "content": content}
                    operation["responses"]["503"] = {"description": "Send the request again.", "content": content}
            self.openapi_schema = document | {"security": [{"token": []}]}
        return self.openapi_schema
