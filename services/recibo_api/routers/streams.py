"""Routes that respond with server-sent events."""

from typing import Annotated, Any

from fastapi import Header, Response
from fastapi.responses import StreamingResponse

from recibo_api.auth.roles import Reader, Starter
from recibo_api.routers.common import (
    ON_BEHALF_OF_QUERY,
    ApiRequest,
    IdempotencyKeyHeader,
    create_router,
    document_parameters,
)
from recibo_api.streaming.sse import open_event_stream, open_frame_stream
from recibo_contracts import http
from recibo_contracts.ids import ExecutionId
from recibo_platform.runtime.request_memory import request_memory

router = create_router()

LastEventIdHeader = Annotated[int, Header(alias="Last-Event-ID", ge=0, lt=2**31)]
_SSE_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


@router.get(
    "/executions/{id}/events",
    operation_id="stream_events",
    response_class=StreamingResponse,
    responses=_SSE_RESPONSES,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def stream_events(
    request: ApiRequest, principal: Reader, id: ExecutionId, follow: bool = True, after: LastEventIdHeader = 0
) -> Response:
    """Stream the execution's events until it is over. With `follow=false`, send only the stored events."""
    await request.check_read_access(principal, id)
    return await open_event_stream(request.dependencies.execution_streamer.follow_events(id, after, follow))


@router.get(
    "/executions/{id}/stream",
    operation_id="stream_execution",
    response_class=StreamingResponse,
    responses=_SSE_RESPONSES,
    openapi_extra=document_parameters(ON_BEHALF_OF_QUERY),
)
async def stream_execution(
    request: ApiRequest, principal: Reader, id: ExecutionId, after: LastEventIdHeader = 0
) -> Response:
    """Stream the execution's events and end, and new tokens and updates if it is streamed. Each event is a `Frame`."""
    await request.check_read_access(principal, id)
    return await open_frame_stream(request.dependencies.execution_streamer.follow_execution(id, after))


@router.post(
    "/flows/{flow}/stream", operation_id="start_stream", response_class=StreamingResponse, responses=_SSE_RESPONSES
)
async def start_stream(
    request: ApiRequest, principal: Starter, flow: str, body: http.Start, key: IdempotencyKeyHeader = None
) -> Response:
    """Start an execution, and stream it from its first token. Each server-sent event is a `Frame`."""
    frames = request.dependencies.execution_streamer.start_and_follow_execution(
        flow, request.apply_on_behalf_of(body), request.build_metadata(principal, key)
    )
    response = await open_frame_stream(frames)
    if memory := request_memory.get():
        memory.release_body()  # The execution is committed, and the streamer has dropped the body.
    return response
