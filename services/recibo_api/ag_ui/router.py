"""The AG-UI route."""

from ag_ui.core import RunAgentInput
from fastapi import APIRouter, Response

from recibo_api.ag_ui.run_handler import RunHandler
from recibo_api.auth.access_control import require_flow_role
from recibo_api.auth.roles import STARTER_ROLES, Starter
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_api.routers.common import ApiRequest, create_router
from recibo_api.streaming.event_stream_response import EventStreamResponse
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import Label
from recibo_platform.observability.tracing import TraceContext
from recibo_platform.runtime.request_memory import request_memory


class RunBody(RunAgentInput):
    thread_id: Label
    run_id: Label


def create_ag_ui_router(target_service: ExposedTargetService) -> APIRouter:
    router = create_router(include_in_schema=False)

    @router.post("/ag-ui/{name}")
    async def run_agent(request: ApiRequest, principal: Starter, name: str, body: RunBody) -> Response:
        target = target_service.get_target(name, principal)
        if not target.is_flow:
            raise NotFound(f"'{name}' is a specialist, and AG-UI serves only flows.")
        require_flow_role(principal, STARTER_ROLES, target.flow)
        handler = RunHandler(target_service, target, principal, body, TraceContext.from_headers(request.headers))
        response = EventStreamResponse(await handler.open_stream())
        if memory := request_memory.get():
            memory.release_body()  # The stream has no reference to the body.
        return response

    return router
