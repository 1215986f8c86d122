"""Failed turns and duplicate tool calls on PostgreSQL, with each statement compared against the in-memory store."""

import pytest

from recibo_platform.database import queries
from tests.support.chat.flows import FLOWS, Bank, build_input
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.chat.test_duplicate_tool_calls import *  # noqa: F403
from tests.unit.chat.test_failed_turns import *  # noqa: F403


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(server, bank, whole_seconds):
    store = DifferentialStore(server)
    # The unit tier replays after every call. Here an execution stays in memory for as long as it can.
    with CustomStoreMesh(store, flows=FLOWS, handlers=bank.build_handlers(), replay=False) as mesh:
        yield mesh
    assert store.differences[:1] == []


def test_a_first_turn_and_a_turn_after_a_completed_one_run_no_further_statement(mesh, bank):
    for _ in range(2):
        mesh.start("agent", build_input([["pay", {"invoice": "A"}]]), conversation_id="c")
    assert bank.transfers == ["pay A", "pay A"]
    statements = queries.reuse.list_failed_turn_calls, queries.reuse.list_reusable_calls, queries.reuse.get_reused_call
    assert mesh.store.row_counts.keys().isdisjoint(statement.name for statement in statements)
