"""The in-memory store names the statements that it does not implement."""

import pytest

from recibo_platform.database import queries
from recibo_platform.database.execution_filters import build_executions_query
from recibo_testing.in_memory.store import InMemoryDatabase


async def test_an_unimplemented_statement_raises_an_error_with_its_name():
    with pytest.raises(NotImplementedError, match="release_expired_executions"):
        await queries.leases.release_expired_executions(InMemoryDatabase())


async def test_an_unimplemented_execution_filter_raises_an_error_with_its_name():
    with pytest.raises(NotImplementedError, match="flow"):
        await build_executions_query(("flow",))(InMemoryDatabase(), with_output=False, limit=1, flow="review")
