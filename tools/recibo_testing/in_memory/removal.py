"""In-memory implementations of the statements in removal.sql that orchestration uses."""

from recibo_platform.database import queries
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.removal.register_subgraph_threads)
def register_subgraph_threads(db: Tables, *, execution_ids: list[str], thread_ids: list[str]) -> None:
    """Only erasure and retention read the threads, and the test kit has neither."""
