"""Applies the project's `threads` handlers to the executions and conversations of /v1, A2A and MCP.

There, a project's user has a starter's access, which the handlers can only narrow. No function affects another caller.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic_core import from_json

from recibo_api.auth.access_control import check_execution_access, get_scope, includes_any_question
from recibo_api.auth.authorization import Grant, authorize
from recibo_api.auth.project_user import ProjectUser
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import get_execution_id
from recibo_contracts.tenants import qualify_conversation_id, split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import HasFlows, check_conversation_access
from recibo_platform.database.query import Session

type ThreadAction = Literal["read", "create_run"]
"""A signal or an answer continues an execution, as a run with `command.resume` does, so it is a `create_run`."""


def build_run_value(thread_id: str, assistant_id: str | None = None, input: Any = None) -> dict[str, Any]:
    """Return the `value` of a `create_run` handler."""
    return {
        "thread_id": thread_id,
        "assistant_id": assistant_id,
        "run_id": None,
        "metadata": {},
        "kwargs": {"input": input, "command": None, "config": {"configurable": {}}, "context": {}},
    }


async def _is_allowed(principal: Principal, action: ThreadAction, stored_thread_id: str, metadata: str) -> bool:
    thread_id = split_conversation_id(stored_thread_id)[1]
    value = {"thread_id": thread_id} if action == "read" else build_run_value(thread_id)
    return (await authorize(principal, "threads", action, value)).matches(from_json(metadata))


async def check_execution_thread(database: Session, principal: Principal, id: str, action: ThreadAction) -> None:
    """Raise `NotFound`, or the handler's error, unless the handler allows `action` on the execution's thread."""
    if isinstance(principal, ProjectUser):
        await check_execution_access(database, get_scope(principal), id)
        rows = await queries.thread_access.list_execution_threads(database, ids=[id])
        if not (rows and await _is_allowed(principal, action, rows[0].thread_id, rows[0].metadata)):
            raise NotFound(f"There is no execution {id}.")


async def check_call_thread(database: Session, principal: Principal, id: str, action: ThreadAction) -> None:
    """Like `check_execution_thread`. A reviewer role that a question names gives access to it in any thread."""
    if isinstance(principal, ProjectUser) and not await includes_any_question(database, get_scope(principal), [id]):
        await check_execution_thread(database, principal, get_execution_id(id), action)


async def check_conversation_thread(database: Session, principal: Principal, id: str, action: ThreadAction) -> None:
    if isinstance(principal, ProjectUser):
        stored_id = qualify_conversation_id(principal.tenant, id)
        await check_conversation_access(database, get_scope(principal), stored_id)
        (row,) = await queries.thread_access.get_conversation_thread(database, conversation_id=stored_id)
        if row.is_deleted or not await _is_allowed(principal, action, row.thread_id, row.metadata):
            raise NotFound(f"There is no conversation {id!r}.")


async def filter_executions(
    database: Session, principal: Principal, page: http.Page[http.Execution]
) -> http.Page[http.Execution]:
    """Return `page` without the executions that the `search` handler's filter excludes."""
    if not isinstance(principal, ProjectUser):
        return page
    allowed_ids = await select_allowed_executions(database, principal, [item.execution_id for item in page.items])
    return page.model_copy(update={"items": [item for item in page.items if item.execution_id in allowed_ids]})


async def filter_questions(
    database: Session, principal: Principal, page: http.Page[http.Question]
) -> http.Page[http.Question]:
    hidden_ids = await find_hidden_question_ids(
        database, principal, ((item.id, item, item.roles) for item in page.items)
    )
    return page.model_copy(update={"items": [item for item in page.items if item.id not in hidden_ids]})


async def find_hidden_question_ids(
    database: Session, principal: Principal, questions: Iterable[tuple[str, HasFlows, tuple[str, ...]]]
) -> set[str]:
    """Return the questions that the `search` handler excludes, unless they name a reviewer role of `principal`.

    Each item of `questions` has a question's id, its execution and its roles.
    """
    if not isinstance(principal, ProjectUser):
        return set()
    scope = get_scope(principal)
    own_ids = [id for id, execution, roles in questions if not scope.includes_question(execution, roles)]
    execution_ids = list(map(get_execution_id, own_ids))
    allowed_ids = await select_allowed_executions(database, principal, execution_ids) if own_ids else ()
    return {id for id in own_ids if get_execution_id(id) not in allowed_ids}


async def select_allowed_executions(database: Session, principal: Principal, ids: Sequence[str]) -> set[str]:
    """Return those of the executions `ids` that the `search` handler's filter allows."""
    value: dict[str, Any] = {"metadata": {}, "values": {}, "status": None, "limit": len(ids), "offset": 0}
    grant = await authorize(principal, "threads", "search", value)
    searched = Grant(grant.scope, value["metadata"] or {})  # A handler may narrow a search by changing its `metadata`.
    return {
        row.execution_id
        for row in await queries.thread_access.list_execution_threads(database, ids=list(ids))
        if grant.matches(metadata := from_json(row.metadata)) and searched.matches(metadata)
    }
