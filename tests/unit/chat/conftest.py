import pytest

from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.chat.flows import FLOWS, Bank
from tests.support.testing_kit.stores import CustomStoreMesh


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(bank):
    with CustomStoreMesh(InMemoryDatabase(), flows=FLOWS, handlers=bank.build_handlers()) as mesh:
        yield mesh
