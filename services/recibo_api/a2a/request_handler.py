"""Implements the A2A methods for one exposed target. The SDK handles JSON-RPC, and there is no task store."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
)
from a2a.utils import errors as a2a
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length
from fastapi import Request

from recibo_api.a2a.event_translator import A2aEventTranslator
from recibo_api.a2a.message_handler import A2aMessageHandler
from recibo_api.a2a.task_builder import A2aTaskBuilder
from recibo_api.a2a.task_lister import list_tasks
from recibo_api.auth.middleware import get_principal
from recibo_api.auth.roles import READER_ROLES, require_role
from recibo_api.error_handlers import get_http_status
from recibo_api.exposure.models import ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService, sanitize_error
from recibo_api.readers.long_poll import MAX_WAIT_SECONDS
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden, sanitize_text
from recibo_platform.observability.tracing import TraceContext

_ERROR_TYPES_BY_STATUS: dict[int, type[a2a.A2AError]] = {
    403: a2a.InvalidRequestError,
    404: a2a.TaskNotFoundError,
    413: a2a.InvalidParamsError,
    422: a2a.InvalidParamsError,
}
_NO_PUSH_MESSAGE = "Push notifications are not supported. Subscribe to the task, or configure a webhook under `sinks`."


class CallContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


class A2aRequestHandler(RequestHandler):
    def __init__(self, target_service: ExposedTargetService, target: ExposedTarget) -> None:
        self._target_service = target_service
        self._target = target
        self._task_builder = A2aTaskBuilder(target_service, target)
        self._message_handler = A2aMessageHandler(target_service, target, self._task_builder)

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with _translate_errors(context) as principal:
            history_limit, trace = (
                _get_history_limit(params.configuration),
                TraceContext.from_headers(context.state["headers"]),
            )
            snapshot = await self._message_handler.handle_message(_validate_message(params), principal, trace)
            if snapshot.is_readable_by(principal) and not params.configuration.return_immediately:
                snapshot = await self._target_service.wait_until_ended_or_blocked(snapshot, MAX_WAIT_SECONDS)
            return await self._task_builder.build_task(snapshot, principal, history_limit)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _translate_errors(context) as principal:
            history_limit, trace = (
                _get_history_limit(params.configuration),
                TraceContext.from_headers(context.state["headers"]),
            )
            async with self._message_handler.handle_and_follow_message(_validate_message(params), principal, trace) as (
                snapshot,
                frames,
            ):
                yield await self._task_builder.build_task(snapshot, principal, history_limit)
                if snapshot.is_readable_by(principal):
                    translator = A2aEventTranslator(self._target_service, snapshot, principal)
                    del snapshot  # The stream may be idle for long.
                    async for event in translator.translate_frames(frames, until_ended=False):
                        yield event
                        del event

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        with _translate_errors(context) as principal:
            snapshot = await self._target_service.find_execution(params.id, principal, self._target)
            return await self._task_builder.build_task(snapshot, principal, _get_history_limit(params))

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        with _translate_errors(context, conflict_error_type=a2a.TaskNotCancelableError) as principal:
            return await self._task_builder.build_task(
                await self._target_service.cancel_execution(params.id, principal, self._target), principal, None
            )

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _translate_errors(context) as principal:
            require_role(principal, READER_ROLES)
            async with self._target_service.follow_execution(params.id, principal, self._target) as (snapshot, frames):
                if not snapshot.is_readable_by(principal):
                    raise Forbidden(
                        f"Subscribing to task {params.id} needs the role viewer, which {principal.name} lacks."
                    )
                if snapshot.has_ended:
                    raise a2a.UnsupportedOperationError(f"Task {params.id} has ended. Call GetTask for its result.")
                yield await self._task_builder.build_task(snapshot, principal, None)
                translator = A2aEventTranslator(self._target_service, snapshot, principal)
                del snapshot  # The stream may be idle for long.
                async for event in translator.translate_frames(frames, until_ended=True):
                    yield event
                    del event

    async def on_list_tasks(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        with _translate_errors(context) as principal:
            require_role(principal, READER_ROLES)
            return await list_tasks(self._target_service, self._target, params, principal, _get_history_limit(params))

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise a2a.UnsupportedOperationError("There is no extended agent card. Use .well-known/agent-card.json.")

    async def _reject_push_configuration(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise a2a.PushNotificationNotSupportedError(_NO_PUSH_MESSAGE)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _reject_push_configuration
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _reject_push_configuration


def _validate_message(params: SendMessageRequest) -> Message:
    validate_proto_required_fields(params)
    if params.configuration.HasField("task_push_notification_config"):
        raise a2a.PushNotificationNotSupportedError(_NO_PUSH_MESSAGE)
    return params.message


def _get_history_limit(options: GetTaskRequest | ListTasksRequest | SendMessageConfiguration) -> int | None:
    validate_history_length(options)
    return options.history_length if options.HasField("history_length") else None


@contextlib.contextmanager
def _translate_errors(
    context: ServerCallContext, conflict_error_type: type[a2a.A2AError] = a2a.InvalidParamsError
) -> Iterator[Principal]:
    """Yield the principal, and convert any error to an A2A error that carries the HTTP API's status code."""
    request: Request = context.state["request"]
    try:
        yield get_principal(request)
    except a2a.A2AError:
        raise
    except Exception as error:
        status = request.state.status = get_http_status(error)
        error_type = conflict_error_type if status == 409 else _ERROR_TYPES_BY_STATUS.get(status, a2a.InternalError)
        raise error_type(sanitize_text(str(sanitize_error(error))), {"status": str(status)}) from None
