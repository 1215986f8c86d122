"""Runs the unit tier's business key tests with every statement compared between the in-memory store and PostgreSQL."""

import pytest

from tests.support.testing_kit.flows import FLOWS, Bank
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.testing_kit import test_business_keys

globals().update({name: test for name, test in vars(test_business_keys).items() if name.startswith("test_")})


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(server, bank, whole_seconds):
    store = DifferentialStore(server)
    with CustomStoreMesh(store, flows=FLOWS, handlers=bank.build_handlers(), replay=False) as mesh:
        yield mesh
    assert store.differences == []
