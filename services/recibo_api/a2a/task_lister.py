"""Implements the A2A method `ListTasks`."""

from datetime import UTC, datetime

from a2a.types import ListTasksRequest, ListTasksResponse, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_page_size
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from recibo_api.a2a.task_builder import TASK_STATES, A2aTaskBuilder
from recibo_api.auth.access_control import get_scope
from recibo_api.auth.project_user import ProjectUser
from recibo_api.auth.thread_access import select_allowed_executions
from recibo_api.exposure.models import ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload, NotFound
from recibo_contracts.ids import ExecutionId, Label
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.database import queries
from recibo_platform.engine.read_models import MAX_PAGE_BYTES

_FILTERS_BY_STATE = {state: status for status, state in TASK_STATES.items()} | {
    TaskState.TASK_STATE_UNSPECIFIED: None,
    TaskState.TASK_STATE_WORKING: "running",
    TaskState.TASK_STATE_INPUT_REQUIRED: "blocked",
}
_CURSOR_ADAPTER = TypeAdapter[tuple[datetime, str]](tuple[AwareDatetime, ExecutionId])
_CONTEXT_ID_ADAPTER = TypeAdapter[str](Label)


async def list_tasks(
    target_service: ExposedTargetService,
    target: ExposedTarget,
    params: ListTasksRequest,
    principal: Principal,
    history_limit: int | None,
) -> ListTasksResponse:
    """Return a page of the tasks of `target` that `principal` may read. A page ends early at `MAX_PAGE_BYTES`."""
    page_size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(page_size)
    try:
        cursor_time, cursor_id = _CURSOR_ADAPTER.validate_json(params.page_token) if params.page_token else (None, None)
        context_id = params.context_id and _CONTEXT_ID_ADAPTER.validate_python(params.context_id)
    except ValidationError:
        raise InvalidPayload("`pageToken` and `contextId` must be values from an earlier response.") from None
    has_start_time = params.HasField("status_timestamp_after")
    rows = await queries.execution_tree.list_tasks(
        target_service.dependencies.database,
        flow=target.flow,
        scope=get_scope(principal).to_json(),
        conversation_id=qualify_conversation_id(principal.tenant, context_id) if context_id else None,
        state=_FILTERS_BY_STATE.get(params.status, "unused"),
        changed_since=params.status_timestamp_after.ToDatetime(UTC) if has_start_time else None,
        cursor_time=cursor_time,
        cursor_id=cursor_id,
        limit=page_size + 1,
    )
    response = ListTasksResponse(page_size=page_size, total_size=rows[0].total_count)
    task_builder, page_bytes = A2aTaskBuilder(target_service, target), 0
    positions = [(row.changed_at, row.id) for row in rows if row.changed_at and row.id]
    allowed_ids = {execution_id for _, execution_id in positions}
    if isinstance(principal, ProjectUser):
        allowed_ids = await select_allowed_executions(target_service.dependencies.database, principal, [*allowed_ids])
    for index, (_, execution_id) in enumerate(positions):
        if index == page_size or page_bytes > MAX_PAGE_BYTES:
            response.next_page_token = _CURSOR_ADAPTER.dump_json(positions[index - 1]).decode()
            break
        if execution_id not in allowed_ids:
            continue
        try:
            task = await task_builder.build_task(
                await target_service.load_snapshot(execution_id), principal, history_limit
            )
        except NotFound:  # Retention or erasure has removed the execution since it was listed.
            continue
        if not params.include_artifacts:
            task.ClearField("artifacts")
        response.tasks.append(task)
        page_bytes += task.ByteSize()
    return response
