from pathlib import Path

import pytest

from recibo.testing import SpecialistConformance


@pytest.mark.usefixtures("forked_services")
class TestOpenAIAgents(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_openai_agents.py"
    framework = "agents"
    effects = True
