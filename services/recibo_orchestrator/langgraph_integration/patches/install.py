"""Applies every patch to LangGraph, LangChain and asyncio."""

from recibo_orchestrator.deduplication import tool_retries
from recibo_orchestrator.langgraph_integration.patches import (
    functional_tasks,
    graph_tasks,
    messages,
    resumption,
    retries,
    runtime_copies,
    subgraphs,
    untracked_channels,
)
from recibo_orchestrator.tasks import asyncio_patches


def install_patches() -> None:
    """Patch the libraries for the whole process. Outside a flow that Recibo runs, each patch acts as the original."""
    for owner, name, replacement in (
        *graph_tasks.PATCHES,
        *retries.PATCHES,
        *runtime_copies.PATCHES,
        *subgraphs.PATCHES,
        *functional_tasks.PATCHES,
        *resumption.PATCHES,
        *untracked_channels.PATCHES,
        *messages.PATCHES,
        *tool_retries.PATCHES,
        *asyncio_patches.PATCHES,
    ):
        setattr(owner, name, replacement)
