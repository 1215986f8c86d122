"""Selects the engine for a model or an embedder that the user configured on a framework's object."""

from recibo.adapters.run import AdapterRun
from recibo.errors import NonRetryable
from recibo.handlers import Model
from recibo_contracts.errors import UsageError

_PROVIDERS_BY_FRAMEWORK_NAME = {
    "openai": "openai",
    "anthropic": "anthropic",
    "claude": "anthropic",
    "google": "google",
    "google-gla": "google",
    "gemini": "google",
}


def select_engine(run: AdapterRun, provider: str, model_name: str, base_url: str | None = None) -> str:
    """Return the engine that serves an agent's own model.

    That is an engine with the same provider and model, among those that the specialist may use. Without one, it is the
    default engine if the specialist's entry has `replace_models: true`.

    Args:
        run: The current run.
        provider: The framework's name for the model's provider, such as "OpenAI" or "gemini".
        model_name: The provider's name for the model, with no provider prefix.
        base_url: The model's address, if the user set one. If it is the gateway's, `model_name` is an engine's name.

    Returns:
        The engine's name, to send as `model` to the gateway.

    Raises:
        AttemptStopped: No engine serves the model. The attempt has failed with a message that says how to add one.
    """
    access = _get_model_access(run)
    if engine := _find_engine(access, provider, model_name, base_url):
        return engine
    if access.engines and not access.replace_models:
        remedy = f"set `replace_models: true` in the specialist's entry to use the engine '{access.name}' instead"
        run.fail_attempt(_create_missing_engine_error(run, provider, model_name, remedy))
    return access.name


def select_embedding_engine(run: AdapterRun, provider: str, model_name: str, base_url: str | None = None) -> str | None:
    """Return the engine that serves an embedder's model. The arguments are those of `select_engine`.

    `replace_models` does not apply, because the vectors of two models are not comparable.

    Returns:
        The engine's name, or None if there is none and the specialist's entry has `allow_direct_requests: true`.

    Raises:
        AttemptStopped: No engine serves the model. The attempt has failed with a message that says how to add one.
    """
    access = _get_model_access(run)
    if (engine := _find_engine(access, provider, model_name, base_url)) or access.allow_direct_requests:
        return engine
    if access.engines:
        remedy = "set `allow_direct_requests: true` in the specialist's entry to call the provider outside any budget"
        run.fail_attempt(_create_missing_engine_error(run, provider, model_name, remedy))
    return access.name


def _get_model_access(run: AdapterRun) -> Model:
    try:
        return run.ctx.model
    except UsageError as error:
        run.fail_attempt(error)


def _find_engine(access: Model, provider: str, model_name: str, base_url: str | None) -> str | None:
    """Return the best engine for the model. An openai-compatible server, such as a proxy, may serve any provider's."""
    base_url = base_url and base_url.rstrip("/")
    if base_url == access.base_url:
        return model_name
    provider = _normalize_provider(provider)
    ranks = {
        name: (bool(base_url) and engine.base_url == base_url, engine.provider == provider)
        for name, engine in access.engines.items()
        if engine.model == model_name and engine.provider in (provider, "openai-compatible")
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _normalize_provider(provider: str) -> str:
    return _PROVIDERS_BY_FRAMEWORK_NAME.get(provider.lower(), "openai-compatible")


def _create_missing_engine_error(run: AdapterRun, provider: str, model_name: str, remedy: str) -> NonRetryable:
    engine_provider = _normalize_provider(provider)
    address = ", base_url: URL" if engine_provider == "openai-compatible" else ""
    return NonRetryable(
        f"'{run.capability.name}' uses the {provider} model '{model_name}', and no engine that it may use has that "
        f"model. In recibo.yaml, add `NAME: {{provider: {engine_provider}, model: {model_name}{address}}}` to "
        f"`engines` and allow the specialist to use it, or {remedy}."
    )
