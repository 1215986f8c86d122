"""Builds the graph of one run from the flow's factory, and checks that a resumed execution gets the same graph."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from langgraph.store.base import BaseStore

from recibo_contracts.errors import describe_error
from recibo_contracts.graph_compatibility import PENDING_METADATA_KEY, get_triggered_node
from recibo_contracts.http import Action, Attention
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.loading.flow_loader import Graph, LoadedFlow, compile_graph, compute_structure_digest
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.observability.logging import log

CLOSE_TIMEOUT_SECONDS = 10.0


class RunGraphBuilder:
    def __init__(
        self,
        execution: ExecutionControl,
        flow: LoadedFlow,
        checkpointer: BufferedCheckpointer,
        serializer: StateSerializer,
        *,
        is_resumed: bool,
    ) -> None:
        self._execution = execution
        self._flow = flow
        self._checkpointer = checkpointer
        self._serializer = serializer
        self._is_resumed = is_resumed

    @contextlib.asynccontextmanager
    async def open_graph(self, config: dict[str, Any], context: Any, store: BaseStore) -> AsyncIterator[Graph]:
        """Yield the run's graph. The factory's context stays open until the execution ends or leaves memory."""
        exit_stack = contextlib.AsyncExitStack()
        try:
            try:
                graph = await self._build_graph(exit_stack, config, context, store)
            except Exception as error:
                if not self._is_resumed:
                    raise
                # A failure would undo the execution's effects, although none of its nodes has failed.
                await self._stop(f"failed when the execution resumed: {describe_error(error)}")
            await self._check_structure(graph)
            yield graph
        finally:
            await self._close(exit_stack)

    async def _build_graph(
        self, exit_stack: contextlib.AsyncExitStack, config: dict[str, Any], context: Any, store: BaseStore
    ) -> Graph:
        assert self._flow.factory is not None
        result = await self._flow.factory.open_graph(exit_stack, config, context, store)

        def prepare_graph() -> Graph:
            graph = compile_graph(result, self._flow.name, "The result of the factory")
            self._serializer.add_local_classes(graph)
            return graph

        return await asyncio.to_thread(prepare_graph)

    async def _check_structure(self, graph: Graph) -> None:
        """Stop unless `graph` can continue from the head checkpoint.

        The flow's fingerprint covers only the default graph, so each execution records the digest of its own graph. A
        fork has no record, and a moved execution has that of another fingerprint.
        """
        execution, fingerprint = self._execution, self._flow.fingerprint
        key, digest = f"graph/{execution.id}", compute_structure_digest(graph)
        head: Any = {"configurable": {"thread_id": execution.conversation_id}}
        saved: Any = await self._checkpointer.aget_tuple(head) if self._is_resumed else None
        if saved and saved.metadata.get("run_id") == execution.id:
            if self._checkpointer.step_records.get(key, {}).get(fingerprint, digest) != digest:
                await self._stop("returned other nodes or edges than when the execution started")
            for node in map(get_triggered_node, saved.metadata.get(PENDING_METADATA_KEY, ())):
                if node not in graph.nodes:
                    await self._stop(f"returned a graph without the pending node '{node}'")
        self._checkpointer.set_execution_record(key, {fingerprint: digest})

    async def _stop(self, problem: str) -> None:
        action = Action(description="Fix the factory first. Then run", command=f"recibo retry {self._execution.id}")
        message = f"The factory of the flow '{self._flow.name}' {problem}."
        self._execution.stop_for_attention(Attention.from_actions(reason="diverged", message=message, actions=[action]))
        await self._execution.halt()

    async def _close(self, exit_stack: contextlib.AsyncExitStack) -> None:
        """Exit without the run's exception, so that code after a bare `yield` runs, and can't change the outcome."""
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                await exit_stack.aclose()
        except Exception as error:
            log.warning("a graph factory failed to exit", flow=self._flow.name, reason=describe_error(error))
