"""Lists the declared SQL statements."""

from recibo_platform.database import queries
from recibo_platform.database.query import Query

QUERY_MODULES = [getattr(queries, name) for name in queries.__all__]


def list_module_queries(module):
    return [value for value in vars(module).values() if isinstance(value, Query)]


ALL_QUERIES = [query for module in QUERY_MODULES for query in list_module_queries(module)]
