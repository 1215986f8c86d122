"""A specialist's effects on PostgreSQL, with each statement compared against the in-memory store."""

import pytest

from tests.support.specialist_effects.flows import FLOWS, clerk
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore
from tests.unit.specialist_effects.conftest import bank, specialist  # noqa: F401
from tests.unit.specialist_effects.test_nested_calls import (  # noqa: F401
    test_a_delegation_that_follows_a_failed_one_reuses_its_effect,
    test_a_failing_delegation_closes_its_open_approval_first,
    test_a_retry_loop_stops_for_an_operator,
    test_a_retry_of_the_execution_reopens_only_the_rejected_effect,
    test_a_specialist_gets_the_input_that_an_approver_edited,
    test_a_turn_that_follows_a_failed_one_reuses_its_effect,
    test_the_executions_undo_covers_a_specialists_effect,
)


@pytest.fixture
def mesh(server, bank, specialist, whole_seconds):  # noqa: F811
    store, handlers = DifferentialStore(server), {clerk: specialist.handle, **bank.build_handlers()}
    with CustomStoreMesh(store, flows=FLOWS, handlers=handlers, replay=False) as mesh:
        yield mesh
    assert store.differences[:1] == []
