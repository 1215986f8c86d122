"""The registry that maps each SQL statement to its in-memory implementation."""

from collections.abc import Callable
from typing import Any, Concatenate

from recibo_platform.database.query import Query
from recibo_testing.in_memory.tables import Tables

type Implementation[**P, Row] = Callable[Concatenate[Tables, P], list[Row] | None]

IMPLEMENTATIONS: dict[str, Callable[..., list[Any] | None]] = {}
"""By statement name, which a completed template shares with its template."""


def implements[**P, Row](query: Query[P, Row]) -> Callable[[Implementation[P, Row]], Implementation[P, Row]]:
    """Register the decorated function for `query`. The type checker compares their parameters and row types."""

    def register(implementation: Implementation[P, Row]) -> Implementation[P, Row]:
        IMPLEMENTATIONS[query.name] = implementation
        return implementation

    return register
