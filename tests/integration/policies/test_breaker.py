import pytest

from recibo import NonRetryable
from tests.support.policies.fixtures import get_results, start_governed_flow
from tests.support.testing_kit.stores import DifferentialStore


@pytest.mark.usefixtures("whole_seconds")
def test_a_breaker_opens_across_executions_and_closes_after_a_success(create_governed_mesh, recording_handlers, server):
    recording_handlers.replies = [NonRetryable("Down.")] * 3
    mesh = create_governed_mesh({"breaker": {"failures": 2, "reset": "1m"}}, store=(store := DifferentialStore(server)))

    def run_executions(count):
        return [
            get_results(start_governed_flow(mesh, ["shout", "a"]))[0].removeprefix("CallFailed: ") for _ in range(count)
        ]

    assert run_executions(3) == ["handler_error", "handler_error", "circuit_open"]
    mesh.advance("1m")
    assert run_executions(2) == ["handler_error", "circuit_open"]
    mesh.advance("1m")
    recording_handlers.replies = ["A", NonRetryable("Once."), "A"]
    assert (run_executions(3), len(recording_handlers.specialist_inputs), store.differences) == (
        ["A", "handler_error", "A"],
        6,
        [],
    )
