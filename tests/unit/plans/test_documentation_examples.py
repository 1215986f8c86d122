"""The interceptor in docs/guides/policies.md applies to plan turns, and the package's exports resolve."""

import re

import recibo
from recibo.testing import Mesh
from tests.support.paths import REPOSITORY_ROOT


def test_the_interceptor_of_the_policies_page_edits_a_turn():
    page = (REPOSITORY_ROOT / "docs/guides/policies.md").read_text()
    exec(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], namespace := {})
    voter = recibo.Participant("voter")
    plan = recibo.VotePlan(topic="T", voters=[voter], interceptors=[namespace["RedactTurns"]()])
    with Mesh(flows={"vote": plan}, handlers={voter: lambda turn, ctx: {"choice": turn.material}}) as mesh:
        assert mesh.start("vote", {"input": "card 4111"}).output["output"]["winner"] == "card ****"


def test_every_public_name_can_be_imported():
    assert [name for name in recibo.__all__ if not hasattr(recibo, name)] == []
