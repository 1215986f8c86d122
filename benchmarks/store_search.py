"""`python -m benchmarks.store_search`: time semantic searches of the Store, in namespaces of several sizes."""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psycopg
from langgraph.store.base import SearchOp
from langgraph.store.memory import InMemoryStore

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_orchestrator.langgraph_integration.store import load_store_config, open_store_factory
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import open_database

NAMESPACE_SIZES = (100, 1000, 10_000)
SEARCH_COUNT = 5
LOAD_ITEMS_SQL = """
insert into store (prefix, key, value)
select 'size' || size, n, jsonb_build_object('text', n)
from unnest(%s::int[]) as size, generate_series(1, size) as n
"""
LOAD_EMBEDDINGS_SQL = """
insert into recibo.item_embeddings (prefix, key, index_id, position, item_updated_at, embedding)
select prefix, key, %s, 0, updated_at, array_prepend(random()::real, %s::real[]) from store
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000, help="number of items in all namespaces")
    parser.add_argument("--dims", type=int, default=1536, help="number of dimensions of a vector")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory) / "postgres") as postgres:
        asyncio.run(_measure_searches(postgres.url, Path(directory), options.items, options.dims))


async def _measure_searches(url: str, directory: Path, item_count: int, dims: int) -> None:
    def embed_texts(texts: Sequence[str]) -> list[list[float]]:
        return [[random.random() for _ in range(dims)] for _ in texts]

    settings = Settings(postgres_url=url)
    config = load_store_config(directory / "recibo.yaml", [InMemoryStore(index={"dims": dims, "embed": embed_texts})])
    sizes = [size for size in NAMESPACE_SIZES if 2 * size < item_count]
    sizes.append(item_count - sum(sizes))
    async with open_database(settings) as database, open_store_factory(settings, database, config) as stores:
        (model,) = config.graph_models
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(LOAD_ITEMS_SQL, (sizes,))
            connection.execute(LOAD_EMBEDDINGS_SQL, (model.index_id, embed_texts([""])[0][1:]))
            connection.execute("vacuum analyze")
        for size in sizes:
            namespace, durations = (f"size{size}",), []
            for _ in range(SEARCH_COUNT):
                started_at = time.perf_counter()
                query = await stores.indexer.prepare_search(model, namespace, "query")
                await stores.reader.read(SearchOp(namespace), None, query)
                durations.append(time.perf_counter() - started_at)
            print(f"{size:>7,} of {item_count:,} items: median {statistics.median(durations) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
