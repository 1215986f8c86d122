"""Routes that list, pause and resume schedules."""

from fastapi import Response

from recibo_api.auth.access_control import get_scope, require_flow_role
from recibo_api.auth.roles import OPERATOR_ROLES, Operator, Viewer
from recibo_api.routers.common import ApiRequest, build_json_response, create_router
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import Name, suggest_name

router = create_router()


@router.get("/schedules", operation_id="list_schedules", response_model=http.Page[http.ScheduleStatus])
async def list_schedules(request: ApiRequest, principal: Viewer) -> Response:
    return build_json_response(http.Page(items=await _list_visible_schedules(request, principal)))


@router.post("/schedules/{name}/pause", operation_id="pause_schedule", response_model=http.ScheduleStatus)
async def pause_schedule(request: ApiRequest, principal: Operator, name: Name) -> Response:
    await _authorize_schedule(request, principal, name)
    return build_json_response(
        await request.dependencies.row_locks.run_request(
            name, lambda: request.dependencies.schedule_service.set_paused(name, True, principal)
        )
    )


@router.post("/schedules/{name}/resume", operation_id="resume_schedule", response_model=http.ScheduleStatus)
async def resume_schedule(request: ApiRequest, principal: Operator, name: Name) -> Response:
    await _authorize_schedule(request, principal, name)
    return build_json_response(
        await request.dependencies.row_locks.run_request(
            name, lambda: request.dependencies.schedule_service.set_paused(name, False, principal)
        )
    )


async def _list_visible_schedules(request: ApiRequest, principal: Principal) -> list[http.ScheduleStatus]:
    scope, schedules = get_scope(principal), await request.dependencies.schedule_service.list_schedules()
    return [schedule for schedule in schedules if scope.includes_flow(schedule.tenant, schedule.flow)]


async def _authorize_schedule(request: ApiRequest, principal: Principal, name: str) -> None:
    schedules = {schedule.name: schedule for schedule in await _list_visible_schedules(request, principal)}
    if name not in schedules:
        raise NotFound(f"There is no schedule '{name}'. {suggest_name(name, schedules)}")
    require_flow_role(principal, OPERATOR_ROLES, schedules[name].flow)
