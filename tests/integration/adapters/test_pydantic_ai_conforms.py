from pathlib import Path

import pytest

from recibo.testing import SpecialistConformance
from recibo_testing.conformance.harness import build_payment_script
from recibo_testing.conformance.probe import APPROVAL_THRESHOLD


@pytest.mark.usefixtures("forked_services")
class TestPydanticAI(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_pydantic_ai.py"
    framework = "pydantic_ai"
    effects = True

    # This test runs after the inherited ones, and leaves the other framework deployed.
    def test_swapping_frameworks_while_an_approval_is_open_pays_once(self, rig):
        execution = rig.start_execution(build_payment_script("pay", APPROVAL_THRESHOLD))
        payment = execution.wait_for_approval()
        rig.deploy_specialist(self.file.with_name("with_agno.py"))
        rig.client.approve(payment.id)
        execution.assert_succeeds()
        assert (execution.count_payments(), len(execution.list_calls("pay"))) == (1, 1)
        assert len(execution.list_requests()) == 5, "The new framework's requests differ from the two recorded ones."
