"""Serves the API's requests to describe a graph, to validate a state update, and to embed a Store item or a query."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from recibo_contracts import messages
from recibo_contracts.errors import LimitExceeded, NotFound, Unavailable, describe_error
from recibo_contracts.project_messages import (
    EmbeddingRequest,
    GraphDescriptionRequest,
    Operation,
    OperationResponse,
    UpdateValidationRequest,
    get_operation_subject,
)
from recibo_orchestrator.execution.update_validation import validate_update
from recibo_orchestrator.langgraph_integration.store import PostgresStoreFactory
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_orchestrator.loading.graph_description import describe_graph
from recibo_platform.database.connection import UNAVAILABLE_ERRORS
from recibo_platform.messaging.broker import IncomingMessage, Route
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.messaging.middleware import DeadLetterMiddleware, InvalidMessageHandler
from recibo_platform.runtime.periodic_task import spawn_task


def build_operation_routes(
    bus: MessageBus, flows: Sequence[LoadedFlow], stores: PostgresStoreFactory, on_invalid: InvalidMessageHandler
) -> list[Route[Any]]:
    def get_current_flow(name: str) -> LoadedFlow:
        for flow in flows:
            if flow.is_current and flow.name == name:
                return flow
        raise NotFound(f"The orchestrator has not loaded the flow '{name}'.")

    async def handle_description_request(request: GraphDescriptionRequest) -> Any:
        return await asyncio.to_thread(describe_graph, get_current_flow(request.flow).graph, request)

    async def handle_validation_request(request: UpdateValidationRequest) -> Any:
        return await validate_update(stores.database, get_current_flow(request.flow), request)

    async def handle_embedding_request(request: EmbeddingRequest) -> Any:
        if request.key is not None:
            return await stores.indexer.embed_written_item(stores.api_model, request.namespace, request.key)
        return await stores.indexer.prepare_search(stores.api_model, request.namespace, request.query)

    return [
        _build_route(bus, "describe_graph", GraphDescriptionRequest, handle_description_request, on_invalid),
        _build_route(bus, "embed", EmbeddingRequest, handle_embedding_request, on_invalid),
        _build_route(bus, "validate_update", UpdateValidationRequest, handle_validation_request, on_invalid),
    ]


def _build_route[M: messages.BusMessage](
    bus: MessageBus,
    operation: Operation,
    message_type: type[M],
    compute_result: Callable[[M], Awaitable[Any]],
    on_invalid: InvalidMessageHandler,
) -> Route[M]:
    async def send_response(request: M, reply_subject: str) -> None:
        try:
            data = encode_message(OperationResponse(v=messages.SCHEMA_VERSION, result=await compute_result(request)))
            if len(data) > bus.client.max_payload:
                raise LimitExceeded(f"The result is {len(data):,} bytes; the limit is {bus.client.max_payload:,}.")
        except UNAVAILABLE_ERRORS:
            data = _encode_error(Unavailable("PostgreSQL is not available."))
        except (Exception, SystemExit) as error:  # The project's code may raise anything.
            data = _encode_error(error)
        with contextlib.suppress(Unavailable):
            await bus.publish(reply_subject, data)

    async def handle_message(request: M, message: IncomingMessage) -> None:
        # A subscription handles one message at a time, and a model may be slow. A reply goes only to an inbox.
        if message.reply_to.startswith("_INBOX."):
            spawn_task(send_response(request, message.reply_to))

    return Route(
        subject=get_operation_subject(bus.subjects, operation),
        queue_group="orchestrators",
        message_type=message_type,
        reply_type=OperationResponse,
        handler=handle_message,
        middlewares=[functools.partial(DeadLetterMiddleware, record_dead_letter=on_invalid)],
        channel_name=operation,
        description=message_type.__doc__ or "",
    )


def _encode_error(error: BaseException) -> bytes:
    response = OperationResponse(
        v=messages.SCHEMA_VERSION, error_message=describe_error(error), exceeds_limit=isinstance(error, LimitExceeded)
    )
    return encode_message(response)
