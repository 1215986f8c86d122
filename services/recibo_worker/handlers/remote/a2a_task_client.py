"""Runs a remote A2A task for one attempt: starts or resumes the task, waits for it, and cancels it if necessary."""

import asyncio
import contextlib
from collections.abc import Callable

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    TaskState,
)
from a2a.utils import errors

from recibo.errors import InvalidOutput, NonRetryable
from recibo.handlers import Context
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.calls.models import RemoteTask
from recibo_contracts.errors import InvalidPayload, ReciboError, describe_error
from recibo_contracts.events import describe_dropped_progress
from recibo_contracts.tenants import qualify_key
from recibo_worker.handlers.remote.a2a_messages import RemoteTaskState, StreamMessageInterceptor
from recibo_worker.handlers.remote.endpoint import (
    ConnectionFailedError,
    HttpStatusError,
    IncompleteResponseError,
    RemoteEndpoint,
)

_INITIAL_POLL_INTERVAL_SECONDS = 0.05
_MAX_POLL_INTERVAL_SECONDS = 2.0
_OUTPUT_TIMEOUT_SECONDS = 2.0
"""The time that a stream may take to deliver the output after it has reported that the task has ended."""
_CANCEL_TIMEOUT_SECONDS = 5.0
_MAX_STATUS_MESSAGES = 100
_REJECTION_ERRORS = (
    *(errors.InvalidParamsError, errors.InvalidRequestError, errors.ContentTypeNotSupportedError),
    *(errors.MethodNotFoundError, errors.UnsupportedOperationError, errors.VersionNotSupportedError),
    errors.ExtensionSupportRequiredError,
)
_FAILURE_DESCRIPTIONS = {
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_CANCELED: "cancelled the task",
    TaskState.TASK_STATE_REJECTED: "rejected the task",
    TaskState.TASK_STATE_INPUT_REQUIRED: "requested further input, which a specialist cannot do",
    TaskState.TASK_STATE_AUTH_REQUIRED: "requested further credentials",
}
_INTERRUPTED_STATES = TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED


def _is_resumable_error(error: BaseException | None) -> bool:
    """Return whether the next attempt will resume the remote task after `error`."""
    return isinstance(error, ReciboError | errors.InternalError) and not isinstance(
        error, InvalidOutput | InvalidPayload
    )


