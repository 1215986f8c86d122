"""The graphs' Store in the test kit."""

import asyncio
import concurrent.futures
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from langgraph.store.base import BaseStore, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import InMemoryStore

from recibo_orchestrator.langgraph_integration.embedding_models import (
    EmbeddingModel,
    get_graph_model,
    is_import_path,
    load_project_model,
)
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.config.project_storage import read_project_storage
from recibo_platform.database.item_embeddings import compute_cosine_similarity

_ALL_ITEMS = 2**31


class InMemoryGraphStore(InMemoryStore):
    """Like the PostgreSQL Store, it accepts a `ttl`, but its items never expire."""

    supports_ttl = True

    def __init__(self, workspace_file: Path) -> None:
        super().__init__()
        self._workspace_file = workspace_file
        self.index_arguments: dict[tuple[tuple[str, ...], str], list[str] | Literal[False] | None] = {}
        """The `index` argument of each item's latest write."""

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        self.index_arguments |= {(op.namespace, op.key): op.index for op in ops if isinstance(op, PutOp)}
        return super().batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)

    def get_execution_store(self, _execution: ExecutionControl, compiled_store: BaseStore | None) -> BaseStore:
        model = get_graph_model(compiled_store) or self._project_model
        return _IndexedStore(self, model) if model else self

    @functools.cached_property
    def _project_model(self) -> EmbeddingModel | None:
        """A `provider:model` is not loaded, because a test must not send requests to a provider by default."""
        index = read_project_storage(self._workspace_file).store.index
        if index and is_import_path(self._workspace_file, index.embed):
            return load_project_model(self._workspace_file, index)
        return None


class _IndexedStore(BaseStore):
    """A view of `store` that ranks a search by embedding its items."""

    supports_ttl = True

    def __init__(self, store: InMemoryGraphStore, model: EmbeddingModel) -> None:
        self._store = store
        self._model = model

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with concurrent.futures.ThreadPoolExecutor(1) as executor:  # This thread may have a running event loop.
            return executor.submit(asyncio.run, self.abatch(ops)).result()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        ranked: dict[int, Any] = {
            index: await self._rank_items(op, op.query)
            for index, op in enumerate(ops)
            if isinstance(op, SearchOp) and op.query
        }
        return [ranked.get(index, result) for index, result in enumerate(self._store.batch(ops))]

    async def _rank_items(self, op: SearchOp, query: str) -> list[SearchItem]:
        query_vector = await self._model.embed_query(query)
        items = self._store.search(op.namespace_prefix, filter=op.filter, limit=_ALL_ITEMS)
        for item in items:
            fields = self._store.index_arguments[item.namespace, item.key]
            vectors = await self._model.embed_texts(
                self._model.extract_texts(item.value, [] if fields is False else fields)
            )
            item.score = max(
                (compute_cosine_similarity(vector, query_vector) for vector in vectors.values()), default=None
            )
        items.sort(key=lambda item: (item.score is None, -(item.score or 0)))
        return items[op.offset : op.offset + op.limit]
