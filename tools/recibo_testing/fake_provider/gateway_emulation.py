"""The gateway's validation, engine policy, fallback and retries, for a `Mesh`, which runs no gateway."""

import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator

from recibo_contracts.config.workspace import Workspace
from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME, find_gateway_error
from recibo_gateway.engine_policy import list_fallback_chain
from recibo_gateway.errors import GatewayError
from recibo_gateway.failure_tracker import FailureTracker, build_engine_failure_error
from recibo_gateway.providers.error_classification import classify_response
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_testing.fake_provider import replies
from recibo_testing.fake_provider.replies import Reply, Request
from recibo_testing.in_memory.store import InMemoryDatabase

PATH_PREFIX = "/gateway"
SPECIALIST_TOKEN_PREFIX = "scripted."
"""A handler's token is this prefix followed by its call's id, a dot and its attempt's token."""
_DEADLINE_SECONDS = 60
"""A call's default timeout. Retry delays count toward it, although no real time passes."""


class EnginePolicies:
    """The workspace of each open `Mesh` that uses a provider."""

    def __init__(self) -> None:
        self._workspaces: dict[InMemoryDatabase, Workspace] = {}

    @contextlib.contextmanager
    def attach_workspace(self, database: InMemoryDatabase, workspace: Workspace) -> Iterator[None]:
        """Apply the policy of `workspace` to the calls in `database` until the context exits."""
        self._workspaces[database] = workspace
        try:
            yield
        finally:
            del self._workspaces[database]

    def list_fallback_chain(self, authorization: str, request: ModelRequest) -> list[str]:
        """Return the engines to try. Any name is an engine if the workspace declares no engine or not the caller."""
        call_id = authorization.removeprefix("Bearer ").removeprefix(SPECIALIST_TOKEN_PREFIX).partition(".")[0]
        for database, workspace in list(self._workspaces.items()):
            if workspace.engines and database.has_call(call_id):
                call_name, flow = database.get_call_name_and_flow(call_id)
                if call_name == NODE_MODEL_CALL_NAME:
                    return list_fallback_chain(workspace, flow, True, request)
                if call_name in workspace.workers:
                    return list_fallback_chain(workspace, call_name, False, request)
        return [request.body["model"]]


async def request_with_fallback(
    request: Request, chain: list[str], send_request: Callable[[Request], Awaitable[Reply]]
) -> tuple[str, Reply]:
    """Return the first reply that the gateway would forward, and its engine. Raise `GatewayError` if there is none."""
    tracker, primary, remaining_seconds = FailureTracker(), chain[0], float(_DEADLINE_SECONDS)
    while True:
        for engine in chain:
            tracker.request_counts[engine] += 1
            reply = await send_request(dataclasses.replace(request, body=request.body | {"model": engine}))
            if (failure := _classify_reply(reply, bool(request.body.get("stream")))) is None:
                return engine, reply
            tracker.record_failure(engine, failure.copy_with_reason(failure.reason.rstrip(".")), engine == primary)
        delay_seconds, retried_engines = tracker.schedule_retry(remaining_seconds)
        chain = [engine for engine in chain if engine in retried_engines]
        remaining_seconds -= delay_seconds


def build_broken_stream_error(engine: str) -> GatewayError:
    return build_engine_failure_error(engine, _build_lost_connection_error())


def is_failure(reply: Reply, is_stream: bool) -> bool:
    """Return whether `reply` fails before its first byte reaches the caller."""
    return reply.status >= 400 or reply.break_after == 0 or (reply.break_after is not None and not is_stream)


def _build_lost_connection_error() -> EngineError:
    return EngineError("the connection was lost", transient=True)


def _classify_reply(reply: Reply, is_stream: bool) -> EngineError | None:
    if not is_failure(reply, is_stream):
        return None
    if reply.status < 400:
        return _build_lost_connection_error()
    if find_gateway_error(reply.text or ""):  # The script imitates an error from the gateway itself.
        return None
    retry_after = None if reply.retry_after is None else str(reply.retry_after)
    return classify_response(reply.status, json.dumps(replies.render_error(reply)).encode(), retry_after, None)
