"""Computes the cost of a request from its token usage."""

import contextlib
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

lazy import genai_prices  # The import takes 0.5 s, and only engines with list prices need it.

from recibo_contracts.config.workspace import Engine


class TokenUsage(NamedTuple):
    """Token counts. `input_tokens` includes the tokens that the provider read from or wrote to its prompt cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is cached for one hour."""


type PricingFunction = Callable[[TokenUsage, str | None], Decimal]
"""Returns the cost in US dollars, given the usage and the service tier."""


def get_pricing_function(engine: Engine) -> PricingFunction | None:
    """Return a function for the workspace's price, or else for the provider's list price, or None."""
    if price := engine.price:
        return lambda usage, _: (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1_000_000
    if engine.provider == "openai-compatible":
        return None
    usage_type = genai_prices.Usage  # Resolves the lazy import at start-up instead of in the first request.

    def compute_list_price(usage: TokenUsage, service_tier: str | None) -> Decimal:
        counts = usage_type(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
        )
        # The gateway sends `service_tier` only to OpenAI.
        context = {"service_tier": service_tier} if service_tier and engine.provider == "openai" else None
        price = genai_prices.calc_price(counts, engine.model, provider_id=engine.provider, price_context=context)
        return price.total_price

    with contextlib.suppress(LookupError):
        return compute_list_price if compute_list_price(TokenUsage(1, 1), None) else None
    return None
