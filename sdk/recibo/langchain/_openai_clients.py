"""A `ChatOpenAI` whose clients fetch the gateway's URL and token for each request, and store neither."""

import asyncio
import functools
from typing import Any

import openai
from langchain_openai import ChatOpenAI

from recibo._internal.runtime_protocol import ModelAccess
from recibo._internal.sync_bridge import blocking
from recibo.langchain._model_access import model_access
from recibo_contracts.errors import UsageError

_DEFAULT_ENGINE = "(default)"
_PLACEHOLDER_CONNECTION: dict[str, Any] = {"base_url": "http://127.0.0.1:0", "api_key": "unset"}
# The gateway controls these settings, or they configure the OpenAI clients that this module replaces.
_RESERVED_SETTINGS = {
    *("model", "model_name", "base_url", "openai_api_base", "api_key", "openai_api_key", "use_responses_api"),
    *("http_client", "http_async_client", "openai_proxy", "default_headers", "default_query"),
    *("timeout", "request_timeout", "max_retries"),
}


class _GatewayClient(openai.OpenAI):
    def post(self, path: str, **request: Any) -> Any:
        access = blocking(model_access())
        return super().post(access.base_url + path, **_apply_model_access(access, request))


class _AsyncGatewayClient(openai.AsyncOpenAI):
    async def post(self, path: str, **request: Any) -> Any:
        access = await model_access()
        return await _get_loop_client(asyncio.get_running_loop()).post(
            access.base_url + path, **_apply_model_access(access, request)
        )


def create_gateway_chat_model(engine: str | None, settings: dict[str, Any]) -> ChatOpenAI:
    if reserved_names := _RESERVED_SETTINGS & settings.keys():
        raise UsageError(
            f"chat_model can't take '{min(reserved_names)}'. Set connection options on the engine in recibo.yaml."
        )
    sync_client, async_client = _get_shared_clients()
    clients: dict[str, Any] = {"root_client": sync_client, "client": sync_client.chat.completions}
    clients |= {"root_async_client": async_client, "async_client": async_client.chat.completions}
    settings = {"stream_usage": True} | settings
    return ChatOpenAI(
        model=engine or _DEFAULT_ENGINE, use_responses_api=False, **_PLACEHOLDER_CONNECTION, **clients, **settings
    )


@functools.cache
def _get_shared_clients() -> tuple[_GatewayClient, _AsyncGatewayClient]:
    return _GatewayClient(
        **_PLACEHOLDER_CONNECTION, http_client=openai.DefaultHttpxClient(trust_env=False)
    ), _AsyncGatewayClient(**_PLACEHOLDER_CONNECTION)


@functools.lru_cache(maxsize=16)
def _get_loop_client(loop: asyncio.AbstractEventLoop) -> openai.AsyncOpenAI:
    """Return the client for `loop`. Connections are bound to an event loop, and each test's mesh has its own loop."""
    return openai.AsyncOpenAI(**_PLACEHOLDER_CONNECTION, http_client=openai.DefaultAsyncHttpxClient(trust_env=False))


def _apply_model_access(access: ModelAccess, request: dict[str, Any]) -> dict[str, Any]:
    body, options = request["body"], request.get("options", {})
    headers = {**options.get("headers", {}), "Authorization": f"Bearer {access.api_key}"}
    body = body | {"model": access.name} if body.get("model") == _DEFAULT_ENGINE else body
    return request | {"body": body, "options": {**options, "headers": headers}}
