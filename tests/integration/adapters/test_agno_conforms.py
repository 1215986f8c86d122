from pathlib import Path

import pytest

from recibo.testing import SpecialistConformance


@pytest.mark.usefixtures("forked_services")
class TestAgno(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_agno.py"
    framework = "agno.agent"
    effects = True