class A2aTaskClient:
    _client: Client

    def __init__(self, endpoint: RemoteEndpoint, http_client: httpx.AsyncClient, ctx: Context) -> None:
        self._endpoint = endpoint
        self._http_client = http_client
        self._ctx = ctx
        self._remote_task = ctx.relay.task or RemoteTask()
        self._task_state = RemoteTaskState()
        self._task_recorded = asyncio.Event()
        self._last_status_text = ""
        self._status_message_count = 0

    async def run(self, build_parts: Callable[[AgentCard], list[Part]]) -> tuple[str, bool]:
        """Run the remote task to completion.

        Args:
            build_parts: Returns the parts of the message to send, given the agent's card.

        Returns:
            The output as text, and whether that text is the JSON of a data part.

        Raises:
            InvalidOutput: The response is not valid A2A or has no usable output.
            NonRetryable: The agent rejected the request, or requires further input or credentials.
            ReciboError: The request or the remote task failed.
        """
        name, sanitize_text = self._endpoint.name, self._endpoint.sanitize_text
        try:
            await self._run_task_with_cleanup(build_parts(await self._connect()))
            self._raise_if_failed()
            return self._task_state.extract_output()
        except InvalidPayload as error:
            raise InvalidOutput(f"{name} returned unusable output: {error}.") from None
        except ReciboError:
            raise
        except _REJECTION_ERRORS as error:
            raise NonRetryable(f"{name} rejected the request: {sanitize_text(describe_error(error))}") from None
        except (errors.InternalError, errors.TaskNotFoundError) as error:
            raise ReciboError(f"{name} failed: {sanitize_text(describe_error(error))}") from None
        # The A2A SDK propagates its parsers' exceptions, which have many types.
        except Exception as error:
            raise InvalidOutput(
                f"{name} returned a response that is not valid A2A: {sanitize_text(describe_error(error))}"
            ) from None
        finally:
            self._flush_status_messages()

    async def _connect(self) -> AgentCard:
        url = self._endpoint.url
        base_url = str(url.copy_with(query=None, fragment=None))
        resolver = (
            A2ACardResolver(self._http_client, base_url, "")
            if url.path.endswith(".json")
            else A2ACardResolver(self._http_client, base_url)
        )
        config = ClientConfig(
            polling=True, httpx_client=self._http_client, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
        )
        factory = ClientFactory(config)
        card = await resolver.get_agent_card()
        try:
            self._client = factory.create(card, [StreamMessageInterceptor(lambda: self._task_state)])
        except ValueError:
            raise NonRetryable(f"{self._endpoint.name} has a card with neither JSON-RPC nor HTTP+JSON.") from None
        return card

    async def _run_task_with_cleanup(self, parts: list[Part]) -> None:
        """Follow the remote task, and cancel it if no later attempt will resume it.

        The follower is a separate asyncio task, so that a request in flight when the attempt is interrupted can still
        return the id of the remote task to cancel.
        """
        follower = asyncio.create_task(self._follow_task(parts))
        try:
            await asyncio.wait([follower])
            follower.result()
        finally:
            try:
                is_abandoned = self._ctx.relay.is_last() or (
                    follower.done() and not _is_resumable_error(follower.exception())
                )
                if self._task_state.status.state in _INTERRUPTED_STATES or (
                    self._task_state.is_in_progress and is_abandoned
                ):
                    await self._cancel_task(follower)
            finally:
                follower.cancel()
                await asyncio.gather(follower, return_exceptions=True)

    async def _cancel_task(self, follower: asyncio.Task[None]) -> None:
        # A failure to cancel must not replace the call's original error.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_CANCEL_TIMEOUT_SECONDS):
                if not (self._remote_task.id or follower.done()):
                    await self._task_recorded.wait()
                if self._remote_task.id:
                    await self._client.cancel_task(CancelTaskRequest(id=self._remote_task.id))

    async def _follow_task(self, parts: list[Part]) -> None:
        if not (self._remote_task.id and await self._resume_task(self._remote_task.id)):
            await self._send_message(parts)
        poll_count = 0
        while self._task_state.is_in_progress:
            if not self._task_state.id:
                raise InvalidPayload("the response is neither a task nor a message")
            await asyncio.sleep(
                compute_backoff_delay(
                    poll_count,
                    initial_seconds=_INITIAL_POLL_INTERVAL_SECONDS,
                    max_seconds=_MAX_POLL_INTERVAL_SECONDS,
                    multiplier=1.5,
                )
            )
            await self._poll_task(self._task_state.id)
            poll_count += 1

    async def _resume_task(self, task_id: str) -> bool:
        """Resume the remote task of an earlier attempt, or return False if a message must be sent instead.

        If the remote cannot return the task, the message id is reused. If the task failed, a new message id is used.
        """
        try:
            await self._poll_task(task_id)
        except HttpStatusError as error:
            if error.status in (401, 403):
                raise
        except (errors.TaskNotFoundError, *_REJECTION_ERRORS):
            pass
        else:
            if self._task_state.status.state not in _FAILURE_DESCRIPTIONS:
                self._task_state.set_id(task_id)
                self._ctx.progress(f"Resumed the remote task {self._endpoint.sanitize_text(task_id)}.")
                return True
            self._remote_task = self._remote_task.create_successor()
        self._remote_task, self._task_state = RemoteTask(number=self._remote_task.number), RemoteTaskState()
        return False

    async def _send_message(self, parts: list[Part]) -> None:
        ctx, task_number = self._ctx, self._remote_task.number
        message_id = ctx.delegation_id if task_number == 1 else f"{ctx.delegation_id}-{task_number}"
        message = Message(
            message_id=message_id,
            context_id=qualify_key(ctx.tenant, ctx.conversation_id),
            role=Role.ROLE_USER,
            parts=parts,
        )
        events = self._client.send_message(SendMessageRequest(message=message))
        try:
            async with contextlib.aclosing(events), asyncio.timeout(None) as output_timeout:  # type: ignore[type-var]
                async for event in events:
                    self._task_state.apply_event(event)
                    self._record_task()
                    self._report_status_text()
                    if not self._task_state.is_in_progress:
                        if self._task_state.has_output:
                            return
                        output_timeout.reschedule(
                            output_timeout.when() or asyncio.get_running_loop().time() + _OUTPUT_TIMEOUT_SECONDS
                        )
        except IncompleteResponseError, TimeoutError:
            if not self._task_state.id:
                raise
        # The stream ended without the output.
        if self._task_state.id and not self._task_state.is_in_progress:
            with contextlib.suppress(ReciboError, errors.A2AError):
                await self._poll_task(self._task_state.id)

    def _record_task(self) -> None:
        if self._task_recorded.is_set():
            return
        task_id = self._task_state.id
        try:
            self._remote_task = RemoteTask(number=self._remote_task.number, id=task_id or None)
        except ValueError:
            raise InvalidPayload("the task id is too long or has a control character") from None
        self._task_recorded.set()
        progress_message = (
            f"Started the remote task {self._endpoint.sanitize_text(task_id)}."
            if task_id
            else "The remote agent responded without creating a task."
        )
        self._ctx.relay.keep(self._remote_task, progress_message)

    async def _poll_task(self, task_id: str) -> None:
        """Fetch the task's state. Transient errors are ignored until the deadline, because the task keeps running."""
        try:
            self._task_state.apply_snapshot(await self._client.get_task(GetTaskRequest(id=task_id, history_length=1)))
        except ConnectionFailedError, IncompleteResponseError:
            return
        except HttpStatusError as error:
            if error.status < 500 and error.status != 429:
                raise ReciboError(str(error)) if self._task_state.id else error from None
        self._report_status_text()

    def _report_status_text(self) -> None:
        status_text = self._task_state.status_text
        if self._task_state.is_in_progress and status_text and status_text != self._last_status_text:
            self._last_status_text, self._status_message_count = status_text, self._status_message_count + 1
            if self._status_message_count <= _MAX_STATUS_MESSAGES:
                self._ctx.progress(self._endpoint.sanitize_text(status_text))

    def _flush_status_messages(self) -> None:
        """Record the last status message, and the number of earlier messages that exceeded `_MAX_STATUS_MESSAGES`."""
        excess_count = self._status_message_count - _MAX_STATUS_MESSAGES
        if excess_count > 1:
            self._ctx.progress(describe_dropped_progress(excess_count - 1))
        if excess_count > 0:
            self._ctx.progress(self._endpoint.sanitize_text(self._last_status_text))

    def _raise_if_failed(self) -> None:
        state = self._task_state.status.state
        if state in _FAILURE_DESCRIPTIONS:
            status_text = self._endpoint.sanitize_text(self._task_state.status_text)
            error_type = NonRetryable if state in (*_INTERRUPTED_STATES, TaskState.TASK_STATE_REJECTED) else ReciboError
            raise error_type(
                f"{self._endpoint.name} {_FAILURE_DESCRIPTIONS[state]}" + (f": {status_text}" if status_text else ".")
            )
