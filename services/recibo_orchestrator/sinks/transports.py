"""Transports that deliver an event to a sink: a signed webhook, a user's handler, or the log."""

import asyncio
import base64
import functools
import hmac
import inspect
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
lazy import aiohttp

from recibo._internal.callbacks import await_if_needed
from recibo_contracts.config.base import Url
from recibo_contracts.config.workspace import Sink
from recibo_contracts.errors import ReciboError, SetupError, describe_error
from recibo_contracts.events import ExecutionEvent
from recibo_contracts.serialization.type_hints import get_signature
from recibo_platform.config.user_imports import import_object
from recibo_platform.observability.logging import log

type EventTransport = Callable[[ExecutionEvent], Awaitable[None]]

_BASE64_KEY_PREFIX = "whsec_"
_MIN_KEY_BYTES = 16


def load_transport(workspace_file: Path, name: str, sink: Sink) -> EventTransport:
    """Return the transport for `sink`, which `workspace_file` declares under `name`.

    Raises:
        SetupError: The handler can't be imported or has the wrong signature, or an environment variable is missing or
            invalid.
    """
    if sink.log:
        return _log_event
    if sink.handler:
        handler = import_object(workspace_file, sink.handler, f"the sink '{name}'")
        try:
            get_signature(handler).bind(None)
        except TypeError:
            raise SetupError(f"'{sink.handler}', the sink '{name}', must take one argument: the event.") from None
        return functools.partial(_call_handler, handler)
    try:
        url = sink.webhook or TypeAdapter[str](Url).validate_python(_read_required_variable(sink.webhook_env, name))
    except ValidationError:
        raise SetupError(f"{sink.webhook_env} must be a URL that starts with http:// or https://.") from None
    return WebhookTransport(url, _load_signing_key(sink.secret_env, name)).post_event


async def send_event(transport: EventTransport, fields: dict[str, Any], timeout_seconds: float) -> str | None:
    """Pass the event with `fields` to `transport`. Return an error message, or None on success."""
    try:
        async with asyncio.timeout(timeout_seconds) as timeout:
            await transport(ExecutionEvent.model_validate(fields))
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        return f"No response within {timeout_seconds:g} s." if timeout.expired() else describe_error(error)
    return None


def _read_required_variable(variable: str | None, sink: str) -> str:
    if not (value := os.environ.get(variable or "", "").strip()):
        raise SetupError(f"The sink '{sink}' needs the variable {variable}, in the orchestrator's environment.")
    return value


def _load_signing_key(variable: str | None, sink: str) -> bytes:
    text = _read_required_variable(variable, sink)
    try:
        key = (
            base64.b64decode(text.removeprefix(_BASE64_KEY_PREFIX))
            if text.startswith(_BASE64_KEY_PREFIX)
            else text.encode()
        )
    except ValueError:
        key = b""
    if len(key) < _MIN_KEY_BYTES:
        raise SetupError(
            f"{variable} must contain at least {_MIN_KEY_BYTES} bytes: as text, or as {_BASE64_KEY_PREFIX}BASE64."
        )
    return key


async def _log_event(event: ExecutionEvent) -> None:
    log.info("event", **event.model_dump(mode="json", exclude={"labels", "detail"}))


async def _call_handler(handler: Callable[[ExecutionEvent], Any], event: ExecutionEvent) -> None:
    await await_if_needed(
        handler(event) if inspect.iscoroutinefunction(handler) else await asyncio.to_thread(handler, event)
    )


class WebhookTransport:
    """Posts events with a Standard Webhooks signature. Errors omit the URL, which may contain a secret."""

    def __init__(self, url: str, key: bytes) -> None:
        self._url = url
        self._signing_key = key
        self._create_session = aiohttp.ClientSession  # Resolves the lazy import at start-up, not in a delivery.
        self._session: aiohttp.ClientSession | None = None

    async def post_event(self, event: ExecutionEvent) -> None:
        body, timestamp = event.model_dump_json().encode(), str(int(time.time()))
        signature = hmac.digest(self._signing_key, f"{event.id}.{timestamp}.".encode() + body, "sha256")
        headers = {"webhook-id": event.id, "webhook-timestamp": timestamp, "Content-Type": "application/json"}
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        self._session = self._session or self._create_session()
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                status = response.status
        except aiohttp.ClientError as error:
            raise ReciboError(f"The webhook can't be reached ({type(error).__name__}).") from None
        if not 200 <= status < 300:
            raise ReciboError(f"The webhook answered {status}.")
