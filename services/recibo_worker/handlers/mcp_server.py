"""A client for MCP servers, built on the official SDK. Each request opens a new connection."""

import asyncio
import contextlib
import importlib
import json
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import IO, Any

from recibo.adapters._tracing import SpanFactory, get_trace_headers
from recibo.agents._contracts import IDEMPOTENCY_KEY_META_FIELD, McpCall, create_mcp_effect
from recibo.agents._tools import MAX_TOOL_RESULT_CHARS
from recibo.errors import NonRetryable, NotApplied
from recibo.handlers import Context, EffectHandler
from recibo_contracts.config.agents import McpServerBinding
from recibo_contracts.errors import ReciboError, describe_error
from recibo_contracts.ids import suggest_name
from recibo_contracts.redaction import mask_values
from recibo_contracts.serialization.codec import truncate_text
from recibo_worker.handlers.config_loading import (
    MAX_STDERR_BYTES,
    format_stderr_tail,
    mask_credentials,
    read_required_variables,
)

_TOOL_CACHE_TTL_SECONDS = 300
_MAX_TOOL_PAGES = 100


class RequestNotSentError(ReciboError):
    """The request was not sent to the server."""


class McpServer:
    def __init__(self, name: str, binding: McpServerBinding, workspace_directory: Path) -> None:
        self._description = f"The MCP server '{name}'"
        self._name = name
        self._binding = binding
        self._workspace_directory = workspace_directory
        self._cached_tools: dict[str, Any] = {}
        self._cache_expires_at = 0.0
        self._cache_lock = asyncio.Lock()
        # The import takes about a second, so it happens at load time and not within a call's timeout.
        self._sdk: Any = importlib.import_module("mcp")

    async def describe_tool(self, tool_name: str) -> tuple[str, dict[str, Any]]:
        """Return the tool's description and argument schema. Raise `NonRetryable` if the server does not list it."""
        async with self._cache_lock:
            if time.monotonic() > self._cache_expires_at or tool_name not in self._cached_tools:
                self._cached_tools = await self._send_request(self._list_tools)
                self._cache_expires_at = time.monotonic() + _TOOL_CACHE_TTL_SECONDS
        if tool_name not in self._cached_tools:
            raise NonRetryable(
                f"{self._description} has no tool '{tool_name}'. {suggest_name(tool_name, self._cached_tools)}"
            )
        return self._cached_tools[tool_name].get("description", ""), self._cached_tools[tool_name]["inputSchema"]

    async def call_tool(self, tool_name: str, arguments: dict[str, Any], idempotency_key: str | None = None) -> str:
        """Call a tool and return its result as text, with credentials masked.

        Raises:
            RequestNotSentError: The connection or the initialization failed.
            NonRetryable: A required environment variable is unset or invalid.
            ReciboError: The tool reported an error, or the server returned no result.
        """
        meta = get_trace_headers() | ({IDEMPOTENCY_KEY_META_FIELD: idempotency_key} if idempotency_key else {})
        result = _dump_json_data(
            await self._send_request(lambda session: session.call_tool(tool_name, arguments, meta=meta))
        )
        text = "\n".join(map(_format_content_part, result.get("content", ()))) or json.dumps(
            result.get("structuredContent")
        )
        if result.get("isError"):
            raise self._create_error(ReciboError, f"answered '{tool_name}' with an error: {text}")
        secrets = self._read_secrets()
        bearer = {"TOKEN": secrets[self._binding.token_env]} if self._binding.token_env else {}
        return truncate_text(mask_credentials(mask_credentials(text, secrets), bearer), MAX_TOOL_RESULT_CHARS)

    def as_effect(self) -> EffectHandler[McpCall, str]:
        """Return the effect handler that calls this server's tools."""

        async def handle(call: McpCall, ctx: Context) -> str:
            if call.tool not in self._binding.tools:
                raise NotApplied(f"'{call.tool}' is not among the `tools` of '{self._name}'.", retry=False)
            span = SpanFactory(self._name, ctx).tool(call.tool, call.tool_call_id, call.arguments)
            try:
                text: str = await span.around(lambda: self.call_tool(call.tool, call.arguments, ctx.idempotency_key))
            except (RequestNotSentError, NonRetryable) as error:
                # Any other failure leaves the outcome unknown: a tool may report an error after it has acted.
                raise NotApplied(str(error), retry=isinstance(error, RequestNotSentError)) from None
            return text

        return EffectHandler(handle, create_mcp_effect(self._name, self._binding), None)

    async def _list_tools(self, session: Any) -> dict[str, Any]:
        tools: dict[str, Any] = {}
        page_params = None
        for _ in range(_MAX_TOOL_PAGES):
            response = _dump_json_data(await session.list_tools(params=page_params))
            tools |= {tool["name"]: tool for tool in response["tools"]}
            if not response.get("nextCursor"):
                break
            page_params = self._sdk.types.PaginatedRequestParams(cursor=response["nextCursor"])
        return tools

    async def _send_request(self, request: Callable[[Any], Awaitable[Any]]) -> Any:
        secrets, was_sent, responses = self._read_secrets(), False, []
        # By default, a stdio server's stderr goes to the worker's log, where its secrets would not be masked.
        with tempfile.TemporaryFile() as stderr_file:
            try:
                async with (
                    # This timeout is shorter than the effect's, so that a server that never completes initialization
                    # does not leave the effect in doubt.
                    asyncio.timeout(self._binding.timeout / 2) as timeout,
                    # The client initializes a session only if the server's protocol revision has that handshake.
                    self._sdk.Client(self._open_streams(secrets, stderr_file), cache=None) as client,
                ):
                    timeout.reschedule(asyncio.get_running_loop().time() + self._binding.timeout)
                    was_sent = True
                    responses.append(await request(client.session))
            except Exception as error:
                offset = max(os.fstat(stderr_file.fileno()).st_size - MAX_STDERR_BYTES, 0)
                stderr_tail = format_stderr_tail(
                    os.pread(stderr_file.fileno(), MAX_STDERR_BYTES, offset), secrets.values()
                )
                cause = f"{_describe_first_error(error)} {stderr_tail}".strip()
                if not was_sent:
                    raise self._create_error(RequestNotSentError, f"can't be reached: {cause}") from None
                # After a response has arrived, a failure to close the connection is ignored.
                if not responses:
                    raise self._create_error(ReciboError, f"gave no result: {cause}") from None
        return responses[0]

    @contextlib.asynccontextmanager
    async def _open_streams(self, secrets: dict[str, str], stderr_file: IO[bytes]) -> AsyncIterator[Any]:
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client
        from mcp.shared._httpx_utils import create_mcp_http_client

        binding = self._binding
        headers = {header: secrets[name].strip() for header, name in binding.headers_env.items()}
        if binding.token_env:
            headers["Authorization"] = f"Bearer {secrets[binding.token_env].strip()}"
        async with contextlib.AsyncExitStack() as stack:
            if binding.command:
                program, *arguments = binding.command
                server_parameters = self._sdk.StdioServerParameters(
                    command=program, args=arguments, env=secrets, cwd=self._workspace_directory
                )
                transport = self._sdk.stdio_client(server_parameters, stderr_file)
            elif binding.transport == "sse":
                transport = sse_client(str(binding.url), headers, sse_read_timeout=binding.timeout)
            else:
                client: Any = await stack.enter_async_context(create_mcp_http_client(headers))
                client.timeout = binding.timeout
                transport = streamable_http_client(str(binding.url), http_client=client)
            yield await stack.enter_async_context(transport)

    def _read_secrets(self) -> dict[str, str]:
        binding = self._binding
        variables = read_required_variables(
            filter(None, (*binding.env, binding.token_env, *binding.headers_env.values())), self._description
        )
        for name, value in variables.items() if binding.url else ():
            # The value is checked here, because the HTTP library's error message would contain it.
            if not (value.isascii() and value.strip().isprintable()):
                raise NonRetryable(f"{self._description} can't be sent {name}: a header holds one line of ASCII.")
        return variables

    def _create_error(self, error_type: type[ReciboError], message: str) -> ReciboError:
        return error_type(f"{self._description} {mask_values(message, self._read_secrets().values())}")


def _dump_json_data(result: Any) -> Any:
    """Return `result` as JSON data with the protocol's field names."""
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def _format_content_part(part: dict[str, Any]) -> str:
    if part["type"] == "resource_link":
        return str(part["uri"])
    return str(part.get("resource", part).get("text", f"[{part['type']} content left out]"))


def _describe_first_error(error: BaseException) -> str:
    return (
        _describe_first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else describe_error(error)
    )
