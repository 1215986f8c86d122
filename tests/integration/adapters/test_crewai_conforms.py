from pathlib import Path

import pytest

from recibo.testing import SpecialistConformance


@pytest.mark.usefixtures("forked_services")
class TestCrewAI(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_crewai.py"
    framework = "crewai"
    effects = True
