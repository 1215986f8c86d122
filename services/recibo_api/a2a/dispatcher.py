"""The SDK's JSON-RPC dispatcher, with streams that retain no event after it is sent.

The SDK's generators keep a stream's first and latest event in several encodings, and the first has the task's input.
"""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any, override

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import SendMessageRequest
from a2a.utils import json_utils
from a2a.utils.constants import PROTOCOL_VERSION_1_0
from a2a.utils.errors import A2AError
from a2a.utils.proto_utils import to_stream_response
from a2a.utils.version_validator import validate_version
from fastapi import Response
from fastapi.sse import format_sse_event
from google.protobuf.json_format import MessageToDict

from recibo_api.a2a.part_codec import expand_placeholders
from recibo_api.streaming.event_follower import KEEP_ALIVE_SECONDS
from recibo_api.streaming.event_stream_response import EventStreamResponse


class A2aDispatcher(JsonRpcDispatcher):
    @override
    @validate_version(PROTOCOL_VERSION_1_0)
    async def _process_streaming_request(
        self, request_id: str | int | None, request_obj: Any, context: ServerCallContext
    ) -> AsyncGenerator[dict[str, Any]]:
        events = (
            self.request_handler.on_message_send_stream(request_obj, context)
            if isinstance(request_obj, SendMessageRequest)
            else self.request_handler.on_subscribe_to_task(request_obj, context)
        )
        # The first event precedes the response, so that a rejected request gets an error instead of a stream.
        return _generate_responses(request_id, await anext(events), events)

    @override
    def _create_response(
        self, context: ServerCallContext, handler_result: AsyncGenerator[dict[str, Any]] | dict[str, Any]
    ) -> Response:
        if isinstance(handler_result, AsyncGenerator):
            return EventStreamResponse(handler_result, _encode_response, KEEP_ALIVE_SECONDS)
        return super()._create_response(context, handler_result)


async def _generate_responses(
    request_id: str | int | None, event: Event | None, later_events: AsyncGenerator[Event]
) -> AsyncGenerator[dict[str, Any]]:
    async with contextlib.aclosing(later_events):
        try:
            while event is not None:
                yield {"result": MessageToDict(to_stream_response(event)), "id": request_id, "jsonrpc": "2.0"}
                del event
                event = await anext(later_events, None)
        except A2AError as error:
            yield build_error_response(request_id, error)


def _encode_response(response: dict[str, Any]) -> bytes:
    event_type = "error" if "error" in response else None
    return expand_placeholders(format_sse_event(data_str=json_utils.dumps(response), event=event_type))
