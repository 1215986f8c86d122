"""The import path that checkpoints store for this class. LangGraph's own checkpointer imports it to read them."""

from recibo_contracts.config.agents import McpServerBinding

__all__ = ["McpServerBinding"]
