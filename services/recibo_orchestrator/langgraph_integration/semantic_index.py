"""Keeps the embeddings of Store items current.

An item is embedded after it is written. A search first embeds the items of its namespace that still lack an embedding:
those that predate the index or its model, that another program wrote, or whose embedding request failed.
"""

import asyncio
import functools
import itertools
import weakref
from collections.abc import Sequence

from pydantic_core import from_json

from recibo_orchestrator.langgraph_integration.embedding_models import EmbeddingModel
from recibo_platform.database import item_embeddings, queries
from recibo_platform.database.connection import Database
from recibo_platform.database.item_embeddings import QueryEmbedding, Vector
from recibo_platform.database.langgraph_store import decrypt_item
from recibo_platform.database.queries.item_embeddings import ItemToEmbedRow
from recibo_platform.database.store_reader import StoreReader, check_encrypted_item_count
from recibo_platform.observability.logging import log

_BATCH_SIZE = 64

type _ItemTexts = tuple[ItemToEmbedRow, list[str]]


class SemanticIndexer:
    def __init__(self, database: Database, reader: StoreReader) -> None:
        self._database = database
        self._reader = reader
        self._namespace_locks = weakref.WeakValueDictionary[tuple[str, ...], asyncio.Lock]()

    async def prepare_search(
        self, model: EmbeddingModel | None, stored_prefix: tuple[str, ...], query: str | None
    ) -> QueryEmbedding | None:
        """Return the embedding of `query`, once the items under `stored_prefix` have theirs.

        As in LangGraph's stores, a query has no effect without a `model`, and the result is then None.
        """
        if not query:
            return None
        if model is None:
            _warn_about_missing_index()
            return None
        vector = await model.embed_query(query)
        # Concurrent searches would otherwise send the same items to the model.
        async with self._namespace_locks.setdefault(stored_prefix, asyncio.Lock()):
            item_ids = await self._reader.list_unembedded_items(stored_prefix, model.index_id)
            check_encrypted_item_count(len(item_ids))
            for batch in itertools.batched(item_ids, _BATCH_SIZE, strict=False):
                await self._embed_items(model, batch)
        return QueryEmbedding(model.index_id, vector)

    async def embed_written_item(
        self, model: EmbeddingModel | None, stored_namespace: tuple[str, ...], key: str
    ) -> None:
        """Embed an item after its write. A failure is only logged, because the write is committed."""
        if model:
            try:
                await self._embed_items(model, [(".".join(stored_namespace), key)])
            except Exception as error:
                _log_failure(error)

    async def _embed_items(self, model: EmbeddingModel, item_ids: Sequence[tuple[str, str]]) -> None:
        """Embed the items with these prefixes and keys. An item that the model rejects is left for the next search."""
        rows = await queries.item_embeddings.load_items_to_embed(
            self._database, prefixes=[prefix for prefix, _ in item_ids], keys=[key for _, key in item_ids]
        )
        items = [(row, model.extract_texts(decrypt_item(from_json(row.value)), row.fields)) for row in rows]
        if vectors_by_item := await _compute_vectors(model, items):
            await item_embeddings.save_embeddings(self._database, model.index_id, vectors_by_item)


async def _compute_vectors(model: EmbeddingModel, items: list[_ItemTexts]) -> list[tuple[ItemToEmbedRow, list[Vector]]]:
    """Return the vectors of each item. A failed batch is bisected, so that one invalid item excludes no other."""
    try:
        vectors = await model.embed_texts(list(dict.fromkeys(text for _, texts in items for text in texts)))
    except Exception as error:
        if _is_transient(error):
            raise
        if (middle := len(items) // 2) > 0:
            return await _compute_vectors(model, items[:middle]) + await _compute_vectors(model, items[middle:])
        _log_failure(error)
        return []
    return [(row, [vectors[text] for text in texts]) for row, texts in items]


def _is_transient(error: Exception) -> bool:
    """Return whether `error` is an outage or a rate limit, which says nothing about the request's texts."""
    status = getattr(error, "status_code", None)
    return isinstance(error, OSError) or (isinstance(status, int) and (status == 429 or status >= 500))


def _log_failure(error: Exception) -> None:
    """The error's message is omitted, because a provider may quote the item's text."""
    log.warning("can't embed a Store item; the next search retries it", error=type(error).__name__)


@functools.cache
def _warn_about_missing_index() -> None:
    log.warning("a Store search has a query, which is ignored because no index is configured; set store.index")
