"""A dev mesh with one gateway and fake providers, and builders for direct and proxied requests."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.systems import REPOSITORY_ROOT, ModuleProcess
from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.ports import read_response_line
from tests.support.gateway.providers import API_KEY_VARIABLE, PROVIDER_API_KEY, MultiFormatProvider
from tests.support.gateway.wire_formats import anthropic, google
from tests.support.waiting import wait_until

PROVIDERS = ("openai", "anthropic", "google")
APIS = ("chat/completions", "responses")
FLOWS = {"unlimited": {}, "budgeted": {"budget": {"usd": 10**6}}}


@dataclass(frozen=True)
class PostRequest:
    url: str
    headers: dict[str, str]
    body: dict[str, Any]


class ProviderProcess(ModuleProcess):
    def is_ready(self) -> bool:
        return bool(read_response_line(self.ports["main"], b"GET / HTTP/1.0\r\n\r\n"))


class GatewayDeployment:
    def __init__(self, mesh: DevMesh, client: Client, engines: dict[str, dict[str, Any]]) -> None:
        self.gateway = psutil.Process(
            next(process.pid for process in mesh.status.processes if process.role == "gateway")
        )
        self._client = client
        self._engines = engines
        files = {flow: mesh.workspace_directory / f"{flow}.json" for flow in FLOWS}
        self._executions = {flow: client.start(flow, {"file": str(file)}).execution_id for flow, file in files.items()}
        wait_until(lambda: all(map(Path.exists, files.values())))
        self._model_configs = {flow: json.loads(file.read_text()) for flow, file in files.items()}

    def build_gateway_request(self, flow: str, provider_name: str, api: str, text: str, stream: bool) -> PostRequest:
        model = self._model_configs[flow]
        headers = {"Authorization": f"Bearer {model['api_key']}", **model["headers"]}
        return PostRequest(f"{model['base_url']}/{api}", headers, _build_body(api, provider_name, text, stream))

    def build_direct_request(self, provider_name: str, api: str, text: str, stream: bool) -> PostRequest:
        url, model = self._engines[provider_name]["base_url"], self._engines[provider_name]["model"]
        if provider_name == "google":
            action = "streamGenerateContent?alt=sse" if stream else "generateContent"
            contents = [{"role": "user", "parts": [{"text": text}]}]
            return PostRequest(
                f"{url}/v1beta/models/{model}:{action}", {google.KEY_HEADER: PROVIDER_API_KEY}, {"contents": contents}
            )
        if provider_name == "anthropic":
            headers = {anthropic.KEY_HEADER: PROVIDER_API_KEY, "anthropic-version": "2023-06-01"}
            return PostRequest(f"{url}/v1/messages", headers, _build_chat_body(model, text, stream))
        return PostRequest(
            f"{url}/{api}",
            {"Authorization": f"Bearer {PROVIDER_API_KEY}"},
            _build_body(api, model, text, stream),
        )

    def count_recorded_requests(self) -> int:
        """Return the number of model requests that a receipt records with output tokens and no error."""
        calls = [call for execution in self._executions.values() for call in self._client.calls(execution).items]
        return sum(bool(record.output_tokens and not record.error) for call in calls for record in call.model_requests)

    def cancel_executions(self) -> None:
        for execution in self._executions.values():
            self._client.cancel(execution)


def _build_body(api: str, model: str, text: str, stream: bool) -> dict[str, Any]:
    if api == "responses":  # `store` has its default value, so the gateway stores the input and the output.
        return {"model": model, "input": text, "max_output_tokens": 500, "stream": stream}
    return _build_chat_body(model, text, stream)


def _build_chat_body(model: str, text: str, stream: bool) -> dict[str, Any]:
    return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 500, "stream": stream}


@contextmanager
def start_deployment(directory: Path) -> Iterator[GatewayDeployment]:
    with ProviderProcess(directory, "gateway.provider", {}) as provider:
        engines = {
            provider_name: MultiFormatProvider(port=provider.ports["main"]).build_engine_config(provider_name)
            for provider_name in PROVIDERS
        }
        workspace = {
            "name": "bench",
            "flows": {
                name: {"graph": "benchmarks.gateway.model_token_specialist:graph", **entry}
                for name, entry in FLOWS.items()
            },
            "specialists": {
                "export-model": {"handler": "benchmarks.gateway.model_token_specialist:export_model_config"}
            },
            "engines": engines,
        }
        (directory / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        with (
            DevMesh(
                directory, env={"PYTHONPATH": str(REPOSITORY_ROOT), API_KEY_VARIABLE: PROVIDER_API_KEY}, tracing=False
            ) as mesh,
            Client(mesh.status.api_url, mesh.status.token) as client,
        ):
            deployment = GatewayDeployment(mesh, client, engines)
            yield deployment
            deployment.cancel_executions()
