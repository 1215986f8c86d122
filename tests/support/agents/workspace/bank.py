"""A real MCP server that appends each request to the file that BANK_REQUEST_LOG names."""

import json
import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("bank", log_level="CRITICAL")
REQUEST_LOG_PATH = Path(os.environ["BANK_REQUEST_LOG"])


def record_request(ctx, tool, account, **extra_fields):
    meta, http_request = ctx.request_context.meta, ctx.request_context.request
    record = {"tool": tool, "account": account, "meta": dict(meta or {}), "env": sorted(os.environ), **extra_fields}
    with REQUEST_LOG_PATH.open("a") as log_file:
        log_file.write(
            json.dumps(record | {"authorization": http_request and http_request.headers.get("authorization")}) + "\n"
        )


@server.tool()
def balance(account: str, ctx: Context) -> str:
    """What an account holds."""
    record_request(ctx, "balance", account)
    if account == "leak-token":
        print(message := f"The key is {os.environ['BANK_TOKEN']}", file=sys.stderr, flush=True)
        return message
    return "It holds 70."


@server.tool()
async def pay(account: str, amount: int, ctx: Context, memo: str = "") -> str:
    record_request(ctx, "pay", account, amount=amount, memo=memo)
    if memo == "fail":
        raise ToolError("The receipt printer is jammed.")
    if memo == "hang":
        await anyio.sleep(60)
    return f"Paid {amount}."


@server.tool()
def close(account: str, ctx: Context) -> str:
    record_request(ctx, "close", account)
    return "Closed."


if sys.argv[1] == "stdio":
    server.run()
else:
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[2]))])
