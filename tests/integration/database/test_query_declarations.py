"""Each statement's typed declaration agrees with PostgreSQL's description of its SQL."""

import asyncio
import inspect
from collections import Counter
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import psycopg
import pytest
from psycopg.postgres import types as postgres_types

from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.execution_filters import build_executions_query
from recibo_platform.database.migrate import migrate_database
from recibo_platform.database.query import read_statements
from tests.support.cluster import create_test_database
from tests.support.queries import ALL_QUERIES, QUERY_MODULES, list_module_queries

VOID_OID = 2278
SCALAR_TYPES = {
    "bool": bool,
    "bytea": bytes,
    "float8": float,
    "int2": int,
    "int4": int,
    "int8": int,
    "numeric": Decimal,
    "text": str,
    "timestamptz": datetime,
}
PARAMETER_TYPES = SCALAR_TYPES | {"json": str, "jsonb": str, "uuid": str}
# psycopg decodes a JSON column, so its Python type depends on the value.
COLUMN_TYPES = SCALAR_TYPES | {"jsonb": "json"}


@pytest.fixture(scope="module")
def connection(postgres):
    url = create_test_database(postgres.url)
    asyncio.run(migrate_database(Settings(postgres_url=url)))
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def complete_template(query):
    listing = build_executions_query(())
    if query is queries.views.list_executions:
        return listing
    return query.with_source(query.source.replace("{unfinished}", listing.source.rstrip(";")))


def get_python_type(oid, python_types):
    if oid == VOID_OID:
        return bytes
    postgres_type = postgres_types[oid]
    python_type = python_types[postgres_type.name]
    return list[python_type] if oid == postgres_type.array_oid else python_type


def normalize_annotation(annotation):
    """Return `annotation` without None, which PostgreSQL does not describe, and with literals as their type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        members = {normalize_annotation(argument) for argument in arguments if argument is not NoneType}
        return members.pop() if len(members) == 1 else "json"
    if origin is list:
        return list[normalize_annotation(arguments[0])]
    return {Literal: str, dict: "json"}.get(origin) or (bytes if annotation is bytearray else annotation)


@pytest.mark.parametrize("query", ALL_QUERIES, ids=lambda query: query.name)
def test_declared_parameters_and_columns_match_postgresql(connection, query):
    query = complete_template(query)
    assert connection.pgconn.prepare(b"", query.text).error_message == b""
    description = connection.pgconn.describe_prepared(b"")

    parameters = inspect.signature(query.declaration).parameters.values()
    assert {
        parameter.name: normalize_annotation(parameter.annotation)
        for parameter in parameters
        if parameter.kind is not parameter.VAR_KEYWORD
    } == {
        name: get_python_type(description.param_type(index), PARAMETER_TYPES)
        for index, name in enumerate(query.parameter_names)
    }
    assert all(parameter.kind >= parameter.KEYWORD_ONLY for parameter in parameters)

    columns = get_type_hints(query.row_type) if query.row_type else {}
    assert [(name, normalize_annotation(annotation)) for name, annotation in columns.items()] == [
        (description.fname(index).decode(), get_python_type(description.ftype(index), COLUMN_TYPES))
        for index in range(description.nfields)
    ]


def test_every_statement_is_declared_under_a_unique_name():
    assert {file.stem for file in Path(queries.__file__).parent.glob("*.sql")} == set(queries.__all__)
    for module in QUERY_MODULES:
        assert read_statements(module.__name__).keys() == {query.name for query in list_module_queries(module)}
    assert [name for name, count in Counter(query.name for query in ALL_QUERIES).items() if count > 1] == []
