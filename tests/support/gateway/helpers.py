"""Configuration for a cluster with two gateways, and helpers that use a running attempt's `ctx.model` from a test."""

import itertools
import json
import socket
import uuid
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest

from recibo_contracts.model_tokens import find_gateway_error
from recibo_testing.fake_provider.server import Reply
from tests.support.fake_external_service import Gate, respond_with_success
from tests.support.gateway.providers import PROVIDER_KINDS
from tests.support.gateway.wire_formats.anthropic import THINKING_MODEL
from tests.support.gateway.wire_formats.google import SIGNING_MODEL
from tests.support.gateway.wire_formats.openai import REASONING_MODEL, RESPONSES_ONLY_MODEL

BUDGET_TOKENS = 5000
BUDGET_USD = "0.02"
WRONG_KEY = "wrong-key-5e0f93b2c7d1"
AGENTS_DIRECTORY = Path(__file__).with_name("agents")
REASONING_ENGINES = ("gpt-6", "thinking-claude", "gemini-3")
FRAMEWORKS = ("agno", "crewai")
WORKERS = {
    "anyone": {"concurrency": 64},
    "named": {"engines": ["first", "third"], "concurrency": 64},
    "private": {"data": "personal"},
}


def build_engine_configs(providers, closed_port):
    """Return the `engines` section. A generic engine's model has the same name as the engine.

    Each test that leaves a circuit breaker open or a rate limit exhausted uses a dedicated engine.
    """

    def build_generic_engine(name, **options):
        return {name: providers.build_engine_config("openai-compatible") | {"model": name} | options}

    engines = build_generic_engine("main", price={"input": 2, "output": 10}, max_output_tokens=200)
    for kind in PROVIDER_KINDS:
        engine = providers.build_engine_config(kind)
        engines[kind] = engine
        engines[f"{kind}-fails"] = engine | {"fallback": ["spare"]}
        engines[f"{kind}-dead"] = engine | {"base_url": f"http://127.0.0.1:{closed_port}"}
        engines[f"{kind}-bad-key"] = engine | {"api_key_env": "WRONG_KEY"}
    engines["openai-vectors"] = engines["openai"] | {"model": "text-embedding-3-small", "fallback": ["spare"]}
    engines["google-vectors"] = engines["google"] | {"model": "gemini-embedding-2"}
    engines["gpt-6"] = engines["openai"] | {"model": REASONING_MODEL}
    engines["responses-only"] = engines["openai"] | {"model": RESPONSES_ONLY_MODEL}
    engines["thinking-claude"] = engines["anthropic"] | {"model": THINKING_MODEL}
    engines["cached-claude"] = engines["thinking-claude"] | {"cache": "1h"}
    engines["gemini-3"] = engines["google"] | {"model": SIGNING_MODEL}
    engines["openai-to-claude"] = engines["openai"] | {"fallback": ["anthropic"]}
    engines["sonnet"] = engines["anthropic"] | {"model": "claude-sonnet-5-6", "fallback": ["anthropic"]}
    engines["sonnet"]["parameters"] = {"reasoning_effort": "high"}
    engines["unlisted"] = engines["openai"] | {"model": "no-such-model"}
    engines["openai-compatible-vectors"] = engines["openai-compatible"]
    engines |= build_generic_engine(
        "first", fallback=["second", "third"], data=["personal"], price={"input": 2, "output": 10}
    )
    engines |= (
        build_generic_engine("second")
        | build_generic_engine("third", data=["personal"])
        | build_generic_engine("spare")
    )
    engines |= build_generic_engine("breaks", fallback=["spare"]) | build_generic_engine("paused", fallback=["spare"])
    engines |= build_generic_engine("slow", timeout=0.3, fallback=["spare"]) | build_generic_engine(
        "mixed", fallback=["anthropic"]
    )
    engines |= build_generic_engine("cached", cache="1h", data=["personal"]) | build_generic_engine(
        "unpriced", fallback=["main"]
    )
    for name in ("few-requests", "flushed", "no-redis"):
        engines |= build_generic_engine(name, requests_per_minute=3, fallback=["spare"])
    engines |= build_generic_engine("one-request", requests_per_minute=1) | build_generic_engine(
        "only-forbidden", fallback=["second"], data=["personal"]
    )
    engines |= build_generic_engine("long-pause") | build_generic_engine(
        "counted", cache="1h", fallback=["spare"], price={"input": 2, "output": 10}
    )
    return engines | build_generic_engine("few-tokens", tokens_per_minute=3500, fallback=["spare"])


