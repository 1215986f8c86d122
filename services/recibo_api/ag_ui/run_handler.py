"""Decides whether an AG-UI request starts, resumes, cancels or only follows a run, and streams that run."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from ag_ui import core as ag_ui
from ag_ui.encoder import EventEncoder
from fastapi.sse import KEEPALIVE_COMMENT

from recibo_api.ag_ui import run_input
from recibo_api.ag_ui.event_translator import EventTranslator
from recibo_api.ag_ui.interrupts import match_resume_entries
from recibo_api.ag_ui.thread_view import MESSAGE_ID_KEY, RUN_ID_KEY, ThreadView, read_thread_view
from recibo_api.agent_server.checkpoints.values import get_thread_values
from recibo_api.agent_server.interrupts import list_open_questions
from recibo_api.agent_server.runs.events import GraphEvent, KeepAlive, RunEnded, RunEvent, RunStarted
from recibo_api.agent_server.runs.follower import follow_run, start_and_follow_run
from recibo_api.agent_server.runs.models import Command, Run, RunRequest
from recibo_api.agent_server.runs.service import RunService
from recibo_api.agent_server.threads.resolver import (
    authorize_thread_action,
    build_missing_thread_error,
    check_thread_access,
    find_thread,
)
from recibo_api.dependencies import ApiDependencies
from recibo_api.exposure.models import ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload, Unavailable
from recibo_contracts.ids import hash_parts
from recibo_platform.observability.tracing import TraceContext

_ENCODER = EventEncoder()


class RunHandler:
    """Handles one request."""

    def __init__(
        self,
        target_service: ExposedTargetService,
        target: ExposedTarget,
        principal: Principal,
        body: ag_ui.RunAgentInput,
        parent_trace: TraceContext | None,
    ) -> None:
        self._target_service = target_service
        self._dependencies = target_service.dependencies
        self._target = target
        self._principal = principal
        self._body = body
        self._parent_trace = parent_trace

    async def open_stream(self) -> AsyncGenerator[bytes]:
        """Return the response's body, or raise the error of a rejected request."""
        thread = await self._read_thread()
        translator = EventTranslator(self._body.thread_id, self._body.run_id, thread.message_ids)
        action = thread.runs[0] if thread.has_run(self._body.run_id) else await self._plan_run(thread)
        if isinstance(action, Run):
            events = follow_run(self._dependencies, action, is_streamed=not action.has_ended)
        else:
            events = self._start_run(action)
        first_event = await anext(events)
        assert isinstance(first_event, RunStarted)
        first_chunk = _encode_events(translator.translate_start(first_event.run))
        if isinstance(action, Run) and not action.has_ended:
            # The snapshot removes an unfinished message from the client, because its tokens are sent again.
            first_chunk += _encode_events(translator.translate_values(thread.values))
        return _stream_events(self._dependencies, first_chunk, events, translator)

    async def _read_thread(self) -> ThreadView:
        thread_id = self._body.thread_id
        if thread := await find_thread(self._dependencies, self._principal.tenant, thread_id):
            grant = await authorize_thread_action(self._principal, thread_id, "read", {})
            await check_thread_access(self._dependencies, self._principal, thread, grant)
            if thread.flow not in (None, self._target.flow):
                raise Conflict(f"The thread {thread_id!r} belongs to the flow '{thread.flow}'. Use another `threadId`.")
        elif self._body.resume:
            raise build_missing_thread_error(thread_id)
        return await read_thread_view(self._dependencies, thread)

    async def _plan_run(self, thread: ThreadView) -> RunRequest | Run:
        """Return the request for a new run, or else the run to follow."""
        body, latest_run = self._body, thread.latest_run
        waiting_run = latest_run if latest_run and latest_run.is_waiting else None
        questions = await list_open_questions(self._dependencies, waiting_run.execution_id) if waiting_run else []
        resumption = match_resume_entries(body.resume or (), questions)
        new_messages = run_input.select_new_messages(body.messages, thread)
        if resumption.answers:
            if new_messages:
                raise InvalidPayload(
                    f"A run that resolves an interrupt can't also add the message {new_messages[-1]['id']!r}. "
                    "Send it in the next run, or cancel the interrupt."
                )
            return self._build_request(command=Command(resume=resumption.answers))
        if waiting_run and resumption.has_cancellation and not new_messages:
            service = RunService(self._dependencies)
            await service.cancel_run(self._principal, body.thread_id, waiting_run.run_id, "interrupt")
            return await service.get_run(self._principal, body.thread_id, waiting_run.run_id)
        if latest_run and not new_messages and (waiting_run or body.resume or not latest_run.has_ended):
            return latest_run
        schema, _ = await self._target_service.get_schemas(self._target)
        bus = self._dependencies.call_service.bus
        state = await run_input.select_changed_state(bus, self._target.flow, schema, body, thread)
        if new_messages or state or latest_run is None:
            input = run_input.build_input(self._target, schema, body, new_messages, state)
            return self._build_request(input=input, message_id=new_messages[-1]["id"] if new_messages else None)
        is_retry = latest_run.status in ("error", "timeout") and body.messages
        return self._build_request() if is_retry else latest_run

    def _build_request(
        self, *, input: Any = None, command: Command | None = None, message_id: str | None = None
    ) -> RunRequest:
        return RunRequest(
            assistant_id=self._target.flow,
            input=input,
            command=command,
            metadata={RUN_ID_KEY: self._body.run_id} | ({} if message_id is None else {MESSAGE_ID_KEY: message_id}),
            stream_mode=["messages-tuple", "values", "custom"],
            stream_subgraphs=True,
            multitask_strategy="reject",
            if_not_exists="create",
            strict_resume=True,
        )

    def _start_run(self, request: RunRequest) -> AsyncGenerator[RunEvent]:
        """Concurrent requests all find a message new, so its id is the idempotency key, whatever their `runId`."""
        key_name = MESSAGE_ID_KEY if MESSAGE_ID_KEY in request.metadata else RUN_ID_KEY
        return start_and_follow_run(
            self._dependencies,
            self._principal,
            self._body.thread_id,
            request,
            is_streamed=True,
            parent_trace=self._parent_trace,
            idempotency_key=hash_parts(self._body.thread_id, key_name, request.metadata[key_name]),
        )


def _encode_events(events: Iterable[ag_ui.BaseEvent]) -> bytes:
    return "".join(map(_ENCODER.encode, events)).encode()


async def _stream_events(
    dependencies: ApiDependencies, first_chunk: bytes, events: AsyncGenerator[RunEvent], translator: EventTranslator
) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(events):
        yield first_chunk
        try:
            async for event in events:
                if isinstance(event, KeepAlive):
                    yield KEEPALIVE_COMMENT
                elif isinstance(event, RunEnded):
                    values = await get_thread_values(dependencies, event.run.conversation_id, event.run.execution_id)
                    yield _encode_events(translator.translate_end(event, values))
                elif isinstance(event, GraphEvent) and (
                    data := _encode_events(translator.translate_graph_event(event))
                ):
                    yield data
        except Unavailable as error:  # The run continues, and the same request follows it again.
            yield _encode_events([ag_ui.RunErrorEvent(message=str(error), code="unavailable")])
