"""The code in docs/guides/plans.md, with its declared agents on the scripted provider."""

import json
import re

from recibo.testing import Mesh, Provider
from tests.support.paths import REPOSITORY_ROOT

PAGE = (REPOSITORY_ROOT / "docs/guides/plans.md").read_text()
OUTPUTS_BY_TASK = {
    "contribute": {"title": "T", "content": "C"},
    "review": {"concerns": []},
    "consolidate": {"is_sufficient": True},
    "write": {"summary": "S", "body": "The angle."},
    "critique": {"accepted": True},
}


def generate_reply(request):
    task = re.search(r'"task":"(\w+)"', request.text)[1]
    return json.dumps(OUTPUTS_BY_TASK[task]) if task in OUTPUTS_BY_TASK else "The article."


def extract_code_block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


def test_the_documented_workspace_and_graph_run(tmp_path):
    (file := tmp_path / "recibo.yaml").write_text(extract_code_block("yaml"))
    exec(extract_code_block("python"), namespace := {})
    with (
        Provider(generate_reply) as provider,
        Mesh(file, flows={"hand-written": namespace["graph"]}, provider=provider) as mesh,
    ):
        assert mesh.start("story", {"input": "A tip."}).output["output"]["article"]["draft"] == "The article."
        assert len(provider.seen('"material":"The angle."')) == 2
        assert mesh.start("hand-written", {"tip": "A tip."}).output["angle"]["reason"] == "sufficient"
