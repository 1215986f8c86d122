"""The route that lists the workspace's flows."""

from fastapi import Response

from recibo_api.auth.roles import Reader
from recibo_api.routers.common import ApiRequest, build_json_response, create_router
from recibo_contracts import http

router = create_router()


@router.get("/flows", operation_id="list_flows", response_model=http.Page[http.Flow])
async def list_flows(request: ApiRequest, principal: Reader) -> Response:
    return build_json_response(http.Page(items=await request.dependencies.workspace_reader.list_flows(principal)))
