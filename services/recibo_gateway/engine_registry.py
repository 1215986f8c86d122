"""The workspace's engines, and which of them a caller may use."""

import os
from dataclasses import dataclass, field

import aiohttp

from recibo_contracts.config.workspace import Engine, Workspace
from recibo_contracts.errors import SetupError, sanitize_text
from recibo_contracts.ids import hash_parts
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.circuit_breaker import EngineCircuitBreaker
from recibo_gateway.engine_policy import list_fallback_chain
from recibo_gateway.providers.engine_client import EngineClient
from recibo_gateway.providers.http_client import ProviderHttpClient
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.pricing import PricingFunction, get_pricing_function

_MAX_REASON_LENGTH = 400


@dataclass(frozen=True)
class ConfiguredEngine:
    name: str
    settings: Engine
    provider: EngineClient
    pricing: PricingFunction | None
    api_key: str | None = field(repr=False)
    breaker: EngineCircuitBreaker = field(default_factory=EngineCircuitBreaker)

    @property
    def model_identity(self) -> str:
        """A digest that is equal for engines with the same provider, address and model."""
        return hash_parts(self.settings.provider, self.settings.base_url or "", self.settings.model)

    def redact_error_message(self, reason: str) -> str:
        """Remove the API key, which a provider's message may contain, from `reason`, and truncate the result.

        Redaction comes first, because truncation could leave a prefix of the key.
        """
        return sanitize_text(
            (reason.replace(self.api_key, "[key]") if self.api_key else reason)[:_MAX_REASON_LENGTH]
        ).rstrip(".")


class EngineRegistry:
    def __init__(self, workspace: Workspace, session: aiohttp.ClientSession) -> None:
        self._workspace = workspace
        self._engines = {}
        for name, engine in workspace.engines.items():
            api_key, http_client = _read_api_key(name, engine), ProviderHttpClient(engine, session)
            provider = EngineClient(name, engine, api_key, http_client)
            self._engines[name] = ConfiguredEngine(name, engine, provider, get_pricing_function(engine), api_key)

    def __contains__(self, name: str) -> bool:
        return name in self._engines

    def get_fallback_chain(self, caller: GatewayCaller, request: ModelRequest) -> list[ConfiguredEngine]:
        """Return the requested engine, followed by those of its fallbacks that `caller` may use."""
        names = list_fallback_chain(self._workspace, caller.name, caller.is_graph_node, request)
        return [self._engines[name] for name in names]


def _read_api_key(name: str, engine: Engine) -> str | None:
    if engine.api_key_variable is None:
        return None
    api_key = os.environ.get(engine.api_key_variable, "").strip()
    if not api_key or not (api_key.isascii() and api_key.isprintable()):
        reason = "contains non-ASCII or unprintable characters" if api_key else "is not set"
        raise SetupError(f"The engine '{name}' takes its key from {engine.api_key_variable}, which {reason}.")
    return api_key
