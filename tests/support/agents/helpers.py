import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.waiting import wait_until

WORKSPACE = Path(__file__).with_name("workspace")
TOKEN = "s3cret-of-the-bank"
FLOWS = {name: {"graph": f"agent_code:{name}"} for name in ("ask", "expire", "vote", "pay")}
FLOWS["validated"] = FLOWS["ask"] | {
    "interceptors": ["agent_code:RedactingInterceptor"],
    "policies": [{"validation": "agent_code:is_polite"}],
}
FLOWS["single-attempt"] = FLOWS["ask"] | {"policies": [{"timeout": "1h", "retry": {"attempts": 1}}]}
TOOL_ALLOWLIST = {"tools": ["balance", "pay"], "read_only": ["balance"]}
CLI_AGENT_CONFIG = {"command": ["./program.sh"], "env": ["BANK_TOKEN"], "max_output": 100_000}


def build_agent_entry(**fields):
    return {"agent": {"role": "Clerk", **fields}}


def build_tool_call_script(*tool_calls):
    """Return a model script that makes one of `tool_calls` in each turn, then answers with the joined results."""

    def script(request):
        result_count = len(request.tool_results)
        if result_count < len(tool_calls):
            return Reply(tool_calls=[ToolCall(*tool_calls[result_count], id=f"call_{result_count}")])
        return " | ".join(request.tool_results)

    return script


class BankMcpServer:
    """Runs the test MCP server over each transport and reads its request log."""

    def __init__(self, directory):
        self.request_log_path = directory / "requests.jsonl"
        self.request_log_path.touch()
        self.env = {"BANK_REQUEST_LOG": str(self.request_log_path), "BANK_TOKEN": TOKEN}
        self._command = [sys.executable, str(WORKSPACE / "bank.py")]
        self.bindings = {"stdio": {"command": [*self._command, "stdio"], "env": ["BANK_REQUEST_LOG"], **TOOL_ALLOWLIST}}

    @contextlib.contextmanager
    def run_server(self, transport, path):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [*self._command, transport, str(listener.fileno())]
            with subprocess.Popen(command, env=os.environ | self.env, pass_fds=[listener.fileno()]) as process:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
                self.bindings[transport] = {
                    "url": url,
                    "transport": transport,
                    "token_env": "BANK_TOKEN",
                    **TOOL_ALLOWLIST,
                }
                try:
                    wait_until(lambda: httpx.get(url.removesuffix(path), timeout=60, trust_env=False))
                    yield
                finally:
                    process.kill()

    def list_received_requests(self, account):
        return [
            request
            for request in map(json.loads, self.request_log_path.read_text().splitlines())
            if request["account"] == account
        ]
