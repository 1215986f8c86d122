"""Serves the API's requests to run a flow's custom validators, which JSON Schema cannot express."""

import functools
from typing import override

from nats.aio.subscription import Subscription
from pydantic import ValidationError

from recibo_contracts import messages
from recibo_contracts.errors import MAX_DESCRIBED_ERRORS, describe_error, list_field_paths
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_platform.messaging.broker import IncomingMessage, Route
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.messaging.middleware import (
    CallNext,
    DeadLetterMiddleware,
    InvalidMessageHandler,
    ReplyMiddleware,
    RouteMiddleware,
)


class _ReplySubjectMiddleware(RouteMiddleware):
    """Drops a request whose reply subject is not an inbox, so that a sender cannot direct the reply elsewhere."""

    @override
    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        if message.reply_to.startswith("_INBOX."):
            await call_next(message)


async def subscribe_input_validator(
    bus: MessageBus, flow: LoadedFlow, on_invalid_message: InvalidMessageHandler
) -> Subscription:
    """Start to serve the validation requests for `flow`."""
    return await bus.broker.subscribe(build_validation_route(bus, flow, on_invalid_message))


def build_validation_route(
    bus: MessageBus, flow: LoadedFlow, on_invalid_message: InvalidMessageHandler
) -> Route[messages.InputValidationRequest]:
    """Return the route that validates inputs and contexts for `flow`."""

    async def handle_request(
        request: messages.InputValidationRequest, _message: IncomingMessage
    ) -> messages.InputValidationResponse:
        return _validate_request(flow, request)

    return Route(
        subject=bus.subjects.get_validation_subject(flow.name),
        queue_group="orchestrators",
        message_type=messages.InputValidationRequest,
        reply_type=messages.InputValidationResponse,
        handler=handle_request,
        middlewares=[
            functools.partial(DeadLetterMiddleware, record_dead_letter=on_invalid_message),
            _ReplySubjectMiddleware,
            functools.partial(ReplyMiddleware, publish=bus.publish),
        ],
        channel_name="vet",
        description="The API asks an orchestrator to run a flow's custom validators on an input and a context.",
    )


def _validate_request(flow: LoadedFlow, request: messages.InputValidationRequest) -> messages.InputValidationResponse:
    try:
        flow.input_codec.decode(request.input)
        flow.context_schema.build_context(request.caller, request.context, strict=True)
        flow.context_schema.reject_unknown_fields(request.context)
    except BaseException as error:  # A user's validator may raise any exception, or call `sys.exit()`.
        return messages.InputValidationResponse(
            v=messages.SCHEMA_VERSION, error_message=describe_error(error), invalid_fields=_list_invalid_fields(error)
        )
    return messages.InputValidationResponse(v=messages.SCHEMA_VERSION)


def _list_invalid_fields(error: BaseException) -> tuple[str, ...]:
    """A codec raises `InvalidPayload` while it handles Pydantic's error, which has the field paths."""
    if not isinstance(cause := error.__context__, ValidationError):
        return ()
    return tuple(list_field_paths(detail["loc"] for detail in cause.errors()[:MAX_DESCRIBED_ERRORS]))
