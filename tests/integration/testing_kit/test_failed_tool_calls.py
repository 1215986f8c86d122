"""Runs the unit tier's failed tool calls on PostgreSQL and the in-memory store, and compares the two."""

import pytest

from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.chat.test_failed_tool_calls import *  # noqa: F403
from tests.unit.chat.test_failed_tool_calls import AGENT


@pytest.fixture
def mesh(server, bank, whole_seconds):
    store = DifferentialStore(server)
    with CustomStoreMesh(store, flows={"agent": AGENT}, handlers=bank.build_handlers(), replay=False) as mesh:
        yield mesh
    assert store.differences[:1] == []
