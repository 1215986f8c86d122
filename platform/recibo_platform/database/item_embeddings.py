"""Stores the embeddings of Store items, and ranks encrypted ones, which PostgreSQL can't read."""

import asyncio
import base64
import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from recibo_platform.database import queries
from recibo_platform.database.queries.item_embeddings import EncryptedEmbeddingRow, ItemToEmbedRow
from recibo_platform.database.queries.store_items import SearchResultRow
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import keyring

# A packed embedding starts with this byte, so that it can't be taken for ciphertext or for a payload reference.
_FORMAT_PREFIX = b"["
_SCORING_BATCH_SIZE = 500

type Vector = Sequence[float]


class QueryEmbedding(NamedTuple):
    index_id: str
    """Identifies the embeddings that `vector` can be compared with."""
    vector: Vector


def is_encryption_enabled() -> bool:
    """Return whether some values of the Store may be encrypted."""
    return bool(keyring.key_prefixes)


async def save_embeddings(
    session: Session, index_id: str, vectors_by_item: Sequence[tuple[ItemToEmbedRow, Sequence[Vector]]]
) -> None:
    """Store each item's vectors. An item that has none gets an empty row, so that it isn't examined again."""
    rows = [
        {"prefix": item.prefix, "key": item.key, "item_updated_at": item.updated_at, "position": position, **columns}
        for item, vectors in vectors_by_item
        for position, columns in enumerate([_encode_vector(vector) for vector in vectors] or [{}])
    ]
    await queries.item_embeddings.save_embeddings(session, index_id=index_id, embeddings=to_json(rows).decode())


def _encode_vector(vector: Vector) -> dict[str, str]:
    packed = struct.pack(f"<{len(vector)}f", *vector)
    if is_encryption_enabled():
        return {"encrypted_embedding": base64.b64encode(keyring.encrypt(_FORMAT_PREFIX + packed)).decode()}
    # Packing has rounded each value to single precision. PostgreSQL rejects a value that would underflow.
    return {"embedding": "{" + to_json(_unpack_vector(packed)).decode()[1:-1] + "}"}


def _unpack_vector(data: bytes) -> Vector:
    return struct.unpack(f"<{len(data) // 4}f", data)


async def score_encrypted_items(
    session: Session, items: Sequence[SearchResultRow], query: QueryEmbedding
) -> list[float | None]:
    """Return the highest cosine similarity of each item to `query`, or None for an item that has no embedding."""
    scores: list[float | None] = []
    for batch in itertools.batched(items, _SCORING_BATCH_SIZE, strict=False):
        rows = await queries.item_embeddings.load_encrypted_embeddings(
            session,
            prefixes=[item.prefix for item in batch],
            keys=[item.key for item in batch],
            updated_ats=[item.updated_at for item in batch],
            index_id=query.index_id,
        )
        scores_by_index = await asyncio.to_thread(_score_rows, rows, query.vector)
        scores += map(scores_by_index.get, range(len(batch)))
    return scores


def _score_rows(rows: list[EncryptedEmbeddingRow], query_vector: Vector) -> dict[int, float]:
    scores: dict[int, float] = {}
    for row in rows:
        score = compute_cosine_similarity(_unpack_vector(row.embedding.removeprefix(_FORMAT_PREFIX)), query_vector)
        scores[row.item_index] = max(score, scores.get(row.item_index, score))
    return scores


def compute_cosine_similarity(left: Vector, right: Vector) -> float:
    """Return the cosine similarity, or 0 if either vector is zero."""
    norm_product = math.hypot(*left) * math.hypot(*right)
    return math.sumprod(left, right) / norm_product if norm_product else 0.0
