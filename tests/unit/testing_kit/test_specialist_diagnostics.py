"""What an operator or a script can read after a specialist with effects has failed or diverged."""

import pytest

from recibo import NonRetryable, perform, run_flow
from recibo.testing import Mesh, NotDeterministic
from tests.support.chat.flows import Bank, Payment, pay, wire
from tests.support.specialist_effects.flows import FLOWS, PAYMENT, Clerk, build_sequential_graph, clerk


async def run_child(state):
    return await run_flow("once", {"steps": []})


@pytest.fixture
def specialist():
    return Clerk()


@pytest.fixture
def mesh(specialist):
    flows = {"once": FLOWS["once"], "parent": build_sequential_graph(run_child)}
    with Mesh(flows=flows, handlers={clerk: specialist.handle, **Bank().build_handlers()}) as mesh:
        yield mesh


@pytest.mark.parametrize("flow", ["once", "parent"])
def test_the_error_of_an_execution_has_the_applied_effects(mesh, specialist, flow):
    async def pay_and_fail(ctx):
        await perform(pay, PAYMENT)
        raise NonRetryable("No answer.")

    specialist.work = pay_and_fail
    error = mesh.start(flow, {"steps": []}).error
    assert "It had already applied: pay." in error.message
    assert [name for name, _ in error.applied_effects] == ["pay"]


def test_a_divergence_shows_both_inputs_of_the_changed_effect(mesh, specialist):
    async def pay_and_wire(ctx):
        await perform(pay, Payment(invoice=f"run-{specialist.run_count}"))
        return await perform(wire, PAYMENT)

    specialist.work = pay_and_wire
    run = mesh.start("once", {"steps": []})
    with pytest.raises(NotDeterministic, match=r"effect, 'pay' with [^;]*run-1.*'pay' is blocked, with .*run-2"):
        mesh.approve(run, by="olga", roles=["officer"])
    assert run.execution.attention.calls[0] == next(call.id for call in run.calls if call.name == "pay")
