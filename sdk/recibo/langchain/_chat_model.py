"""Creates LangChain chat models that use the model gateway."""

from collections.abc import Mapping
from typing import Any

lazy from langchain_openai import ChatOpenAI

from recibo.contracts import validate_name
from recibo_contracts.errors import SetupError
lazy from recibo.langchain._openai_clients import create_gateway_chat_model


def chat_model(
    engine: str | None = None,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> ChatOpenAI:
    """Create a LangChain chat model that sends each request to the gateway on behalf of the calling node.

    The model stores no API key, so it can be created at import time.

    Args:
        engine: The engine's name. The default is the flow's default engine.
        temperature: The sampling temperature.
        max_tokens: The maximum number of output tokens.
        settings: Further arguments of `ChatOpenAI`.

    Returns:
        The chat model.

    Raises:
        SetupError: langchain-openai is not installed.
        UsageError: `engine` is not a valid name, or `settings` has a connection setting such as `api_key`.
    """
    try:
        create_model = create_gateway_chat_model  # Resolves the lazy import.
    except ModuleNotFoundError as error:
        raise SetupError(f"chat_model needs '{error.name}'. Run: pip install langchain-openai") from None
    model_settings = {"temperature": temperature, "max_tokens": max_tokens, **(settings or {})}
    return create_model(None if engine is None else validate_name(engine), model_settings)
