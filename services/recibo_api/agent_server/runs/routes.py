"""The routes that create, read, follow, cancel and delete runs."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal, get_args

from fastapi import Body, Header, Query, Response
from pydantic import Field
from pydantic_core import from_json

from recibo_api.agent_server.cancellation import StopAction
from recibo_api.agent_server.routing import RequestBody, build_response, create_router
from recibo_api.agent_server.runs import wire_format
from recibo_api.agent_server.runs.events import RunEvent, RunStarted
from recibo_api.agent_server.runs.follower import follow_run, start_and_follow_run
from recibo_api.agent_server.runs.models import Run, RunRequest, RunStatus
from recibo_api.agent_server.runs.reader import RunReader
from recibo_api.agent_server.runs.service import RunService
from recibo_api.agent_server.runs.thread_stream import open_thread_stream
from recibo_api.agent_server.runs.wire_format import DelayedJsonResponse, ReconnectableResponse, RunEventEncoder
from recibo_api.agent_server.threads.resolver import resolve_thread
from recibo_api.auth.roles import Reader, Starter
from recibo_api.routers.common import ApiRequest
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import Label
from recibo_contracts.run_config import StreamMode
from recibo_platform.database import queries
from recibo_platform.observability.tracing import TraceContext
from recibo_platform.runtime.request_memory import request_memory

router = create_router()

LastEventIdHeader = Annotated[str | None, Header(alias="Last-Event-ID")]
ListQuery = Annotated[list[str] | None, Query()]
_THREAD_STREAM_MODES = ("run_modes", "lifecycle", "state_update")
_RUN_FIELDS = (
    *("run_id", "thread_id", "assistant_id", "created_at", "updated_at", "status", "metadata", "kwargs"),
    *("multitask_strategy", "cancel_reason", "execution_id"),
)


class BatchItem(RunRequest):
    thread_id: Label | None = None


class RunSelection(RequestBody):
    thread_id: Label | None = None
    run_ids: Annotated[list[Label], Field(max_length=1000)] = []  # noqa: RUF012
    status: Literal["pending", "running", "all"] | None = None


@router.post("/threads/{thread_id}/runs/stream")
async def stream_run(request: ApiRequest, principal: Starter, thread_id: Label, body: RunRequest) -> Response:
    return await _start_and_follow(request, principal, thread_id, body, is_streamed=True)


@router.post("/threads/{thread_id}/runs/wait")
async def wait_for_run(request: ApiRequest, principal: Starter, thread_id: Label, body: RunRequest) -> Response:
    return await _start_and_follow(request, principal, thread_id, body, is_streamed=False)


@router.post("/threads/{thread_id}/runs")
async def create_run(request: ApiRequest, principal: Starter, thread_id: Label, body: RunRequest) -> Response:
    return _build_run_response(await _create_background_run(request, principal, thread_id, body))


@router.post("/runs/stream")
async def stream_stateless_run(request: ApiRequest, principal: Starter, body: RunRequest) -> Response:
    return await _start_and_follow(request, principal, None, body, is_streamed=True)


@router.post("/runs/wait")
async def wait_for_stateless_run(request: ApiRequest, principal: Starter, body: RunRequest) -> Response:
    return await _start_and_follow(request, principal, None, body, is_streamed=False)


@router.post("/runs")
async def create_stateless_run(request: ApiRequest, principal: Starter, body: RunRequest) -> Response:
    return _build_run_response(await _create_background_run(request, principal, None, body))


@router.post("/runs/batch")
async def create_run_batch(
    request: ApiRequest, principal: Starter, body: Annotated[list[BatchItem], Body(max_length=1000)]
) -> Response:
    runs = [await _create_background_run(request, principal, item.thread_id, item) for item in body]
    return build_response([wire_format.format_run(run) for run in runs])


@router.post("/runs/cancel")
async def cancel_runs(
    request: ApiRequest, principal: Starter, body: RunSelection, action: StopAction = "interrupt"
) -> Response:
    service = RunService(request.dependencies)
    if body.status and not body.run_ids:
        statuses = ("pending", "running") if body.status == "all" else (body.status,)
        await service.cancel_runs(principal, body.thread_id, statuses, action)
    elif body.thread_id and body.run_ids and not body.status:
        await service.cancel_runs(principal, body.thread_id, ("pending", "running"), action, body.run_ids)
    else:
        raise InvalidPayload("Pass either `status`, or both `thread_id` and `run_ids`.")
    return Response(status_code=204)


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    request: ApiRequest,
    principal: Reader,
    thread_id: Label,
    limit: Annotated[int, Query(ge=1, le=1000)] = 10,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    status: RunStatus | None = None,
    select: ListQuery = None,
) -> Response:
    fields = _parse_list_query("select", select, _RUN_FIELDS)
    thread = await resolve_thread(request.dependencies, principal, thread_id)
    items = []
    for run in await RunReader(request.dependencies, thread_id, thread.conversation_id).list_runs(
        status, offset, limit
    ):
        item = wire_format.format_run(run)
        if "kwargs" in fields and run.segment == 0:  # A client shows the inputs of the runs that are queued.
            for row in await queries.orchestrator.get_execution_input(
                request.dependencies.database, id=run.execution_id
            ):
                item["kwargs"]["input"] = from_json(row.input)
        items.append({field: item[field] for field in fields} if fields else item)
    return build_response(items)


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(request: ApiRequest, principal: Reader, thread_id: Label, run_id: Label) -> Response:
    return _build_run_response(await RunService(request.dependencies).get_run(principal, thread_id, run_id))


@router.delete("/threads/{thread_id}/runs/{run_id}")
async def delete_run(request: ApiRequest, principal: Starter, thread_id: Label, run_id: Label) -> Response:
    await RunService(request.dependencies).delete_run(principal, thread_id, run_id)
    return Response(status_code=204)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel")
async def cancel_run(
    request: ApiRequest, principal: Starter, thread_id: Label, run_id: Label, action: StopAction = "interrupt"
) -> Response:
    """The cancellation is committed before the response, so the parameter `wait` changes nothing."""
    await RunService(request.dependencies).cancel_run(principal, thread_id, run_id, action)
    return Response(status_code=204)


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(request: ApiRequest, principal: Reader, thread_id: Label, run_id: Label) -> Response:
    run = await RunService(request.dependencies).get_run(principal, thread_id, run_id)
    return await _open_response(follow_run(request.dependencies, run, is_streamed=False), None)


@router.get("/threads/{thread_id}/runs/{run_id}/stream")
async def join_run_stream(
    request: ApiRequest,
    principal: Reader,
    thread_id: Label,
    run_id: Label,
    cancel_on_disconnect: bool = False,
    stream_mode: ListQuery = None,
    last_event_id: LastEventIdHeader = None,
) -> Response:
    selected_modes = _parse_list_query("stream_mode", stream_mode, get_args(StreamMode))
    run = await RunService(request.dependencies).get_run(principal, thread_id, run_id)
    start = wire_format.parse_event_id(last_event_id)
    canceller = principal if cancel_on_disconnect else None
    events = follow_run(request.dependencies, run, is_streamed=True, start=start, canceller=canceller)
    modes = selected_modes or (run.details.stream.modes if run.details.stream else ("values",))
    is_reconnection = last_event_id == wire_format.START_EVENT_ID or isinstance(start, tuple)
    query = "&".join(f"stream_mode={mode}" for mode in selected_modes)
    return await _open_response(events, RunEventEncoder(modes, is_reconnection=is_reconnection), query and f"?{query}")


@router.get("/threads/{thread_id}/stream")
async def join_thread_stream(
    request: ApiRequest,
    principal: Reader,
    thread_id: Label,
    stream_mode: ListQuery = None,
    last_event_id: LastEventIdHeader = None,
    after: Annotated[str | None, Query(description="The default of the header Last-Event-ID.")] = None,
) -> Response:
    modes = _parse_list_query("stream_mode", stream_mode, _THREAD_STREAM_MODES) or ["run_modes"]
    thread = await resolve_thread(request.dependencies, principal, thread_id)
    reader = RunReader(request.dependencies, thread_id, thread.conversation_id)
    response = ReconnectableResponse(await open_thread_stream(reader, principal, modes, last_event_id or after))
    query = "&".join(f"stream_mode={mode}" for mode in modes)
    response.headers["Location"] = f"{wire_format.get_thread_path(thread_id)}/stream?{query}"
    return response


async def _create_background_run(
    request: ApiRequest, principal: Principal, thread_id: str | None, body: RunRequest
) -> Run:
    parent_trace = TraceContext.from_headers(request.headers)
    return await RunService(request.dependencies).create_run(principal, thread_id, body, parent_trace=parent_trace)


def _build_run_response(run: Run) -> Response:
    return build_response(wire_format.format_run(run), {"Content-Location": wire_format.get_run_path(run)})


async def _start_and_follow(
    request: ApiRequest, principal: Principal, thread_id: str | None, body: RunRequest, *, is_streamed: bool
) -> Response:
    parent_trace = TraceContext.from_headers(request.headers)
    events = start_and_follow_run(
        request.dependencies, principal, thread_id, body, is_streamed=is_streamed, parent_trace=parent_trace
    )
    response = await _open_response(events, RunEventEncoder(body.stream_options.modes) if is_streamed else None)
    if memory := request_memory.get():
        memory.release_body()  # The execution is committed, and the follower has dropped the body.
    return response


async def _open_response(
    events: AsyncGenerator[RunEvent], encoder: RunEventEncoder | None, location_query: str = ""
) -> Response:
    """Read the first event before the response starts, so that a rejected request gets an error status."""
    first_event = await anext(events)
    assert isinstance(first_event, RunStarted)
    response = (
        ReconnectableResponse(wire_format.encode_stream(first_event, events, encoder))
        if encoder
        else DelayedJsonResponse(wire_format.encode_result(events))
    )
    path = wire_format.get_run_path(first_event.run)
    location = f"{path}/stream{location_query}" if encoder else f"{path}/join"
    response.raw_headers += [(b"content-location", path.encode()), (b"location", location.encode())]
    return response


def _parse_list_query(name: str, values: list[str] | None, allowed_items: tuple[str, ...]) -> list[str]:
    """Python's client repeats a list parameter, or sends it empty. JavaScript's sends one JSON array."""
    items: list[Any] = []
    for value in filter(None, values or ()):
        try:
            items += from_json(value) if value.startswith("[") else [value]
        except ValueError:
            items.append(value)
    if unknown_items := [item for item in items if item not in allowed_items]:
        raise InvalidPayload(f"`{name}` has {unknown_items[0]!r}, which is not one of {', '.join(allowed_items)}.")
    return items
