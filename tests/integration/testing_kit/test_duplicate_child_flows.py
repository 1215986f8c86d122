"""PostgreSQL and the in-memory store find the same earlier child flow for a duplicate tool call."""

import pytest

from tests.support.chat.flows import Bank, build_input
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.chat.test_duplicate_child_flows import CALL, build_flows


@pytest.mark.parametrize("fails", [False, True])
def test_a_duplicate_tool_call_starts_no_second_child(server, whole_seconds, fails):
    store, bank = DifferentialStore(server), Bank()
    with CustomStoreMesh(store, flows=build_flows(fails=fails), handlers=bank.build_handlers(), replay=False) as mesh:
        run = mesh.start("agent", build_input([CALL, CALL], [CALL]))
        mesh.advance(10)
        assert (run.status, bank.transfers.count("pay A"), len(run.children)) == ("completed", 1, 1)
    assert store.differences[:1] == []
