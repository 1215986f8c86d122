from types import SimpleNamespace

import pytest

from recibo_contracts import backoff
from tests.support.testing_kit.stores import PostgresTestDatabase


@pytest.fixture(scope="session")
def server(postgres):
    server = PostgresTestDatabase(postgres.url)
    yield server
    server.close()


@pytest.fixture
def whole_seconds(monkeypatch):
    """Disable backoff jitter. PostgreSQL rounds to microseconds, so the two stores' times would otherwise differ."""
    monkeypatch.setattr(backoff, "random", SimpleNamespace(uniform=lambda low, high: high))
