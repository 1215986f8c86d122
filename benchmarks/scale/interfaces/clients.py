"""A minimal client for each interface that has no client library here. Each decodes its responses."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import psutil
from langgraph_sdk import get_sync_client

from benchmarks.scale.deployment import Deployment

INTERFACE_TITLES = {
    "python": "Python",
    "http": "HTTP",
    "cli": "CLI",
    "a2a": "A2A",
    "mcp": "MCP",
    "agent_server": "Agent Server",
    "ag_ui": "AG-UI",
}


class HttpClient:
    def __init__(self, session: httpx.Client) -> None:
        self._session = session

    def send_request(self, path: str, body: Any = None, **headers: str) -> Any:
        """Send a GET request if `body` is None, and otherwise a POST request."""
        response = self._session.request("GET" if body is None else "POST", path, json=body, headers=headers)
        if response.is_error:
            raise RuntimeError(f"{path} returned {response.status_code}: {response.text[:500]}")
        return response.json() if response.headers["content-type"] == "application/json" else response.text

    def call_method(self, path: str, method: str, params: Any, **headers: str) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = self.send_request(path, body, **headers)
        if isinstance(response, dict) and "error" in response:
            raise RuntimeError(f"{method} returned the error {response['error']}.")
        return response


class A2aClient(HttpClient):
    def call_agent(self, agent: str, method: str, **params: Any) -> Any:
        return self.call_method(f"/a2a/{agent}", method, params, **{"A2A-Version": "1.0"})

    def send_message(self, agent: str, data: Any, method: str = "SendMessage") -> Any:
        return self.call_agent(agent, method, message=_build_message({"data": data}))

    def send_answer(self, agent: str, task_id: str, **part: Any) -> Any:
        """Don't wait for the execution to continue, as most other interfaces don't."""
        message = _build_message(part) | {"taskId": task_id}
        return self.call_agent(agent, "SendMessage", message=message, configuration={"returnImmediately": True})


def _build_message(part: Any) -> dict[str, Any]:
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [part]}


class McpClient(HttpClient):
    def call_tool(self, name: str, **arguments: Any) -> Any:
        params = {"name": name, "arguments": arguments}
        return self.call_method("/mcp", "tools/call", params, Accept="application/json, text/event-stream")


class AgUiClient(HttpClient):
    def run_agent(self, flow: str, thread_id: str | None = None, **fields: Any) -> Any:
        ids = {"threadId": thread_id or str(uuid.uuid4()), "runId": str(uuid.uuid4())}
        return self.send_request(f"/ag-ui/{flow}", ids | {"messages": []} | fields)


class CliClient:
    def __init__(self, deployment: Deployment) -> None:
        self._workspace_directory = psutil.Process(deployment.system.processes["api"]).cwd()
        self._env = os.environ | {"RECIBO_API_URL": deployment.client.url, "RECIBO_TOKEN": deployment.token}

    def run_command(self, command: str, stdin: Any = None) -> str:
        """Return the standard output. A `stdin` that is not a string is sent as JSON."""
        process = subprocess.run(
            [sys.executable, "-m", "recibo_cli", *command.split()],
            input=stdin if isinstance(stdin, str) else json.dumps(stdin),
            cwd=self._workspace_directory,
            env=self._env,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode:
            output = (process.stdout + process.stderr)[-1000:]
            raise RuntimeError(f"`recibo {command}` exited with {process.returncode}: {output}")
        return process.stdout


@contextmanager
def open_clients(deployment: Deployment) -> Iterator[dict[str, Any]]:
    """Yield a client for each key of `INTERFACE_TITLES`."""
    url, headers = deployment.client.url, {"Authorization": f"Bearer {deployment.token}"}
    with (
        httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=60) as session,
        get_sync_client(url=url, api_key=deployment.token) as langgraph_client,
    ):
        yield {
            "python": deployment.client,
            "http": HttpClient(session),
            "cli": CliClient(deployment),
            "a2a": A2aClient(session),
            "mcp": McpClient(session),
            "agent_server": langgraph_client,
            "ag_ui": AgUiClient(session),
        }
