from pathlib import Path

import pytest

from recibo.testing import SpecialistConformance


@pytest.mark.usefixtures("forked_services")
class TestLangGraph(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_langgraph.py"
    framework = "langgraph.graph"
    effects = True
