"""The A2A routes. Each JSON-RPC method checks its own roles, so the routes accept any authenticated principal."""

import json
from collections.abc import AsyncGenerator
from typing import Any

from a2a.utils.telemetry import disable_tracing
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.sse import format_sse_event

from recibo_api.a2a import agent_cards
from recibo_api.a2a.dispatcher import A2aDispatcher
from recibo_api.a2a.part_codec import expand_placeholders, wrap_request_data
from recibo_api.a2a.request_handler import A2aRequestHandler, CallContextBuilder
from recibo_api.auth.access_control import list_visible_flows
from recibo_api.auth.roles import AnyPrincipal
from recibo_api.exposure.public_url import find_base_url
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_api.parsing.request_body import parse_rpc_body
from recibo_api.routers.common import create_router
from recibo_api.streaming.event_follower import KEEP_ALIVE_SECONDS
from recibo_api.streaming.event_stream_response import EventStreamResponse
from recibo_contracts.ids import hash_parts


def create_a2a_router(target_service: ExposedTargetService, public_url: str | None) -> APIRouter:
    disable_tracing()  # The SDK's spans quote request payloads.
    dispatchers = {
        name: A2aDispatcher(A2aRequestHandler(target_service, target), CallContextBuilder(), enable_v0_3_compat=True)
        for name, target in target_service.targets_by_name.items()
    }
    router = create_router(include_in_schema=False)

    @router.get("/a2a/{name}/.well-known/agent-card.json")
    async def get_agent_card(request: Request, principal: AnyPrincipal, name: str) -> Response:
        target = target_service.get_target(name, principal)
        if not (base_url := find_base_url(public_url, request.headers.get("host", ""))):
            raise HTTPException(
                421, "An agent card contains the API's URL. Set RECIBO_PUBLIC_URL to the URL that clients use."
            )
        # An approver's client also needs a card, but an approver may not read schemas.
        schemas = (
            await target_service.get_schemas(target) if list_visible_flows(principal, [target.flow]) else (None, None)
        )
        card = agent_cards.build_agent_card(target, f"{base_url}/v1/a2a/{target.name}", *schemas)
        body = json.dumps(card, sort_keys=True).encode()  # Protobuf orders a map's keys differently in each process.
        headers = {"Cache-Control": "private, max-age=60", "Vary": "Authorization", "ETag": f'"{hash_parts(body)}"'}
        if headers["ETag"] in request.headers.get("if-none-match", ""):
            return Response(None, 304, headers)
        return Response(body, 200, headers, "application/json")

    @router.post("/a2a/{name}")
    @router.post("/a2a/{name}/")
    async def dispatch_rpc_request(request: Request, principal: AnyPrincipal, name: str) -> Response:
        dispatcher = dispatchers[target_service.get_target(name, principal).name]
        # The body is read outside the SDK, so that a body that exceeds a limit is rejected as on any other route.
        body = await request.body()
        wrap_request_data(rpc_request := parse_rpc_body(body), len(body))
        response = await dispatcher.handle_requests(_ParsedRequest(request, rpc_request) if rpc_request else request)
        if isinstance(response, JSONResponse):
            response.body = expand_placeholders(bytes(response.body))
            response.headers["Content-Length"] = str(len(response.body))
            if (status := getattr(request.state, "status", 0)) in (403, 429, 503):
                response.status_code = status
                response.headers.update({} if status == 403 else {"Retry-After": "1"})
        # The SDK's adapter for A2A 0.3 creates its own response.
        if isinstance(events := getattr(response, "body_iterator", None), AsyncGenerator):
            return EventStreamResponse(events, _encode_event, KEEP_ALIVE_SECONDS)
        return response

    return router


def _encode_event(fields: dict[str, str]) -> bytes:
    return expand_placeholders(format_sse_event(data_str=fields["data"], event=fields.get("event")))


class _ParsedRequest(Request):
    def __init__(self, request: Request, parsed_body: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._parsed_body = parsed_body

    async def json(self) -> Any:
        return self._parsed_body
