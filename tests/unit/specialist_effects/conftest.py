import pytest

from recibo.testing import Mesh
from tests.support.chat.flows import Bank
from tests.support.specialist_effects.flows import FLOWS, Clerk, clerk


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def specialist():
    return Clerk()


@pytest.fixture
def mesh(bank, specialist):
    with Mesh(flows=FLOWS, handlers={clerk: specialist.handle, **bank.build_handlers()}) as mesh:
        yield mesh
