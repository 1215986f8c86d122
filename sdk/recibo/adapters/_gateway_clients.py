"""OpenAI clients that send each request to the gateway with the credentials of the current run.

The clients hold no per-call state, so an agent that is shared between calls can retain them.
"""

import asyncio
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai

from recibo.adapters._output_parser import create_gateway_unavailable_error
from recibo.adapters._template_escaping import unescape_templates
from recibo.adapters.run import get_current_run
from recibo_contracts.errors import UsageError
from recibo_contracts.model_tokens import find_gateway_error

DEFAULT_ENGINE = "(default)"
"""A placeholder that each request replaces with `ctx.model.name`. It is not a valid engine name."""

SAMPLING_PARAMETERS = (
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"),
    *("reasoning_effort", "max_tokens", "max_completion_tokens"),
)

# Each request overrides the URL and the API key. The gateway and the ledger retry, so the client does not.
_CLIENT_OPTIONS: dict[str, Any] = {"base_url": "http://127.0.0.1:0", "api_key": "unset", "max_retries": 0}


class _GatewayClient(openai.OpenAI):
    def post(self, path: str, **request: Any) -> Any:
        with _route_to_gateway(path, request) as url:
            return super().post(url, **request)


class _AsyncGatewayClient(openai.AsyncOpenAI):
    async def post(self, path: str, **request: Any) -> Any:
        with _route_to_gateway(path, request) as url:
            return await _get_client_for_loop(asyncio.get_running_loop()).post(url, **request)


@functools.cache
def get_sync_client() -> openai.OpenAI:
    """Return the process-wide synchronous client."""
    return _GatewayClient(**_CLIENT_OPTIONS, http_client=openai.DefaultHttpxClient(trust_env=False))


@functools.cache
def get_async_client() -> openai.AsyncOpenAI:
    """Return the process-wide asynchronous client, which works on any event loop."""
    return _AsyncGatewayClient(**_CLIENT_OPTIONS)


def read_sampling_parameters(model: object) -> dict[str, Any]:
    """Return the parameters of a user-configured `model` that its replacement retains."""
    sampling = {key: value for key in SAMPLING_PARAMETERS if (value := getattr(model, key, None)) is not None}
    if output_limit := getattr(model, "max_output_tokens", None):
        sampling["max_tokens"] = output_limit
    return sampling


@functools.lru_cache(maxsize=16)
def _get_client_for_loop(loop: asyncio.AbstractEventLoop) -> openai.AsyncOpenAI:
    """Return the client for `loop`. Connections are bound to an event loop, and frameworks start their own loops."""
    return openai.AsyncOpenAI(**_CLIENT_OPTIONS, http_client=openai.DefaultAsyncHttpxClient(trust_env=False))


@contextmanager
def _route_to_gateway(path: str, request: dict[str, Any]) -> Iterator[str]:
    """Add the current run's credentials, engine and timeout to `request`, and yield the gateway's URL for `path`."""
    run = get_current_run()
    run.check()
    try:
        model = run.ctx.model
    except UsageError as error:
        run.fail_attempt(error)
    body = run.tool_calls.add_notices_to_request(unescape_templates(request["body"]))
    options = request.get("options", {})
    headers = {**options.get("headers", {}), **model.headers, "Authorization": f"Bearer {model.api_key}"}
    request["body"] = body | {"model": model.name} if body.get("model") == DEFAULT_ENGINE else body
    if path in ("/chat/completions", "/responses"):
        run.answers.set_engine(request["body"]["model"])
    request["options"] = {**options, "headers": headers, "timeout": run.capability.policy.timeout + 1}
    try:
        yield model.base_url + path
    except openai.APIConnectionError as error:
        run.fail_attempt(create_gateway_unavailable_error(model, error))
    except openai.APIStatusError as error:
        # A framework may recover from a rejected request, for example by shortening it. After any other gateway
        # error, it would only repeat the request or pass the error message to a model as another agent's output.
        if (gateway_error := find_gateway_error(error)) and gateway_error[0] != "model_rejected":
            run.fail_attempt(error)
        raise
