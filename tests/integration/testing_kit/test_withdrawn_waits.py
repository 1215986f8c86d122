"""Runs the unit tier's withdrawn waits on PostgreSQL and the in-memory store, and compares the two."""

import pytest

from recibo_platform.database import queries
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.effects.test_withdrawn_waits import *  # noqa: F403
from tests.unit.effects.test_withdrawn_waits import FLOWS


@pytest.fixture
def mesh(server, bank, whole_seconds):
    store = DifferentialStore(server)
    with CustomStoreMesh(store, flows=FLOWS, handlers=bank.build_handlers(), replay=False) as mesh:
        yield mesh
    # A timeout has a fractional deadline, which PostgreSQL rounds to microseconds.
    ignored_prefix = f"{queries.calls.get_due_work.name}: seconds_until_next is"
    assert [difference for difference in store.differences if not difference.startswith(ignored_prefix)][:1] == []