@contextmanager
def reserve_closed_port():
    with socket.socket() as bound_socket:  # The socket reserves the port and never listens.
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def build_chat_request(text="Hello?", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def build_delegation(*requests, name="anyone", tag=None, **options):
    """Return one item of the test flows' `calls` input. Its specialist sends `requests`."""
    return {"name": name, "tag": tag or uuid.uuid4().hex, "requests": requests, "options": options}


def run_delegation(mesh, delegation, flow="free"):
    """Return the specialist's responses, or the fields of the `CallFailed` that the graph caught."""
    return mesh.wait_for_output(mesh.start_flow(flow, calls=[delegation]))["results"][0]


def list_model_requests(mesh, execution_id):
    return [record for call in mesh.fetch_calls(execution_id) for record in call.model_requests]


def build_counter_script():
    """Return a provider script that gives a different response to each request."""
    counter = itertools.count(1)
    return lambda request: f"Answer {next(counter)}."


def build_failure_script(*models, **error):
    """Return a provider script in which `models` fail with `error` and other models respond with their names."""
    return lambda request: Reply(**error) if request.body["model"] in models else request.body["model"]


def list_requested_models(providers):
    return [request.body.get("model") for request in providers.requests]


def capture_gateway_error(action, *arguments, **options):
    """Call `action`, and return the category and message of the gateway error that it raises."""
    with pytest.raises(openai.APIError) as raised:
        action(*arguments, **options)
    assert getattr(raised.value, "status_code", None) != 500
    return find_gateway_error(raised.value)


class BlockedAttempt:
    """An attempt that the fake external service blocks at `gate`, so that a test can use its model token."""

    def __init__(self, mesh, execution_id, gate):
        self.execution_id = execution_id
        self.gate = gate
        self.model = gate.wait_until_reached().value["model"]
        self._mesh = mesh
        urls = [self.model["base_url"], f"{mesh.services['gateway'][1].url}/v1"]
        options = {
            "api_key": self.model["api_key"],
            "default_headers": self.model["headers"],
            "http_client": HTTP_CLIENT,
        }
        self.replicas = [openai.OpenAI(base_url=url, **options) for url in urls]
        self.client = self.replicas[0]

    def request_completion(self, engine=None, text="Hello?", *, replica=0, **fields):
        create = self.replicas[replica % 2].chat.completions.create
        response = create(model=engine or self.model["name"], **build_chat_request(text, **fields))
        if fields.get("stream"):
            return "".join(choice.delta.content or "" for chunk in response for choice in chunk.choices)
        return response.choices[0].message.content

    def post(self, body, path="chat/completions"):
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.model['api_key']}"}
        return HTTP_CLIENT.post(f"{self.model['base_url']}/{path}", content=content, headers=headers)

    @property
    def model_request_records(self):
        return list_model_requests(self._mesh, self.execution_id)


HTTP_CLIENT = openai.DefaultHttpxClient()


def start_blocked_attempt(mesh, flow="free", then=respond_with_success, **options):
    delegation, gate = build_delegation(**options), Gate(then)
    mesh.target.enqueue_responses(delegation["tag"], gate)
    return BlockedAttempt(mesh, mesh.start_flow(flow, calls=[delegation]), gate)


def call_framework_agent(mesh, framework, engine):
    """Call a framework's agent, wait for the call to end, and return its receipt."""
    started = mesh.client.delegate(framework, {"city": "Lima", "engine": engine})
    mesh.client.wait(started.execution_id)
    return mesh.client.call(started.id)


SAMPLE_RESPONSE_TEXT = 'A long answer, with "quotes",\na new line, é and 🙂.'
