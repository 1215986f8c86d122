"""The asynchronous client of the HTTP API. The blocking `Client` runs the same coroutines."""

import math
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Self, TypedDict, Unpack, overload

from pydantic_core import to_json

from recibo.client._control_methods import ControlMethods
from recibo.client._debugging_methods import DebuggingMethods
from recibo.client._decision_methods import DecisionMethods
from recibo.client._ledger_methods import LedgerMethods
from recibo.client._request_builders import (
    build_api_path,
    build_start_request,
    clamp_wait_seconds,
    encode_body,
    encode_start_body,
)
from recibo.client._streams import EventCursor, FrameCursor, read_stream
from recibo.client._transport import ApiRequest, ApiTransport, resolve_tenant, resolve_url_and_token
from recibo.client._workspace_methods import WorkspaceMethods
from recibo.errors import ExecutionFailed
from recibo_contracts import http
from recibo_contracts.durations import Duration, parse_duration
lazy from recibo_contracts.events import Event
lazy from recibo_contracts.http import (
    ENDED,
    CallRecord,
    Conversation,
    Execution,
    Frame,
    IfBusy,
    Page,
    Status,
)
lazy from recibo_contracts.serialization.codec import Codec

LONG_POLL_SECONDS = 5
"""A long poll returns early only if the execution ends, so `wait` may detect `needs_attention` this much later."""


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`. All except `timeout` have the meanings and defaults of `AsyncClient.start`."""

    conversation_id: str | None
    labels: Mapping[str, str] | None
    key: str | None
    priority: int
    context: Any
    if_busy: IfBusy
    timeout: Duration | None
    """How long to wait for the execution to end. The default is no limit."""


class AsyncClient(ControlMethods, DebuggingMethods, DecisionMethods, LedgerMethods, WorkspaceMethods):
    """An asynchronous client of the HTTP API.

    Every method raises `UsageError` for an empty id or name, and for a malformed idempotency key.

    Args:
        url: The API's base URL. The default is RECIBO_API_URL, or else that of the running `recibo dev`.
        token: The bearer token. The default is RECIBO_TOKEN, or else that of the running `recibo dev`.
        retry_for: How long after its first failure a request is retried, if the API is unreachable or overloaded and
            the request is safe to repeat.
        on_behalf_of: The user as whom an integration starts, reads, signals and answers.
        tenant: The tenant to act in, if the token has none. The default is RECIBO_TENANT.

    Raises:
        SetupError: The URL or the token is missing or malformed.
    """

    _is_blocking: ClassVar[bool] = False

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_for: Duration = 30,
        on_behalf_of: str | None = None,
        tenant: str | None = None,
    ) -> None:
        self.url, token = resolve_url_and_token(url, token)
        self._api = ApiTransport(
            self.url,
            token,
            parse_duration(retry_for),
            blocking=self._is_blocking,
            on_behalf_of=on_behalf_of,
            tenant=resolve_tenant(tenant),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the client's connections."""
        await self._api.close()

    async def start(
        self,
        flow: str,
        input: Any,
        *,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        key: str | None = None,
        wait: Duration = 0,
        traceparent: str | None = None,
        priority: int = 0,
        delay: Duration | None = None,
        start_at: datetime | None = None,
        deadline: Duration | None = None,
        on_behalf_of: str | None = None,
        context: Any = None,
        if_busy: IfBusy = "queue",
        stream: bool = False,
    ) -> Execution:
        """Start an execution. A repeated request with the same `key` returns the same execution.

        Args:
            flow: The flow's name.
            input: The flow's input: a JSON value, a Pydantic model or a dataclass.
            conversation_id: The conversation that the execution continues.
            labels: Labels to attach to the execution.
            key: The idempotency key. The default is a random key, which covers only this call's retries.
            wait: How long to wait for the execution to end, up to 300 seconds.
            traceparent: The W3C trace context to continue.
            priority: From -100 to 100. Among queued work, the higher priority runs first.
            delay: How long to postpone the start.
            start_at: When to start, as a timezone-aware time. It excludes `delay`.
            deadline: How long after its start the execution is cancelled.
            on_behalf_of: The user for whom an integration makes this request.
            context: The graph's `runtime.context`. It requires the role `integration`.
            if_busy: Whether to queue, reject or cancel if the conversation has unfinished executions.
            stream: Whether the execution publishes its tokens and updates.

        Returns:
            The execution, once it is committed, or with `wait` once it has ended or `wait` has elapsed.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        fields: dict[str, Any] = {"conversation_id": conversation_id, "labels": labels or {}, "priority": priority}
        fields |= {"delay": delay, "start_at": start_at, "deadline": deadline, "on_behalf_of": on_behalf_of}
        body = encode_start_body(fields | {"if_busy": if_busy, "stream": stream}, input, context)
        return await self._api.fetch_model(
            Execution, build_start_request(build_api_path("flows", flow, "executions"), body, key, wait, traceparent)
        )

    def stream(
        self,
        flow: str,
        input: Any,
        *,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        key: str | None = None,
        traceparent: str | None = None,
        priority: int = 0,
        deadline: Duration | None = None,
        on_behalf_of: str | None = None,
        context: Any = None,
        if_busy: IfBusy = "queue",
    ) -> AsyncGenerator[Frame]:
        """Start an execution on the first iteration, and stream it. A lost connection is reopened.

        Args:
            flow: The flow's name.
            input: The flow's input: a JSON value, a Pydantic model or a dataclass.
            conversation_id: The conversation that the execution continues.
            labels: Labels to attach to the execution.
            key: The idempotency key. The default is a random key, which covers only this call's retries.
            traceparent: The W3C trace context to continue.
            priority: From -100 to 100. Among queued work, the higher priority runs first.
            deadline: How long after its start the execution is cancelled.
            on_behalf_of: The user for whom an integration makes this request.
            context: The graph's `runtime.context`. It requires the role `integration`.
            if_busy: Whether to queue, reject or cancel if the conversation has unfinished executions.

        Yields:
            The execution's frames, from `start` to `end`.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        fields: dict[str, Any] = {"conversation_id": conversation_id, "labels": labels or {}, "priority": priority}
        fields |= {"deadline": deadline, "on_behalf_of": on_behalf_of, "if_busy": if_busy}
        body = encode_start_body(fields, input, context)
        request = build_start_request(build_api_path("flows", flow, "stream"), body, key, 0, traceparent)
        return read_stream(self._api, FrameCursor(request))

    def watch(self, execution_id: str) -> AsyncGenerator[Frame]:
        """Stream an existing execution. A lost connection is reopened.

        Args:
            execution_id: The execution's id.

        Yields:
            Frames for the whole timeline, for the tokens that are produced from now on, and for the end.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        request = ApiRequest("GET", build_api_path("executions", execution_id, "stream"))
        return read_stream(self._api, FrameCursor(request))

    async def list_conversations(
        self, *, flow: str | None = None, tenant: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[Execution]:
        """List the conversations that were started with a `conversation_id`.

        Args:
            flow: The flow name to match.
            tenant: The tenant to match.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page with the latest execution of each conversation, newest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"flow": flow, "tenant": tenant, "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[Execution], ApiRequest("GET", build_api_path("conversations"), query))

    async def conversation(
        self, conversation_id: str, *, at: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Conversation:
        """Get a conversation.

        Args:
            conversation_id: The conversation's id.
            at: The id of the execution whose final state to return. The default is the current state.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            The conversation's state, and a page of its executions, newest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"at": at, "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(
            Conversation, ApiRequest("GET", build_api_path("conversations", conversation_id), query)
        )

    async def wait(self, execution_id: str, *, timeout: Duration | None = None) -> Execution:
        """Wait until an execution has ended or needs attention.

        Args:
            execution_id: The execution's id.
            timeout: How long to wait. The default is no limit.

        Returns:
            The execution in that status.

        Raises:
            TimeoutError: `timeout` expired. The execution continues.
            ApiError: The API rejected the request or is unreachable.
        """
        deadline = _compute_deadline(timeout)
        return await self._poll_execution(await self.execution(execution_id), deadline)

    @overload
    async def run[Out](self, flow: str, input: Any, *, output: type[Out], **options: Unpack[RunOptions]) -> Out: ...
    @overload
    async def run(self, flow: str, input: Any, **options: Unpack[RunOptions]) -> Any: ...
    async def run(self, flow: str, input: Any, *, output: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Start an execution, wait for it to end, and return its output.

        Args:
            flow: The flow's name.
            input: The flow's input: a JSON value, a Pydantic model or a dataclass.
            output: The type as which the output is validated.
            **options: See `RunOptions`.

        Returns:
            The flow's output, as the type `output`, or as JSON values if `output` is omitted.

        Raises:
            ExecutionFailed: The execution failed, was cancelled or needs attention.
            TimeoutError: `timeout` expired. The execution continues.
            InvalidPayload: An argument can't be sent unchanged, or the output doesn't match `output`.
            ApiError: The API rejected the request or is unreachable.
        """
        # Python does not check `**options` at run time, and `start` accepts more options than `run` does.
        if unknown_options := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run() got an unexpected keyword argument '{min(unknown_options)}'")
        start_options: dict[str, Any] = dict(options)
        deadline = _compute_deadline(start_options.pop("timeout", None))
        execution = await self.start(flow, input, wait=_compute_poll_seconds(deadline), **start_options)
        execution = await self._poll_execution(execution, deadline)
        if execution.status != "completed":
            raise ExecutionFailed(_describe_missing_output(execution), execution.execution_id, execution.error)
        if output is None:
            return execution.output
        return Codec(output, f"The output of execution {execution.execution_id}").decode(to_json(execution.output))

    async def _poll_execution(self, execution: Execution, deadline: float) -> Execution:
        while execution.status not in ENDED and execution.status != "needs_attention":
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"Execution {execution.execution_id} is still {execution.status} after the timeout. "
                    "It was not cancelled: call `wait` to continue waiting."
                )
            execution = await self.execution(execution.execution_id, wait=_compute_poll_seconds(deadline))
        return execution

    async def execution(self, execution_id: str, *, wait: Duration = 0) -> Execution:
        """Get an execution.

        Args:
            execution_id: The execution's id.
            wait: How long to wait for the execution to end, up to 300 seconds.

        Returns:
            The execution in its current status.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            Execution,
            ApiRequest("GET", build_api_path("executions", execution_id), wait_seconds=clamp_wait_seconds(wait)),
        )

    async def executions(
        self,
        *,
        status: Status | None = None,
        flow: str | None = None,
        version: str | None = None,
        conversation_id: str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        ids: Sequence[str] | None = None,
        short_id: str | None = None,
        waiting_for: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Execution]:
        """List the executions that match all the filters.

        Args:
            status: The status to match.
            flow: The flow name to match.
            version: The flow version to match.
            conversation_id: The conversation id to match.
            tenant: The tenant to match.
            labels: The labels that an execution must have.
            parent_id: The id of the parent execution to match.
            since: The start of the time range.
            until: The end of the time range.
            ids: The execution ids to match.
            short_id: The last 6 or more characters of an execution's id.
            waiting_for: A capability for which one of an execution's calls must be waiting.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of executions, newest first, with their `waits` and without their outputs.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        if ids is not None and not ids:  # A query with no `id` parameter would match every execution.
            return Page(items=[])
        query: dict[str, Any] = {"status": status, "flow": flow, "version": version, "conversation_id": conversation_id}
        query |= {"label": [f"{name}={value}" for name, value in (labels or {}).items()], "parent_id": parent_id}
        query |= {"since": since and since.isoformat(), "until": until and until.isoformat(), "tenant": tenant}
        query |= {"id": list(ids or ()), "short_id": short_id, "waiting_for": waiting_for}
        request = ApiRequest("GET", build_api_path("executions"), query | {"limit": limit, "cursor": cursor})
        return await self._api.fetch_model(Page[Execution], request)

    async def calls(
        self, execution_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[CallRecord]:
        """List an execution's calls.

        Args:
            execution_id: The execution's id.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of receipts, oldest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "calls")
        return await self._api.fetch_model(
            Page[CallRecord], ApiRequest("GET", path, {"limit": limit, "cursor": cursor})
        )

    def events(self, execution_id: str, *, follow: bool = True, after: int | None = None) -> AsyncGenerator[Event]:
        """Read an execution's timeline. A lost connection resumes with no gap or duplicate.

        Args:
            execution_id: The execution's id.
            follow: Whether to continue until the execution ends. If False, only existing events are read.
            after: The number of the last event to skip.

        Yields:
            The events, in order.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return read_stream(self._api, EventCursor(execution_id, follow, after))

    async def call(self, call_id: str, *, wait: Duration = 0) -> CallRecord:
        """Get a call.

        Args:
            call_id: The call's id.
            wait: How long to wait for the call's result, up to 300 seconds.

        Returns:
            The call's receipt.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            CallRecord, ApiRequest("GET", build_api_path("calls", call_id), wait_seconds=clamp_wait_seconds(wait))
        )

    async def delegate(
        self,
        capability: str,
        input: Any,
        *,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        key: str | None = None,
        wait: Duration = 0,
        traceparent: str | None = None,
        priority: int = 0,
    ) -> CallRecord:
        """Make one recorded delegation without a graph, for a process that another runtime orchestrates.

        Args:
            capability: The capability's name.
            input: The capability's input.
            conversation_id: The conversation to which the call belongs.
            labels: Labels to attach to the execution.
            key: The idempotency key. The default is a random key, which covers only this call's retries.
            wait: How long to wait for the call's result, up to 300 seconds.
            traceparent: The W3C trace context to continue.
            priority: From -100 to 100. Among queued work, the higher priority runs first.

        Returns:
            The call's receipt.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        # A flow's input is serialised by alias. A capability's input is serialised by field name, as a graph sends it.
        fields = {"conversation_id": conversation_id, "labels": labels or {}, "priority": priority}
        body = encode_body(http.StartCall, fields, "input", input, by_alias=False)
        request = build_start_request(build_api_path("capabilities", capability, "calls"), body, key, wait, traceparent)
        return await self._api.fetch_model(CallRecord, request)


def _compute_deadline(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + parse_duration(timeout)


def _compute_poll_seconds(deadline: float) -> float:
    return max(0, min(LONG_POLL_SECONDS, deadline - time.monotonic()))


def _describe_missing_output(execution: Execution) -> str:
    subject = f"Execution {execution.execution_id} of '{execution.flow}'"
    if execution.status == "needs_attention" and execution.attention:
        return f"{subject} needs attention: {execution.attention.message} Next: {execution.attention.next_step}"
    if execution.status == "failed" and execution.error:
        return f"{subject} failed ({execution.error.category}): {execution.error.message}"
    return f"{subject} is {execution.status}."
