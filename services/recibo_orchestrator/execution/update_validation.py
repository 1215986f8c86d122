"""Runs a queued `update_state` through the graph's reducers and edges, and commits nothing."""

import asyncio
import contextlib
import copy
from collections.abc import Iterable
from typing import Any, Never

from langgraph.store.base import BaseStore, Op

from recibo_contracts.errors import Unavailable, describe_error
from recibo_contracts.project_messages import UpdateValidationRequest
from recibo_contracts.redaction import scoped_secrets
from recibo_contracts.turn_options import StateUpdates
from recibo_orchestrator.execution.graph_config import build_graph_config
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.private_api import CHECKPOINTER_CONFIG_KEY
from recibo_orchestrator.langgraph_integration.state_updates import apply_superstep
from recibo_orchestrator.loading.context_schema import parse_caller_context
from recibo_orchestrator.loading.flow_loader import LoadedFlow, compile_graph
from recibo_platform.database import queries
from recibo_platform.database.connection import Database


class _DryRunOwner:
    """A `CheckpointOwner` that never commits. `memory` is omitted, because the config names the checkpoint."""

    is_closed = False

    def schedule_commit(self) -> None: ...

    async def wait_for_commit(self) -> None: ...

    def advance_step(self) -> None: ...

    def handle_task_finished(self, task_id: str) -> None: ...

    def fail(self, error: BaseException) -> None: ...

    def abandon(self) -> None: ...

    async def halt(self) -> Never:
        raise Unavailable("PostgreSQL is not available.")


class _DryRunStore(BaseStore):
    """Rejects and records any access, because only a running execution may use the Store."""

    was_accessed = False

    def batch(self, ops: Iterable[Op]) -> Never:
        self.was_accessed = True
        raise RuntimeError("The Store is not available in the dry run of a state update.")

    async def abatch(self, ops: Iterable[Op]) -> Never:
        self.batch(ops)


async def validate_update(database: Database, flow: LoadedFlow, request: UpdateValidationRequest) -> str | None:
    """Return the message of the error with which the graph rejects the update, or None.

    The result is also None if an edge or the factory accesses the Store, because the dry run can't continue.
    """
    (row,) = await queries.orchestrator.get_execution_input(database, id=request.execution_id)
    caller_context = parse_caller_context(row.context)
    if caller_context.user:
        scoped_secrets.set(caller_context.user.list_secrets())
    (superstep,) = StateUpdates.model_validate_json(row.input).supersteps  # Only a new thread has several.
    config = build_graph_config(flow, request.execution_id, request.conversation_id, request.caller, caller_context)
    graph, store, serializer = flow.graph, _DryRunStore(), flow.serializer.copy()
    owner: Any = _DryRunOwner()
    async with contextlib.AsyncExitStack() as exit_stack:
        try:
            if flow.factory:
                context = flow.context_schema.build_context(request.caller, caller_context, strict=False)
                factory_config = {key: copy.copy(section) for key, section in config.items()}
                result = await flow.factory.open_graph(exit_stack, factory_config, context, store)
                graph = await asyncio.to_thread(compile_graph, result, flow.name, "The result of the factory")
                serializer.add_local_classes(graph)
            graph = copy.copy(graph)
            graph.store = store
            config["configurable"] |= {
                CHECKPOINTER_CONFIG_KEY: BufferedCheckpointer(database, serializer, owner, request.conversation_id, {}),
                "checkpoint_ns": "",
                "checkpoint_id": request.checkpoint_id,
            }
            await apply_superstep(graph, config, superstep)
        except Unavailable:
            raise
        except Exception as error:
            return None if store.was_accessed else describe_error(error)
    return None
