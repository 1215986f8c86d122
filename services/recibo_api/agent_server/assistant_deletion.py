"""The route that deletes an assistant. It is outside `assistants`, because threads depend on that package."""

import contextlib

from fastapi import Response

from recibo_api.agent_server.assistants.service import AssistantService
from recibo_api.agent_server.routing import create_router
from recibo_api.agent_server.threads.search import MatchedThread, ThreadQuery, ThreadSearch
from recibo_api.agent_server.threads.service import delete_thread
from recibo_api.auth.roles import Starter
from recibo_api.dependencies import ApiDependencies
from recibo_api.routers.common import ApiRequest
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden, NotFound

_PAGE_SIZE = 1000

router = create_router()


@router.delete("/assistants/{assistant_id}")
async def delete_assistant(
    request: ApiRequest, principal: Starter, assistant_id: str, delete_threads: bool = False
) -> Response:
    async def delete_dependents(canonical_id: str) -> None:
        for thread_id in (
            await _list_thread_ids(request.dependencies, principal, canonical_id) if delete_threads else ()
        ):
            with contextlib.suppress(Forbidden, NotFound):
                await delete_thread(request.dependencies, principal, thread_id)

    await AssistantService(request.dependencies, principal).delete_assistant(assistant_id, delete_dependents)
    return Response(status_code=204)


async def _list_thread_ids(dependencies: ApiDependencies, principal: Principal, assistant_id: str) -> list[str]:
    threads: list[MatchedThread] = []
    while True:
        query = ThreadQuery(
            metadata={"assistant_id": assistant_id}, sort_order="asc", limit=_PAGE_SIZE, offset=len(threads)
        )
        threads += (page := await (await ThreadSearch.authorize(dependencies, principal, query)).list_threads())
        if len(page) < _PAGE_SIZE:
            # The project's handler for searches may have replaced the query's metadata.
            return [thread.thread_id for thread in threads if thread.metadata.get("assistant_id") == assistant_id]
