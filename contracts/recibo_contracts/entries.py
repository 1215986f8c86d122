"""The import path that checkpoints store for these classes. LangGraph's own checkpointer imports it to read them."""

from recibo_contracts.config.base import Breaker, Budget, Retry

__all__ = ["Breaker", "Budget", "Retry"]
