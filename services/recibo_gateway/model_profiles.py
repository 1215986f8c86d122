"""What an engine's model accepts, according to Pydantic AI's model profiles and the `openai` package's model lists."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

# These imports take about a second, so a gateway with only openai-compatible engines does not perform them.
lazy from openai.types import ChatModel, ResponsesModel
lazy from pydantic_ai.profiles.anthropic import anthropic_model_profile
lazy from pydantic_ai.profiles.google import google_model_profile
lazy from pydantic_ai.providers.openai import OpenAIProvider

from recibo_contracts.config.workspace import Engine

type ModelProfile = Mapping[str, Any]
"""The fields of `pydantic_ai.profiles.ModelProfile` and of the provider's subclass."""


def get_model_profile(engine: Engine) -> ModelProfile:
    """Return the profile of `engine.model`. It is empty for an openai-compatible server, whose rules are unknown."""
    return _load_model_profile(engine.provider, engine.model)


def is_known_openai_model(model: str) -> bool:
    """Return whether the `openai` package lists `model` as a Chat Completions model."""
    return model in get_args(ChatModel)


def is_reasoning_enabled(profile: ModelProfile, reasoning_effort: object) -> bool:
    """Return whether the model reasons at `reasoning_effort`, which is None if the request sets no effort."""
    if profile.get("thinking_always_enabled"):
        return True
    if reasoning_effort is None:
        return bool(profile.get("thinking_enabled_by_default"))
    return bool(profile.get("supports_thinking")) and reasoning_effort != "none"


def accepts_stop_sequences(engine: Engine) -> bool:
    """Return whether the model accepts `stop` in a chat request. OpenAI's reasoning models reject it at any effort."""
    return not (engine.provider == "openai" and get_model_profile(engine).get("supports_thinking"))


def requires_responses_api(engine: Engine, chat_body: Mapping[str, Any]) -> bool:
    """Return whether OpenAI serves `chat_body`, a Chat Completions request, only through the Responses API."""
    if engine.provider != "openai":
        return False
    if engine.model in _list_responses_only_models():
        return True
    profile = get_model_profile(engine)
    return bool(
        chat_body.get("tools")
        and profile.get("openai_chat_function_tools_require_reasoning_off")
        and is_reasoning_enabled(profile, chat_body.get("reasoning_effort"))
    )


@cache
def _load_model_profile(provider: str, model: str) -> ModelProfile:
    match provider:
        case "openai":
            return OpenAIProvider.model_profile(model) or {}
        case "anthropic":
            return anthropic_model_profile(model) or {}
        case "google":
            return google_model_profile(model.removeprefix("models/")) or {}
    return {}


@cache
def _list_responses_only_models() -> frozenset[str]:
    literals = (member for member in get_args(ResponsesModel) if get_origin(member) is Literal)
    return frozenset(model for literal in literals for model in get_args(literal)) - set(get_args(ChatModel))
