"""Serves the MCP tools over streamable HTTP, using the official SDK."""

from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from recibo_api.auth.middleware import MAX_BODY_BYTES, get_principal
from recibo_api.exposure.target_service import sanitize_error
from recibo_api.mcp.tools import McpToolHandler
from recibo_contracts.errors import NotFound, sanitize_text

RPC_REQUEST_SCOPE_KEY = "rpc_request"
"""The ASGI scope's key for the parsed body. The SDK's own copy of the arguments has rounded numbers."""


def create_session_manager(name: str, tool_handler: McpToolHandler) -> StreamableHTTPSessionManager:
    async def list_tools(context: Any, _params: Any) -> types.ListToolsResult:
        try:
            return types.ListToolsResult.model_validate(await tool_handler.list_tools(get_principal(context.request)))
        except Exception as error:
            raise sanitize_error(error) from None

    async def call_tool(context: Any, params: Any) -> types.CallToolResult:
        try:
            tool_handler.require_tool(params.name, get_principal(context.request))
        except NotFound as error:
            raise MCPError(types.INVALID_PARAMS, sanitize_text(str(error))) from None
        request, meta = context.request, dict(params.meta or {})
        arguments = request.scope[RPC_REQUEST_SCOPE_KEY]["params"].get("arguments") or {}
        result = await tool_handler.call_tool(params.name, arguments, meta, get_principal(request), request.headers)
        return types.CallToolResult.model_validate(result)

    server = Server(name)
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    server.middleware.clear()  # The default middleware would record error messages in spans.
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_BODY_BYTES
    )
