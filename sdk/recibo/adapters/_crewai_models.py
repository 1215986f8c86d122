"""Sends the requests of CrewAI's LLMs and embedders through the gateway."""

import copy
import functools
from types import SimpleNamespace
from typing import Any

from crewai.constants import DEFAULT_LLM_MODEL
from crewai.llms.base_llm import BaseLLM
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.rag.embeddings.providers.openai.embedding_callable import OpenAIEmbeddingFunction
from crewai.utilities.llm_utils import create_llm as create_declared_llm
from crewai.utilities.pydantic_schema_utils import generate_model_description
from pydantic import BaseModel, ValidationError

from recibo.adapters import _gateway_clients as gateway_clients
from recibo.adapters.engine_selection import select_embedding_engine, select_engine
from recibo.adapters.run import AdapterRun, get_current_run, intercept_methods

CONTEXT_WINDOW_TOKENS = 128_000
"""CrewAI cannot infer the context window from an engine name, and would default to 8,192 tokens."""


class GatewayLLM(OpenAICompletion):
    """A CrewAI LLM that sends its requests to the gateway with the credentials of the current run."""

    def _build_sync_client(self) -> Any:
        return gateway_clients.get_sync_client()

    def _build_async_client(self) -> Any:
        return gateway_clients.get_async_client()

    def supports_function_calling(self) -> bool:
        return True

    def _sends_reasoning_effort(self) -> bool:
        """CrewAI decides this by the model's name. The gateway omits the parameter for a model that rejects it."""
        return True

    def supports_multimodal(self) -> bool:
        """Apply CrewAI's list of OpenAI's vision models to the engine's model instead of the engine's name."""
        access = get_current_run().ctx.model
        engine = access.engines.get(access.name if self.model == gateway_clients.DEFAULT_ENGINE else self.model)
        if engine and engine.provider in ("anthropic", "google"):
            return True
        return OpenAICompletion.supports_multimodal(self.model_copy(update={"model": engine.model}) if engine else self)

    def _handle_completion(  # type: ignore[override]
        self, params: dict[str, Any], response_model: type[BaseModel] | None = None, **options: Any
    ) -> Any:
        """Return the completion as a `response_model` instance, or as text if it is invalid.

        OpenAI's parser raises for fenced or truncated JSON, and discards the text that a repair request needs.
        """
        if response_model is None:
            return super()._handle_completion(params, **options)
        format_params = {"response_format": generate_model_description(response_model)}
        completion = super()._handle_completion(params | format_params, **options)
        try:
            return response_model.model_validate_json(completion) if isinstance(completion, str) else completion
        except ValidationError:
            return completion


def create_llm(engine: str | None, sampling: dict[str, Any] | None = None) -> GatewayLLM:
    """Create an LLM for `engine`, or for the default engine if it is None, with the `sampling` parameters."""
    engine_name = engine or gateway_clients.DEFAULT_ENGINE
    llm = GatewayLLM(model=engine_name, provider="openai", context_window_size=CONTEXT_WINDOW_TOKENS, **sampling or {})
    # CrewAI rewrites the system messages if the name contains "o1", as the engine name "demo1" does.
    llm.is_o1_model = False
    return llm


def get_gateway_llm(run: AdapterRun, declared_llm: object) -> GatewayLLM:
    """Return a GatewayLLM for the engine that serves `declared_llm`, which is an LLM, a model's name or None."""
    if isinstance(declared_llm, GatewayLLM):
        return declared_llm
    llm = create_declared_llm(declared_llm) if declared_llm else None
    if llm is None or _is_implicit_default(llm):
        return create_llm(None)
    engine = select_engine(run, llm.provider, llm.model.removeprefix(f"{llm.provider}/"), llm.base_url)
    return create_llm(engine, gateway_clients.read_sampling_parameters(llm))


def _is_implicit_default(llm: BaseLLM) -> bool:
    """Return whether CrewAI created `llm` for an agent with no `llm`. Only that code path passes `callbacks=[]`."""
    return llm.model == DEFAULT_LLM_MODEL and llm.additional_params.get("callbacks") == []


def _call_through_gateway(name: str, run: AdapterRun, method: Any, llm: BaseLLM, *args: Any, **options: Any) -> Any:
    gateway_llm = get_gateway_llm(run, llm)
    return method(*args, **options) if gateway_llm is llm else getattr(gateway_llm, name)(*args, **options)


def _intercept_llm_calls(llm_class: type[BaseLLM]) -> None:
    """Cover the LLMs that are not an agent's, such as those of a memory, a guardrail or a flow's method.

    A user's subclass is not patched, because it may wrap another LLM or send no request.
    """
    for name in ("call", "acall"):
        if name in vars(llm_class) and llm_class.__module__.startswith("crewai."):
            intercept_methods(llm_class, name)(functools.partial(_call_through_gateway, name))
    for subclass in llm_class.__subclasses__():
        _intercept_llm_calls(subclass)


for _llm_class in BaseLLM.__subclasses__():
    _intercept_llm_calls(_llm_class)
# CrewAI imports a provider's class on first use, which may be during a run.
BaseLLM.__pydantic_init_subclass__ = classmethod(_intercept_llm_calls)  # type: ignore[assignment, method-assign]


@intercept_methods(OpenAIEmbeddingFunction, "__init__")
def _create_embedder_without_key(
    run: AdapterRun,
    method: Any,
    embedder: OpenAIEmbeddingFunction,
    api_key: str | None = None,
    *args: Any,
    **options: Any,
) -> None:
    """Supply a placeholder for the key that the constructor requires, because a worker has no provider keys."""
    method(api_key or "unset", *args, **options)


@intercept_methods(OpenAIEmbeddingFunction, "__call__")
def _embed_through_gateway(run: AdapterRun, method: Any, embedder: OpenAIEmbeddingFunction, input: Any) -> Any:
    """Call a copy of `embedder` that uses the engine with the embedder's model."""
    provider = embedder.api_type or "openai"
    if engine := select_embedding_engine(run, provider, embedder.model_name, embedder.api_base):
        # `model_name` stays the model's name, from which CrewAI decides whether to send `dimensions`.
        def create_embeddings(**parameters: Any) -> Any:
            parameters["model"] = engine
            return gateway_clients.get_sync_client().embeddings.create(**parameters)

        embedder = copy.copy(embedder)
        embedder.client = SimpleNamespace(embeddings=SimpleNamespace(create=create_embeddings))
    return method.func(embedder, input)
