"""The routes under /runs/crons."""

from fastapi import Response

from recibo_api.agent_server.catalog_fields import build_page_response
from recibo_api.agent_server.crons.models import CronCreate, CronSearch, CronUpdate, format_cron
from recibo_api.agent_server.crons.service import CronService
from recibo_api.agent_server.routing import build_response, create_router
from recibo_api.auth.roles import Reader, Starter
from recibo_api.routers.common import ApiRequest

router = create_router()


@router.post("/runs/crons")
async def create_cron(request: ApiRequest, principal: Starter, body: CronCreate) -> Response:
    return build_response(format_cron(await CronService(request.dependencies, principal).create_cron(None, body)))


@router.post("/threads/{thread_id}/runs/crons")
async def create_thread_cron(request: ApiRequest, principal: Starter, thread_id: str, body: CronCreate) -> Response:
    return build_response(format_cron(await CronService(request.dependencies, principal).create_cron(thread_id, body)))


@router.post("/runs/crons/search")
async def search_crons(request: ApiRequest, principal: Reader, body: CronSearch) -> Response:
    rows = await CronService(request.dependencies, principal).search_crons(body)
    total_count = rows[0].total_count if rows else 0
    return build_page_response([format_cron(row) for row in rows], body.select, body.offset, total_count)


@router.post("/runs/crons/count")
async def count_crons(request: ApiRequest, principal: Reader, body: CronSearch) -> Response:
    first_match = body.model_copy(update={"limit": 1, "offset": 0})
    rows = await CronService(request.dependencies, principal).search_crons(first_match)
    return build_response(rows[0].total_count if rows else 0)


@router.get("/runs/crons/{cron_id}")
async def get_cron(request: ApiRequest, principal: Reader, cron_id: str) -> Response:
    return build_response(format_cron(await CronService(request.dependencies, principal).read_cron(cron_id)))


@router.patch("/runs/crons/{cron_id}")
async def update_cron(request: ApiRequest, principal: Starter, cron_id: str, body: CronUpdate) -> Response:
    return build_response(format_cron(await CronService(request.dependencies, principal).update_cron(cron_id, body)))


@router.delete("/runs/crons/{cron_id}")
async def delete_cron(request: ApiRequest, principal: Starter, cron_id: str) -> Response:
    await CronService(request.dependencies, principal).delete_cron(cron_id)
    return Response(status_code=204)
