"""Runs the unit tier's flow tests on PostgreSQL, alone and with each result compared against the in-memory store."""

import pytest

from tests.support.testing_kit.flows import FLOWS
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore, PostgresStore
from tests.unit.testing_kit.test_contract import *  # noqa: F403


@pytest.fixture(params=[PostgresStore, DifferentialStore])
def mesh(request, server, bank, whole_seconds):
    store = request.param(server)
    with CustomStoreMesh(store, flows=FLOWS, handlers=bank.build_handlers()) as mesh:
        yield mesh
    assert getattr(store, "differences", [])[:1] == []
