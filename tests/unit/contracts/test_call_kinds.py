"""Each call kind starts in the state that its traits imply."""

import pytest

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Call, CallPolicy, Receipt


@pytest.mark.parametrize("kind", KIND_TRAITS)
def test_a_new_call_is_queued_only_if_its_kind_runs_on_a_worker(kind):
    call = Call(Receipt("call", kind, "name", "conversation", "", CallPolicy()))
    state_machine.initialize_call(call)
    assert call.is_queued == KIND_TRAITS[kind].runs_on_worker


@pytest.mark.parametrize("kind", KIND_TRAITS)
def test_roles_require_an_approval_only_if_the_kind_runs_on_a_worker(kind):
    call = Call(Receipt("call", kind, "name", "conversation", "", CallPolicy(roles=("finance",))))
    state_machine.initialize_call(call)
    assert (call.receipt.wait_reason == "approval") == KIND_TRAITS[kind].runs_on_worker
