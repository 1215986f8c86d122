"""The routes that create, read, update, delete and search threads."""

from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field

from recibo_api.agent_server.routing import RequestBody, build_response, create_router
from recibo_api.agent_server.state.models import Superstep
from recibo_api.agent_server.state.updates import apply_updates, parse_supersteps
from recibo_api.agent_server.thread_ttl import ThreadTtl, get_thread_ttl, set_thread_ttl
from recibo_api.agent_server.threads import service
from recibo_api.agent_server.threads.resolver import build_missing_thread_error, resolve_thread
from recibo_api.agent_server.threads.search import ThreadQuery, ThreadSearch
from recibo_api.agent_server.threads.views import (
    ALL_THREAD_FIELDS,
    extract_value,
    format_empty_thread,
    get_path_root,
    load_thread_views,
)
from recibo_api.auth.roles import Reader, Starter
from recibo_api.routers.common import ApiRequest
from recibo_contracts.errors import InvalidPayload, NotFound
from recibo_contracts.ids import Label

router = create_router()


class ThreadPatch(RequestBody):
    metadata: dict[str, Any] = {}  # noqa: RUF012
    ttl: ThreadTtl | None = None


class ThreadCreation(ThreadPatch):
    thread_id: Label | None = None
    if_exists: service.IfExists = "raise"
    supersteps: list[Superstep] = []  # noqa: RUF012


class ThreadPruning(RequestBody):
    thread_ids: Annotated[list[Label], Field(max_length=1000)]
    strategy: Literal["delete", "keep_latest"] = "delete"


@router.post("/threads")
async def create_thread(request: ApiRequest, principal: Starter, body: ThreadCreation) -> Response:
    dependencies = request.dependencies
    updates = parse_supersteps(body.supersteps)
    thread = await service.create_thread(dependencies, principal, body.thread_id, body.metadata, body.if_exists)
    if not thread.has_executions:
        await set_thread_ttl(dependencies.database, thread.conversation_id, body.ttl)
        if not updates.supersteps:
            return build_response(format_empty_thread(thread))
        await apply_updates(dependencies, principal, thread, updates)
    return build_response((await load_thread_views(dependencies, [thread]))[0])


@router.post("/threads/search")
async def search_threads(request: ApiRequest, principal: Reader, body: ThreadQuery) -> Response:
    threads = await (await ThreadSearch.authorize(request.dependencies, principal, body)).list_threads()
    fields = body.select or ALL_THREAD_FIELDS
    views = await load_thread_views(
        request.dependencies, threads, {*fields, *map(get_path_root, body.extract.values())}
    )
    items = [{field: view[field] for field in fields} for view in views]
    for item, view in zip(items, views, strict=True) if body.extract else ():
        item["extracted"] = {alias: extract_value(view, path) for alias, path in body.extract.items()}
    return build_response(items)


@router.post("/threads/count")
async def count_threads(request: ApiRequest, principal: Reader, body: ThreadQuery) -> Response:
    return build_response(await (await ThreadSearch.authorize(request.dependencies, principal, body)).count_threads())


@router.post("/threads/prune")
async def prune_threads(request: ApiRequest, principal: Starter, body: ThreadPruning) -> Response:
    if body.strategy == "keep_latest":
        raise InvalidPayload(
            "`strategy` can't be keep_latest: checkpoints share their payloads, and receipts refer to them. "
            "Use `delete`, or configure retention."
        )
    pruned_count = 0
    for thread_id in body.thread_ids:
        try:
            await service.delete_thread(request.dependencies, principal, thread_id)
        except NotFound:
            continue
        pruned_count += 1
    return build_response({"pruned_count": pruned_count})


@router.get("/threads/{thread_id}")
async def get_thread(request: ApiRequest, principal: Reader, thread_id: Label, include: str = "") -> Response:
    thread = await resolve_thread(request.dependencies, principal, thread_id)
    if thread.is_stateless:
        raise build_missing_thread_error(thread_id)
    (view,) = await load_thread_views(request.dependencies, [thread])
    if "ttl" in include.split(","):
        view["ttl"] = await get_thread_ttl(request.dependencies.database, thread.conversation_id)
    return build_response(view)


@router.patch("/threads/{thread_id}")
async def update_thread(request: ApiRequest, principal: Starter, thread_id: Label, body: ThreadPatch) -> Response:
    value: dict[str, Any] = {"metadata": dict(body.metadata)}
    thread = await resolve_thread(request.dependencies, principal, thread_id, "update", value)
    thread = await service.update_thread(request.dependencies, thread, value["metadata"])
    await set_thread_ttl(request.dependencies.database, thread.conversation_id, body.ttl)
    if "return=minimal" in request.headers.get("prefer", ""):
        return Response(status_code=204)
    return build_response((await load_thread_views(request.dependencies, [thread]))[0])


@router.delete("/threads/{thread_id}")
async def delete_thread(request: ApiRequest, principal: Starter, thread_id: Label) -> Response:
    await service.delete_thread(request.dependencies, principal, thread_id)
    return Response(status_code=204)
