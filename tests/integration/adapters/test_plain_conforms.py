from pathlib import Path

from recibo.testing import SpecialistConformance


class TestPlain(SpecialistConformance):
    file = Path(__file__).parent / "probes/with_nothing.py"
    repairs = False
    effects = True
