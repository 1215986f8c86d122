"""In-memory implementations of the statements in registry.sql."""

from recibo_platform.database import queries
from recibo_platform.database.queries.registry import SchemaRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.registry.register_graph)
def register_graph(
    db: Tables,
    *,
    fingerprint: str,
    flow: str,
    version: str,
    signature: str,
    topology: str,
    input_schema: str,
    has_custom_validators: bool,
    is_current: bool,
) -> None:
    db.graph_versions[fingerprint] = version


@implements(queries.registry.save_schema)
def save_schema(db: Tables, *, digest: str, schema: str) -> None:
    db.schemas[digest] = schema


@implements(queries.registry.get_schema)
def get_schema(db: Tables, *, digest: str | None) -> list[SchemaRow]:
    return [SchemaRow(schema=db.schemas[digest])] if digest else []
